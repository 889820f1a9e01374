"""Which calls in the reference's source have side effects, as the update of a slot does."""

import ast
from collections.abc import Collection

from backproof.diagnosis.search.equations import called
from backproof.diagnosis.search.reference import Function


def stateful_calls(node: ast.AST, functions: Collection[Function]) -> int:
    """A call is taken to reach every function of its name."""
    return sum(_is_stateful(name, functions, set()) for name in _calls(node))


def _calls(node: ast.AST) -> list[str]:
    return [name for name in map(called, ast.walk(node)) if name]


def _is_stateful(name: str, functions: Collection[Function], seen: set[str]) -> bool:
    if name in seen:
        return False
    seen.add(name)
    trees = [function.tree for function in functions if function.live.__name__ == name]
    return any(map(_writes_to_argument, trees)) or any(
        _is_stateful(inner, functions, seen) for tree in trees for inner in _calls(tree)
    )


def _writes_to_argument(function: ast.FunctionDef) -> bool:
    """Setting an attribute does not count: a layer keeps its values so, and may do that twice."""
    arguments = {one.arg for one in function.args.args}
    for node in ast.walk(function):
        match node:
            case ast.Subscript(owner, ctx=ast.Store()) | ast.AugAssign(ast.Attribute(owner)):
                while isinstance(owner, ast.Attribute | ast.Subscript):
                    owner = owner.value
                if isinstance(owner, ast.Name) and owner.id in arguments:
                    return True
    return False
