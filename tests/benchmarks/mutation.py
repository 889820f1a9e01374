"""Make mutants of Python source: each differs from it by one small change to the syntax tree.

Changes that cannot make an answer wrong are not made: swapping the operands of a symmetric
operation, loosening `zip(strict=True)`, leaving out a `round` (which only adds precision), and
changing types, docstrings, imports or `raise` statements. Nor are keys in `x["key"]` changed,
which could only raise.
"""

import ast
from collections import Counter
from copy import copy
from dataclasses import dataclass

OPERATORS = {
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
CASTS = {"round", "float", "int", "list", "tuple", "dict", "set", "asarray"}
UNTOUCHED = (ast.Import, ast.ImportFrom, ast.Raise, ast.JoinedStr)
DROPPABLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)


@dataclass(frozen=True, eq=False)
class Mutant:
    function: str
    change: str
    """With `function`, names the mutant in a way that outlives edits elsewhere in the file."""
    line: int
    lines: range | None
    """The lines of its statement, or None if that runs on import."""
    tree: ast.Module
    path: tuple
    new: ast.AST

    def mutated(self):
        return ast.fix_missing_locations(_replaced(self.tree, self.path, self.new))


def mutants(source):
    tree, seen = ast.parse(source), Counter()
    for path, chain in _sites(tree, (), (tree,)):
        node = chain[-1]
        scopes = [n for n in chain[:-1] if isinstance(n, ast.FunctionDef | ast.ClassDef)]
        function = ".".join(scope.name for scope in scopes) or "<module>"
        statement = next(n for n in reversed(chain) if isinstance(n, ast.stmt))
        on_import = isinstance(statement, ast.FunctionDef) or not any(
            isinstance(scope, ast.FunctionDef) for scope in scopes
        )
        lines = None if on_import else range(statement.lineno, statement.end_lineno + 1)
        field = path[-1][0]
        different = {ast.dump(new): new for new in _changes(node, field)}
        different.pop(ast.dump(node), None)
        for new in different.values():
            change = _describe(chain, path, new)
            seen[function, change] += 1
            if (repeat := seen[function, change]) > 1:
                change += f" #{repeat}"
            yield Mutant(function, change, node.lineno, lines, tree, path, new)


def _sites(parent, path, chain):
    """Each expression and statement: the fields that lead to it, and the nodes on the way."""
    for field, value in ast.iter_fields(parent):
        for index, node in enumerate(value) if isinstance(value, list) else [(None, value)]:
            if isinstance(node, ast.AST) and not _spared(parent, field, node):
                site = (*path, (field, index)), (*chain, node)
                if isinstance(node, ast.expr | ast.stmt):
                    yield site
                yield from _sites(node, *site)


def _spared(parent, field, node):
    match node:
        case ast.Expr(value=ast.Constant()) | ast.keyword(arg="strict"):
            return True
        case ast.AnnAssign(annotation=ast.Name(id="TypeAlias")) | ast.AnnAssign(value=None):
            return True
        case ast.Assign(value=ast.Call(func=ast.Name(id="TypeVar"))):
            return True
        case ast.Constant(value=str()) if isinstance(parent, ast.Subscript) and field == "slice":
            return True
    return field in ("annotation", "returns", "bases") or isinstance(node, UNTOUCHED)


def _changes(node, field):
    if field in ("test", "ifs"):
        yield from (ast.Constant(True), ast.Constant(False))
    if isinstance(node, DROPPABLE):
        yield ast.Pass()
    match node:
        case ast.BinOp(left, op, right):
            yield from (_with(node, op=other()) for other in OPERATORS.get(type(op), ()))
            yield from (left, right)
            if isinstance(op, ORDERED):
                yield _with(node, left=right, right=left)
        case ast.AugAssign(target, op, value):
            yield from (_with(node, op=other()) for other in OPERATORS.get(type(op), ()))
            yield ast.Assign([target], value, lineno=node.lineno)
        case ast.BoolOp(op, values):
            yield from (_with(node, op=other()) for other in OPERATORS[type(op)])
            for at in range(len(values)):
                rest = values[:at] + values[at + 1 :]
                yield _with(node, values=rest) if len(rest) > 1 else rest[0]
        case ast.Compare(ops=[op]):
            yield from (_with(node, ops=[other()]) for other in OPERATORS[type(op)])
        case ast.UnaryOp(operand=operand) | ast.Attribute(value=operand, attr="T" | "mT"):
            yield operand
        case ast.IfExp(test=test) | ast.If(test=test) if not isinstance(test, ast.Compare):
            # The opposite operator already swaps the branches of a comparison.
            yield _with(node, test=ast.UnaryOp(ast.Not(), test))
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
                yield _with(node, **{bound: None})
            yield _with(node, lower=upper, upper=lower)
        case ast.Subscript(slice=ast.Name() as index, ctx=ast.Load()):
            yield _with(node, slice=ast.Constant(0))
            yield _with(node, slice=ast.BinOp(index, ast.Sub(), ast.Constant(1)))
        case ast.Call(func, args):
            name = getattr(func, "attr", None) or getattr(func, "id", "")
            if name not in SYMMETRIC:
                yield from (_with(node, args=swapped) for swapped in _swaps(args))
            if len(args) == 1 and name not in CASTS and not isinstance(args[0], ast.Starred):
                yield args[0]
        case ast.Tuple(elts, ast.Load()) if field != "slice":
            yield from (_with(node, elts=swapped) for swapped in _swaps(elts))


def _swaps(items):
    for at in range(len(items) - 1):
        yield [*items[:at], items[at + 1], items[at], *items[at + 2 :]]


def _with(node, **fields):
    node = copy(node)
    vars(node).update(fields)
    return node


def _replaced(node, path, new):
    """A tree that shares with the given one all that is not on the path."""
    if not path:
        return new
    (field, index), *rest = path
    old = getattr(node, field)
    if index is None:
        return _with(node, **{field: _replaced(old, rest, new)})
    return _with(
        node, **{field: [*old[:index], _replaced(old[index], rest, new), *old[index + 1 :]]}
    )


def _describe(chain, path, new):
    """`old -> new`, with enough around a short expression to tell which one it is."""
    at = len(path)
    while len(_text(chain[at])) < 12 and not isinstance(chain[at], ast.stmt):
        if isinstance(table := chain[at - 1], ast.Dict) and len(table.keys) > 10:
            break
        at -= 1
    return f"{_text(chain[at])} -> {_text(_replaced(chain[at], path[at:], new))}"


def _text(node):
    return ast.unparse(node).strip().partition("\n")[0]
