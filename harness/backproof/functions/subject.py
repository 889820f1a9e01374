"""What a user asks to have checked: a reference and its inputs."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from backproof.functions.framework import Framework, Function
from backproof.ops.function import Kind
from backproof.system.errors import BackproofError
from backproof.system.suggestions import did_you_mean
from backproof.tensors.arrays import Array, Shape, Tensors, is_integer
from backproof.tensors.names import WORD


@dataclass(frozen=True)
class Subject:
    name: str
    kinds: dict[str, Kind]
    """Of all inputs, in argument order."""
    drawn: dict[str, Shape]
    given: Tensors
    keywords: dict[str, Any]

    @property
    def variables(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind == "real"]

    def handed(self, inputs: Tensors) -> Tensors:
        """A case's inputs as the function takes them: indices and masks in their given dtype."""
        return {
            name: inputs[name].astype(self.given[name].dtype, copy=False)
            if kind in ("index", "mask")
            else inputs[name]
            for name, kind in self.kinds.items()
        }


def describe(
    framework: Framework,
    name: str,
    inputs: Mapping[str, Any],
    constants: Collection[str],
    keywords: Mapping[str, Any],
) -> Subject:
    if not isinstance(inputs, Mapping) or not inputs:
        raise BackproofError('inputs must name each argument, as in {"x": (33, 259), "w": (259,)}')
    for word in (name, *inputs):
        if not (isinstance(word, str) and WORD.fullmatch(word)):
            raise BackproofError(f"the name {word!r} is not a plain word")
    constants = chosen("constants", constants, inputs)
    kinds: dict[str, Kind] = {}
    drawn, given = {}, {}
    for port, value in inputs.items():
        kinds[port] = "constant" if port in constants else "real"
        if isinstance(value, tuple) and all(isinstance(n, int) and n >= 0 for n in value):
            drawn[port] = tuple(value)
        elif isinstance(value, np.ndarray) or framework.is_tensor(value):
            given[port] = np.array(
                value if isinstance(value, np.ndarray) else framework.to_numpy(value)
            )
            kinds[port] = kind_of(given[port], f"the input {port}", kinds[port])
        else:
            raise BackproofError(
                f"the input {port} must be a shape, which is a tuple of sizes, or a tensor, not "
                f"{value!r:.60}. Pass any other argument in kwargs."
            )
    return Subject(name, kinds, drawn, given, dict(keywords))


def kind_of(array: Array, what: str, real: Kind) -> Kind:
    if array.dtype == bool or is_integer(array):
        return "index" if is_integer(array) else "mask"
    if array.dtype.kind != "f" and array.dtype.name != "bfloat16":
        raise BackproofError(f"{what} is {array.dtype}, but must be real, integer or boolean")
    return real


def stored(array: Array) -> Array:
    """As a case holds it."""
    return array.astype(np.int64 if is_integer(array) else np.float64, order="C")


def chosen(parameter: str, names: str | Collection[str], known: Collection[str]) -> tuple[str, ...]:
    names = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
    for name in names:
        if name not in known:
            hint = did_you_mean(str(name), known) or f" Known: {', '.join(known)}."
            raise BackproofError(f"{parameter} has {name!r}.{hint}")
    return names


def origin(function: Callable[..., Any]) -> tuple[str, str]:
    """The module and the qualified name, as far as they are known."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, type):
        return owner.__module__, f"{owner.__qualname__}.{name}"
    unnamed = f"<{type(function).__name__}>"
    return getattr(function, "__module__", None) or "", getattr(function, "__qualname__", unnamed)


def name_for(*functions: Function) -> str:
    """That of the first function that has one."""
    names = (re.sub(r"\.apply$", "", origin(one)[1]).rpartition(".")[2] for one in functions)
    return next(filter(WORD.fullmatch, names), "function")
