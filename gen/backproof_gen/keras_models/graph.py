"""A model's layers as nodes, before the sizes of a batch are known."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import keras
import numpy as np

from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import parse


class Lacking(Exception):
    """Something that no op expresses exactly. The message names it."""


@dataclass(frozen=True)
class Value:
    """A tensor of the model."""

    source: str
    """The name of a model's input, or `<node>/output/<port>`."""
    mask: str | None = None
    """The input whose zeros mark this sequence's padding."""
    shape: tuple[int | None, ...] = ()
    """As Keras knows it, with None for open sizes."""

    def require_unmasked(self) -> None:
        if self.mask:
            raise Lacking("a masked input")


class Weight(NamedTuple):
    variable: Any
    view: Callable[[Array], Array] = np.asarray
    """Takes the variable, or one of its optimizer slots, to the op's layout."""


@dataclass
class Draft:
    op: str
    options: dict[str, Any]
    """In a reshape's `shape`, None stands for the batch size and -1 for what remains.

    An option that depends on the shape of `x` is a function of that shape.
    """
    inputs: dict[str, Value]
    weights: Mapping[str, Weight]
    lengths: str | None = None
    """The input whose zeros give a recurrent node its lengths."""
    state: Tensors = field(default_factory=dict)
    """What a stateful layer starts its first step from."""
    statistics: Mapping[str, Any] = field(default_factory=dict)
    """The variables that hold a batch normalisation's running statistics, by input."""
    constants: Tensors = field(default_factory=dict)
    """Inputs that are the same in every step, and have no gradient."""


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[str, Draft] = {}
        self.lacks: list[str] = []
        self.title = ""
        """The layer that is being translated, for messages."""

    def lack(self, what: str) -> None:
        self.lacks.append(f"{self.title}: {what}")

    def add(
        self,
        name: str,
        op: str,
        inputs: dict[str, Value],
        weights: Mapping[str, Weight] | None = None,
        **options: Any,
    ) -> Value:
        """Add a node, named as nearly as possible like its layer, and return its `y`."""
        word = re.sub(r"[^\w-]|^(?=[\d-])", "_", name, flags=re.ASCII)[:56]
        name, number = word, 1
        while name in self.nodes:
            name = f"{word}-{(number := number + 1)}"
        self.nodes[name] = Draft(op, options, inputs, weights or {})
        return Value(f"{name}/output/y")

    def with_constant(
        self, name: str, function: str, x: Value, constant: Any, port: str = "other"
    ) -> Value:
        """Add arithmetic on `x` and a constant, which goes to `port`."""
        y = self.add(name, "binary", {"x" if port == "other" else "other": x}, function=function)
        self.nodes[parse(y.source).node].constants[port] = to_array(constant).astype(np.float32)
        return replace(y, mask=x.mask)

    def producer(self, value: Value) -> Draft | None:
        return self.nodes.get(parse(value.source).node)

    def prune(self, output: Value) -> None:
        """Drop the nodes that the output does not depend on, such as an unused final state."""
        needed = {output.source}
        for name, node in reversed(list(self.nodes.items())):
            if any(parse(source).node == name for source in needed):
                needed |= {value.source for value in node.inputs.values()}
            else:
                del self.nodes[name]

    def readers(self, source: str) -> list[tuple[Draft, str]]:
        ports = ((node, *pair) for node in self.nodes.values() for pair in node.inputs.items())
        return [(node, port) for node, port, value in ports if value.source == source]


def to_array(tensor: Any) -> Array:
    return np.array(keras.ops.convert_to_numpy(tensor))


def is_narrow(dtype: str) -> bool:
    """Whether a floating-point dtype rounds float32 values."""
    return bool(keras.backend.is_float_dtype(dtype)) and dtype not in ("float32", "float64")


def keras_name(thing: Any) -> str:
    """The name of a function or of an object's class. A user's own never passes for Keras's."""
    named = thing if hasattr(thing, "__name__") else type(thing)
    own = (getattr(named, "__module__", None) or "").startswith("keras.")
    return str(named.__name__) if own else f"custom {named.__name__}"
