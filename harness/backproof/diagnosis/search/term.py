"""A change to the reference's source, and how it reads as an equation."""

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import CodeType

from backproof.diagnosis.search import moves
from backproof.diagnosis.search.change import Change
from backproof.diagnosis.search.effects import stateful_calls
from backproof.diagnosis.search.equations import called, equations, expression, text
from backproof.diagnosis.search.hook import Hook
from backproof.diagnosis.search.mutation import replaced
from backproof.diagnosis.search.reference import Function
from backproof.diagnosis.search.tracing import Site
from backproof.tensors.roles import Phase

SHORT = 60


class Term(Change):
    """`new` stands in place of the site, or of the node `up` levels above it."""

    def __init__(self, site: Site, new: ast.AST, up: int = 0, words: str = "") -> None:
        self.site, self.new, self.words = site, new, words
        self.path, self.old = site.path[: len(site.path) - up], site.chain[-1 - up]
        self.in_forward = site.in_forward

    @cached_property
    def tree(self) -> ast.AST:
        _number_lines(self.new)
        return replaced(self.site.function.tree, self.path, self.new)

    @cached_property
    def compiled(self) -> CodeType:
        return self.site.function.compiled(self.tree)

    def code(self, phase: Phase) -> Sequence[tuple[Function, CodeType]]:
        acts = self.in_forward or phase == "backward"
        return [(self.site.function, self.compiled)] if acts else []

    def repeats_side_effect(self) -> bool:
        functions = self.site.helpers.values()
        return stateful_calls(self.new, functions) > stateful_calls(self.old, functions)

    def describe(self) -> str:
        function = self.site.function
        right, wrong = list(equations(function.tree)), list(equations(self.tree))
        lines = [self.words or _summary(self.old, self.new)]
        lines += [f"  reference: {line}" for line in right if line not in wrong]
        lines += [f"  backend:   {line}" for line in wrong if line not in [*right, "pass"]]
        lines += dict.fromkeys(_notes(self.new))
        return "\n".join([*lines, f"  in {function.place(self.site.node.lineno)}"])


def quoted(node: ast.AST, otherwise: str = "a term") -> str:
    return f"`{text(node)}`" if len(text(node)) < SHORT else otherwise


def written(site: Site, template: str, **parts: ast.AST) -> Term:
    """In the template, `E` is the site's own expression."""
    return Term(site, expression(template, E=site.node, **parts))


def _number_lines(node: ast.AST) -> None:
    """Like `ast.fix_missing_locations`, but it leaves out what needs nothing."""
    if "lineno" in node._attributes and getattr(node, "end_lineno", None) is None:
        vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    for child in ast.iter_child_nodes(node):
        _number_lines(child)


def _summary(old: ast.AST, new: ast.AST) -> str:
    if isinstance(new, ast.Pass):
        return f"{quoted(old, 'a statement')} is left out"
    renamed = called(old) != called(new)
    if renamed and isinstance(old, ast.Call) and isinstance(new, ast.Call) and old.args == new.args:
        return f"`{text(new.func)}` is called in place of `{text(old.func)}`"
    if isinstance(old, ast.BinOp) and new in (old.left, old.right):
        return f"{quoted(old.right if new is old.left else old.left)} is dropped"
    if isinstance(new, ast.BinOp) and new.left is old and len(text(old)) > SHORT / 3:
        verbs = {ast.Mult: "multiplied by", ast.Div: "divided by", ast.Add: "increased by"}
        if verb := verbs.get(type(new.op)):
            return f"{quoted(old)} is {verb} `{text(new.right)}`"
    if max(len(text(old)), len(text(new))) < SHORT and text(old) != text(new):
        return f"`{text(old)}` is computed as `{text(new)}`"
    return "one equation differs"


def _notes(new: ast.AST) -> Iterator[str]:
    """What the calls mean that the reference does not have."""
    for node in ast.walk(new):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == f"hook.{called(node)}":
            name, more = called(node), [text(one) for one in node.args[1:]]
            if move := moves.BY_NAME.get(name):
                words = str(move.__doc__).format(axis=f"axis {more[0]}", count=more[-1])
                yield f"  {name}: {words}"
            elif meaning := name in vars(Hook) and vars(Hook)[name].__doc__:
                yield f"  {name}: {meaning}"
