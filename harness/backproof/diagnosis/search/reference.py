"""A private copy of the NumPy reference, whose functions the search may rewrite."""

import ast
import builtins
import importlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from backproof.diagnosis.search.equations import make_plain
from backproof.diagnosis.search.hook import Hook
from backproof.tensors.arrays import Array

PACKAGE = "backproof.backends.numpy"
SHARED = (f"{PACKAGE}.arithmetic", f"{PACKAGE}.layer", f"{PACKAGE}.mesh")
"""These hold no op's equations, so they are neither copied nor changed."""


@dataclass(eq=False)
class Function:
    """A function or method at the top of a module of the copy."""

    live: FunctionType
    module: str

    def __post_init__(self) -> None:
        self.original = self.live.__code__

    @cached_property
    def tree(self) -> ast.FunctionDef:
        return make_plain(_definitions(self.module)[self.original.co_firstlineno])

    def place(self, line: int) -> str:
        return f"{self.live.__qualname__}, {self.module.replace('.', '/')}.py:{line}"

    def compiled(self, tree: ast.AST) -> CodeType:
        """Code that can stand in for the original's."""
        assert isinstance(tree, ast.FunctionDef)
        if self.original.co_freevars:  # A method that calls `super()` must keep its cell.
            outer: Any = ast.parse("class _:\n def _(): __class__").body[0]
            method = ast.FunctionDef(**vars(tree) | {"body": outer.body[0].body + tree.body})
            outer.body = [method]
            return _inner(_inner(compile(ast.Module([outer], []), "<changed>", "exec")))
        return _inner(compile(ast.Module([tree], []), "<changed>", "exec"))


def _inner(code: CodeType) -> CodeType:
    return [one for one in code.co_consts if isinstance(one, CodeType)][-1]


def _source(module: str) -> str:
    return inspect.getsource(importlib.import_module(module))


@cache
def _definitions(module: str) -> dict[int, ast.FunctionDef]:
    tree = ast.parse(_source(module))
    return {node.lineno: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}


class _CheckedAdd:
    """`np.add`, whose `at` can crash the process on terms of the wrong shape."""

    def __call__(self, a: Array, b: Array) -> Array:
        return np.asarray(a + b)

    def at(self, sums: Array, index: Any, terms: Array) -> None:
        np.add.at(sums, index, np.broadcast_to(terms, sums[index].shape))


class Reference:
    """Its modules see `hook`, through which changed code reaches what the search gives it."""

    def __init__(self) -> None:
        self.hook, self.numpy = Hook(), ModuleType("numpy")
        vars(self.numpy).update(vars(np), add=_CheckedAdd())
        self.modules: dict[str, ModuleType] = {}
        self.tables: Any = self._load(f"{PACKAGE}.backend").NumpyBackend
        del self.modules[f"{PACKAGE}.backend"]
        self.functions = {
            live.__code__: Function(live, name)
            for name, module in self.modules.items()
            for live in _functions(module)
            if live.__module__ == name
        }

    def _load(self, name: str) -> ModuleType:
        if name not in self.modules:
            module = self.modules[name] = ModuleType(name)
            importing = vars(builtins) | {"__import__": self._import}
            vars(module).update(__builtins__=importing, hook=self.hook)
            exec(compile(_source(name), name, "exec"), vars(module))
            vars(module).update(np=self.numpy)
        return self.modules[name]

    def _import(self, name: str, *more: Any) -> ModuleType:
        if name == PACKAGE:
            package = ModuleType(name)
            vars(package).update({part: self._load(f"{name}.{part}") for part in more[2]})
            return package
        if name.startswith(PACKAGE) and name not in SHARED:
            return self._load(name)
        return __import__(name, *more)


def _functions(module: ModuleType) -> Iterator[FunctionType]:
    for value in vars(module).values():
        members = vars(value).values() if isinstance(value, type) else [value]
        yield from (member for member in members if isinstance(member, FunctionType))
