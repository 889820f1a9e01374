"""Draw one node: its options, its sizes and the tensors that it is given."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

from msgspec.structs import asdict

from backproof.explore.choices import Choice, Picker
from backproof.explore.options import draw_options
from backproof.explore.outline import Given
from backproof.model.spec import Node
from backproof.ops import OPS
from backproof.ops.declaration import Op, Shapes
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Shape

ATTEMPTS = 20


@dataclass
class Drawn:
    name: str
    kind: str
    op: Op
    shapes: Shapes
    inputs: list[str]
    """Those that the node has, from the case or from another node."""
    sources: dict[str, str] = field(default_factory=dict)

    @property
    def node(self) -> Node:
        return Node(self.name, self.kind, asdict(self.op), self.sources)

    @property
    def computed(self) -> int:
        return sum(map(math.prod, [self.op.workspace(self.shapes), *self.shapes.outputs.values()]))

    def given_inputs(self) -> dict[str, Given]:
        return {port: self._input(port) for port in self.inputs if port not in self.sources}

    def given_weights(self) -> dict[str, Given]:
        """Unit gain keeps activations in the range where their derivatives matter."""
        weights, ranges = {}, self.op.real_ranges()
        for name, shape in self.shapes.weights.items():
            high = min(1, math.sqrt(3 / math.prod(shape[:-1]))) if shape[1:] else 1
            ranged = name in ranges and Given(shape, "ranged", *ranges[name])
            weights[name] = ranged or Given(shape, high=high)
        return weights

    def _input(self, port: str) -> Given:
        shape, declared = self.shapes.inputs[port], self.op.inputs[port]
        if declared.kind == "index":
            low, high = self.op.index_ranges(self.shapes)[port]
            return Given(shape, "index", low, high, ignored=self.op.ignored_indices().get(port))
        if declared.kind == "mask":
            return Given(shape, "mask")
        if limits := self.op.real_ranges().get(port):
            return Given(shape, "bounded" if declared.kind == "constant" else "ranged", *limits)
        return Given(shape, high=2.0, maskable=declared.maskable)


def main_input(op: Op | type[Op]) -> str | None:
    """The input that another node's `y` can fill."""
    return next((port for port, one in op.inputs.items() if one.differentiable), None)


class Fit(NamedTuple):
    """The shape that a neighbour's main input, or its `y`, must have."""

    port: str
    shape: Shape


def draw_node(picker: Picker, name: str, kind: str, fit: Fit | None = None) -> Drawn:
    """A neighbour has its name before that of each of its choices."""
    prefix = f"{name}." if fit else ""
    op: Op = draw_options(picker, kind, prefix, fixed=_fixed(kind, fit) if fit else {})
    inputs = [
        port
        for port, one in op.inputs.items()
        if not one.optional or one.kind == "state" or picker.flag(prefix + port, 0.35)
    ]

    def once() -> Shapes:
        shapes = op.shapes(_Inputs(picker, prefix, op, inputs, fit))
        if not fit or (shapes.inputs | shapes.outputs)[fit.port] == fit.shape:
            return shapes
        if fit.port == "y" and sorted(shapes.outputs["y"]) == sorted(fit.shape):
            for order in permutations(fit.shape):  # The op reorders its axes.
                shapes = op.shapes(_Inputs(picker, prefix, op, inputs, Fit("y", order)))
                if shapes.outputs["y"] == fit.shape:
                    return shapes
        raise InvalidCase(f"{kind} cannot have a {fit.port} of shape {list(fit.shape)}")

    shapes = picker.attempt(2 if fit else ATTEMPTS, once)
    return Drawn(name, kind, op, shapes, [port for port in inputs if port in shapes.inputs])


def _fixed(kind: str, fit: Fit) -> dict[str, int]:
    """An option that names the last axis of `y` is decided by its shape."""
    last = OPS[kind].outputs["y"].axes[-1]
    is_option = last in OPS[kind].__struct_fields__
    return {last: fit.shape[-1]} if fit.port == "y" and fit.shape and is_option else {}


class _Inputs(Mapping[str, Shape]):
    """Draws a shape when the op asks for it, so a size that follows from others is no choice."""

    def __init__(
        self, picker: Picker, prefix: str, op: Op, ports: Sequence[str], fit: Fit | None
    ) -> None:
        self.picker, self.prefix, self.op, self.ports, self.fit = picker, prefix, op, ports, fit
        self.sizes = _bound(op, fit) if fit else op.draw_sizes(self)

    def size(self, name: str) -> int:
        return self.picker.size(self.prefix + name)

    def axes(self, least: Sequence[int]) -> Shape:
        return self.picker.shape(f"{self.prefix}axes", least)

    def rank(self, least: int, most: int) -> int:
        return self.picker.rank(f"{self.prefix}axes", least, most)

    def __getitem__(self, port: str) -> Shape:
        axes = self.op.axes(port)
        shape = tuple(size for axis in axes for size in self._along(axis, len(axes)))
        is_free = not self.fit or port != self.fit.port
        return (
            self._broadcast(port, shape) if is_free and self.op.inputs[port].broadcasts else shape
        )

    def _along(self, axis: str, axes: int) -> Shape:
        if axis not in self.sizes:
            if axis == "...":
                self.sizes[axis] = self.axes((1,) * self.rank(int(axes == 1), 3 + (axes == 1)))
            else:
                self.sizes[axis] = (getattr(self.op, axis, None) or self.size(axis),)
        return self.sizes[axis]

    def _broadcast(self, port: str, shape: Shape) -> Shape:
        """The choice lists the axes of size 1, counted from the end."""
        ones = Choice((), lambda dice: tuple(n for n in range(-len(shape), 0) if dice.chance(0.5)))
        chosen = self.picker.pick(f"{self.prefix}{port}.broadcast", ones, 0.35)
        if not isinstance(chosen, tuple):
            raise InvalidCase(f"{port}.broadcast is {chosen}, and not a list of axes such as [-1]")
        shape = tuple(1 if n - len(shape) in chosen else size for n, size in enumerate(shape))
        squeezable = shape[:1] == (1,) and "..." in self.op.axes(port)
        squeezed = squeezable and self.picker.flag(f"{self.prefix}{port}.squeezed", 0.4)
        return shape[1:] if squeezed else shape

    def __contains__(self, port: object) -> bool:
        return port in self.ports

    def __iter__(self) -> Iterator[str]:
        return iter(self.ports)

    def __len__(self) -> int:
        return len(self.ports)


def _bound(op: Op, fit: Fit) -> dict[str, Shape]:
    """The sizes of the axes that the fitted tensor names."""
    axes, shape, sizes, at = op.axes(fit.port), fit.shape, {}, 0
    spread = len(shape) - len(axes) + 1
    if spread < 0 if "..." in axes else spread != 1:
        raise InvalidCase(f"the shape {list(shape)} has not the axes {axes}")
    for axis in axes:
        sizes[axis] = shape[at : (at := at + (spread if axis == "..." else 1))]
    return sizes
