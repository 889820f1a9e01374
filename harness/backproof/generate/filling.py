"""Fill in the tensors of a case: those that its script gives, and those that it leaves open."""

import math
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import numpy as np

from backproof.generate.drawing import Draw, draw, seed_of
from backproof.model.options import op_of
from backproof.model.plan import node_shapes
from backproof.model.spec import Spec
from backproof.ops import LOSSES
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Array, Shape, Tensors, is_integer
from backproof.tensors.names import qualify, role, role_of, weight_of, with_role

Data: TypeAlias = Draw | Shape | Array | list[Any]
"""A `Draw`; a tuple, which is short for `Draw(shape)`; or the values, as an array or a list."""


class Source:
    """Turns what a script gives for one step, or for the initial state, into arrays."""

    def __init__(
        self, given: Mapping[str, Data], *seed: object, maskable: Collection[str] = ()
    ) -> None:
        self.given = {k: Draw(v) if isinstance(v, tuple) else v for k, v in given.items()}
        self.seed, self.maskable = seed, maskable
        self.arrays: Tensors = {}
        for name, data in self.given.items():
            if not isinstance(data, Draw) or data.shape is not None:
                self.fill(name, ())

    def fill(self, name: str, shape: Shape, default: Draw | None = None) -> None:
        """Make the tensor if the script gives it or has a default."""
        data = self.given.get(name, default)
        if name in self.arrays or data is None:
            return
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(data, Draw):
                shape = shape if data.shape is None else data.shape
                values = draw(data, shape, seed_of(*self.seed, name))
            else:
                values = np.asarray(data)
            if values.dtype.kind in "cOSU":
                raise InvalidCase(f"{name} must hold real numbers")
            # `[]` has no type of its own. Whatever takes real numbers converts it later.
            whole = is_integer(values) or not values.size
            self.arrays[name] = values.astype(np.int64 if whole else np.float32)
        # A gradient may be given as overflowed, for a loss scaler to skip.
        gradient = role_of(name) in ("grad", "upstream")
        overflowed = gradient and not isinstance(data, Draw) and ~np.isfinite(values)
        masked = name in self.maskable and not isinstance(data, Draw) and values == -np.inf
        if not (np.isfinite(self.arrays[name]) | overflowed | masked).all():
            raise InvalidCase(f"{name} holds a value that is not finite in float32")

    def make_real(self, name: str) -> None:
        """Let `[1, 2]` stand for floating-point values."""
        if name in self.arrays:
            self.arrays[name] = self.arrays[name].astype(np.float32, copy=False)

    def finish(self) -> Tensors:
        for name in self.given.keys() - self.arrays.keys():
            raise InvalidCase(f"nothing takes the tensor {name}, or it needs a shape")
        for name in self.arrays:
            if role_of(name) != "input" and not role(name).integer:
                self.make_real(name)
        return self.arrays


def draw_graph_step(spec: Spec, source: Source, weights: dict[str, Shape]) -> None:
    known = {name: value.shape for name, value in source.arrays.items()}
    for one in spec.nodes:
        op = op_of(one)
        shapes = node_shapes(one, op, known)
        for port, shape in shapes.inputs.items():
            name, kind = f"{one.name}/input/{port}", op.inputs[port].kind
            needs_mask = kind == "mask" and not op.inputs[port].optional
            source.fill(name, shape, Draw(kind="mask") if needs_mask else None)
            if kind != "index":
                source.make_real(name)
        for name, shape in qualify(shapes.outputs, one.name, "upstream").items():
            source.fill(name, shape)
        known |= qualify(shapes.outputs, one.name, "output")
        weights |= qualify(shapes.weights, one.name, "weight")
    if spec.loss in LOSSES:
        source.fill("label", shapes.outputs["y"], Draw(kind=LOSSES[spec.loss].label))


def draw_gradients(source: Source, weights: Mapping[str, Shape]) -> None:
    for name, shape in weights.items():
        rows = source.arrays.get(with_role(name, "rows"))
        listed = shape if rows is None else (rows.size, *shape[1:])
        source.fill(with_role(name, "grad"), listed, Draw())


def draw_initial(id: str, given: Mapping[str, Data], weights: dict[str, Shape]) -> Tensors:
    """Draw the initial state. Weights that no node declares are added to `weights`."""
    named = {name: data for name, data in given.items() if "*" not in name}
    for pattern in (name for name in given if "*" in name):
        matches = [name for name in weights if fnmatchcase(name, pattern)]
        if not matches:
            raise InvalidCase(f"{pattern} matches no weight")
        named = dict.fromkeys(matches, given[pattern]) | named
    source = Source(named, id, "initial")
    if not weights:
        weights |= {k: v.shape for k, v in source.arrays.items() if role_of(k) == "weight"}
    for name, shape in weights.items():
        # Unit gain keeps activations in the range where their derivatives matter.
        fan_in = math.prod(shape[:-1]) or 1
        source.fill(name, shape, Draw(high=min(1, math.sqrt(3 / fan_in)) if shape[1:] else 0.5))
    for name in named:
        if weight_of(name) in weights:
            source.fill(name, weights[weight_of(name)])
    arrays = source.finish()
    return {name: arrays[name] for name in weights} | arrays
