"""The reference's source as plain mathematics: without its rounding, and printed as equations."""

import ast
import re
from collections.abc import Iterator
from copy import copy
from functools import cache
from typing import Any

from backproof.diagnosis.search.mutation import only_marks

PLAIN = {
    **dict.fromkeys(("round", "wide", "angle", "compared", "telescoped"), "A"),
    **dict.fromkeys(("cancelling", "near_one"), "A"),
    **{name: f"np.{name}(A)" for name in ("exp", "log", "tanh", "sin", "cos", "sign")},
    "matmul": "A @ B",
    "sum": "np.sum(A, B)",
    "either_sum": "np.sum(A, -1)",
    "add_decayed": "A * B + C",
    "rsqrt": "1 / np.sqrt(A)",
    "power": "A ** B",
}
"""What the methods of `Arithmetic` compute from their arguments."""
CASTS = ("asarray", "ascontiguousarray", "float", "load")
OWNERS = re.compile(r"(?<![\w.])(?:(?:self|op|rule|fp|np|math|hook)\.)+|, fp\b(?!\.)")
WIDTH = 70


@cache
def _parsed(template: str) -> ast.expr:
    return ast.parse(template, mode="eval").body


def expression(template: str, **parts: ast.AST) -> ast.expr:
    """The template with each part in place of its name. Its own nodes have no line numbers."""

    def filled(node: object) -> object:
        if isinstance(node, list):
            return [filled(item) for item in node]
        if isinstance(node, ast.Name) and node.id in parts:
            return parts[node.id]
        if isinstance(node, ast.AST):
            return type(node)(*(filled(getattr(node, field, None)) for field in node._fields))
        return node

    found = filled(_parsed(template))
    assert isinstance(found, ast.expr)
    return found


def called(node: ast.AST) -> str:
    """The last word of the name that a call calls."""
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


class _Plain(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        return None if only_marks(node) else super().visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if called(node) in PLAIN and ast.unparse(node.func).endswith(f"fp.{called(node)}"):
            parts = dict(zip("ABC", [*node.args, ast.Constant(0)], strict=False))
            return ast.copy_location(expression(PLAIN[called(node)], **parts), node)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        value = self.visit(node.value) if node.value else ast.Constant(None)
        return ast.copy_location(ast.Assign([node.target], value), node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)


def make_plain(function: ast.FunctionDef) -> ast.FunctionDef:
    _Plain().visit(function)
    return ast.fix_missing_locations(function)


def is_cast(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and called(node) in CASTS and len(node.args) == 1


def _uncast(node: object) -> object:
    if isinstance(node, list):
        return [_uncast(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.Call) and is_cast(node):
        return _uncast(node.args[0])
    node = copy(node)
    vars(node).update({field: _uncast(value) for field, value in ast.iter_fields(node)})
    return node


def text(node: ast.AST) -> str:
    """An expression or a statement's first line, without casts and the names' owners."""
    bare = _uncast(node)
    assert isinstance(bare, ast.AST)
    return OWNERS.sub("", ast.unparse(ast.fix_missing_locations(bare)).strip().partition("\n")[0])


def equations(node: ast.AST) -> Iterator[str]:
    """A line for each statement, and in a long one for each entry of a table or tuple."""
    if isinstance(node, ast.stmt):
        line = text(node)
        parts = list(_entries(node)) if len(line) > WIDTH and not hasattr(node, "body") else []
        for part in parts:
            line = line.replace(part, "...", 1)
        yield from (*parts, line)
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from equations(child)


def _entries(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            yield from (f"{text(key)}: {text(value)}" for key, value in pairs if key)
