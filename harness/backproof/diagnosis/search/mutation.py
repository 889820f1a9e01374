"""Small changes to a syntax tree, for the search and for the mutation benchmark.

Changes that cannot make an answer wrong are not made: swapping the operands of a symmetric
operation, loosening `zip(strict=True)`, leaving out a `round` (which only adds precision), and
changing types, docstrings, imports or `raise` statements. Nor are keys in `x["key"]` changed,
which could only raise, nor what only noisy runs read: an `unspecified` statement, and the second
argument of `cancelling`.
"""

import ast
from collections.abc import Iterator, Sequence
from copy import copy
from typing import TypeAlias, TypeVar

N = TypeVar("N", bound=ast.AST)
Path: TypeAlias = tuple[tuple[str, int | None], ...]
Chain: TypeAlias = tuple[ast.AST, ...]

OPERATORS: dict[type, list[type]] = {
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Div, ast.Add],
    ast.Div: [ast.Mult],
    ast.FloorDiv: [ast.Mult, ast.Mod],
    ast.Mod: [ast.FloorDiv],
    ast.Pow: [ast.Mult],
    ast.MatMult: [ast.Mult],
    ast.RShift: [ast.LShift],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitAnd],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Lt: [ast.LtE, ast.GtE],
    ast.LtE: [ast.Lt, ast.Gt],
    ast.Gt: [ast.GtE, ast.LtE],
    ast.GtE: [ast.Gt, ast.Lt],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
}
ORDERED = (ast.Sub, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.MatMult, ast.RShift)
SYMMETRIC = {"max", "min", "maximum", "minimum", "logaddexp", "swapaxes"}
CASTS = {"round", "near_one", "float", "int", "list", "tuple", "dict", "set", "asarray"}
UNTOUCHED = (ast.Import, ast.ImportFrom, ast.Raise, ast.JoinedStr)
DROPPABLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)


def sites(parent: ast.AST, path: Path = (), above: Chain = ()) -> Iterator[tuple[Path, Chain]]:
    """Each expression and statement: the fields that lead to it, and the nodes on the way."""
    chain = (*above, parent)
    for field, value in ast.iter_fields(parent):
        for index, node in enumerate(value) if isinstance(value, list) else [(None, value)]:
            if isinstance(node, ast.AST) and not _spared(parent, field, node):
                here = (*path, (field, index))
                if isinstance(node, ast.expr | ast.stmt):
                    yield here, (*chain, node)
                yield from sites(node, here, chain)


def only_marks(node: ast.AST) -> bool:
    """Whether all that a statement does is to mark values as unspecified."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(attr="unspecified"))):
            return True
        case ast.If(body=[statement], orelse=[]):
            return only_marks(statement)
    return False


def _spared(parent: ast.AST, field: str, node: ast.AST) -> bool:
    match parent:
        case ast.Call(ast.Attribute(attr="cancelling"), [_, term]) if node is term:
            return True
    match node:
        case ast.stmt() if only_marks(node):
            return True
        case ast.Expr(value=ast.Constant()) | ast.keyword(arg="strict"):
            return True
        case ast.AnnAssign(annotation=ast.Name(id="TypeAlias")) | ast.AnnAssign(value=None):
            return True
        case ast.Assign(value=ast.Call(func=ast.Name(id="TypeVar"))):
            return True
        case ast.Constant(value=str()) if isinstance(parent, ast.Subscript) and field == "slice":
            return True
    return field in ("annotation", "returns", "bases") or isinstance(node, UNTOUCHED)


def changes(node: ast.AST, field: str) -> Iterator[ast.AST]:
    """What may stand in place of a node that is in this field of its parent."""
    if field in ("test", "ifs"):
        yield from (ast.Constant(True), ast.Constant(False))
    if isinstance(node, DROPPABLE):
        yield ast.Pass()
    match node:
        case ast.BinOp(left, op, right):
            yield from (with_fields(node, op=other()) for other in OPERATORS.get(type(op), ()))
            yield from (left, right)
            if isinstance(op, ORDERED):
                yield with_fields(node, left=right, right=left)
        case ast.AugAssign(target, op, value):
            yield from (with_fields(node, op=other()) for other in OPERATORS.get(type(op), ()))
            yield ast.Assign([target], value, lineno=node.lineno)
        case ast.BoolOp(op, values):
            yield from (with_fields(node, op=other()) for other in OPERATORS[type(op)])
            for at in range(len(values)):
                rest = values[:at] + values[at + 1 :]
                yield with_fields(node, values=rest) if len(rest) > 1 else rest[0]
        case ast.Compare(ops=[op]):
            yield from (with_fields(node, ops=[other()]) for other in OPERATORS[type(op)])
        case ast.UnaryOp(operand=operand) | ast.Attribute(value=operand, attr="T" | "mT"):
            yield operand
        case ast.IfExp(test=test) | ast.If(test=test) if not isinstance(test, ast.Compare):
            # The opposite operator already swaps the branches of a comparison.
            yield with_fields(node, test=ast.UnaryOp(ast.Not(), test))
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Constant(value=float(value)):
            yield from map(ast.Constant, (value * 1.1, 0.0) if value else (1.0,))
        case ast.Constant(value=str(value)):
            yield ast.Constant(f"X{value}")
        case ast.Slice(lower, upper):
            for bound in ("lower", "upper", "step"):
                yield with_fields(node, **{bound: None})
            yield with_fields(node, lower=upper, upper=lower)
        case ast.Subscript(slice=ast.Name() as index, ctx=ast.Load()):
            yield with_fields(node, slice=ast.Constant(0))
            yield with_fields(node, slice=ast.BinOp(index, ast.Sub(), ast.Constant(1)))
        case ast.Call(func, args):
            name = getattr(func, "attr", None) or getattr(func, "id", "")
            if name not in (*SYMMETRIC, "cancelling"):
                yield from (with_fields(node, args=swapped) for swapped in _swaps(args))
            if len(args) == 1 and name not in CASTS and not isinstance(args[0], ast.Starred):
                yield args[0]
        case ast.Tuple(elts, ast.Load()) if field != "slice":
            yield from (with_fields(node, elts=swapped) for swapped in _swaps(elts))


def _swaps(items: Sequence[ast.expr]) -> Iterator[list[ast.expr]]:
    for at in range(len(items) - 1):
        yield [*items[:at], items[at + 1], items[at], *items[at + 2 :]]


def with_fields(node: N, **fields: object) -> N:
    node = copy(node)
    vars(node).update(fields)
    return node


def replaced(node: ast.AST, path: Path, new: ast.AST) -> ast.AST:
    """A tree that shares with the given one all that is not on the path."""
    if not path:
        return new
    (field, index), rest = path[0], path[1:]
    old = getattr(node, field)
    if index is None:
        return with_fields(node, **{field: replaced(old, rest, new)})
    return with_fields(
        node, **{field: [*old[:index], replaced(old[index], rest, new), *old[index + 1 :]]}
    )
