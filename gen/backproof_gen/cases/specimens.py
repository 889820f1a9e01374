"""One small use of each op, for the scripts that put every op through the same trial."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from backproof import Case
from backproof.generate.filling import Data
from backproof.ops import OPS
from backproof.ops.declaration import Op, Shapes, declared
from backproof.tensors.arrays import Shape
from backproof.tensors.names import qualify
from backproof_gen import Draw, case, node, step
from backproof_gen.cases import optimizers


@dataclass(frozen=True)
class Specimen:
    """Its sizes are named as the op's declaration names its axes."""

    op: str
    sizes: Mapping[str, Shape]
    options: Mapping[str, Any] = field(default_factory=dict)
    family: str | None = None
    """By default its op, or `weightless` for an op without weights."""

    @property
    def declaration(self) -> Op:
        return declared(OPS, self.op, self.options)

    def but(self, sizes: Mapping[str, Shape] = {}, **options: Any) -> Self:
        return replace(self, sizes={**self.sizes, **sizes}, options={**self.options, **options})

    def shapes(self) -> Shapes:
        op = self.declaration
        required = (name for name, port in op.inputs.items() if not port.optional)
        return op.shapes(
            {
                name: tuple(size for axis in op.axes(name) for size in self.sizes[axis])
                for name in required
                if self.sizes.keys() >= set(op.axes(name))
            }
        )

    def tensors(self) -> dict[str, Data]:
        """One step's inputs, initial states and upstream gradients, each with its shape."""
        op, shapes = self.declaration, self.shapes()
        inputs: dict[str, Data] = {}
        for name, shape in shapes.inputs.items():
            port = op.inputs[name]
            initial = name in op.carries
            if port.kind == "mask" or (port.optional and not initial):
                continue
            if port.kind == "index":
                low, high = op.index_ranges(shapes)[name]
                inputs[name] = Draw(shape, low=low, high=high + 1, kind="integer")
            else:
                inputs[name] = _positive(op, name, shape) or shape
        seeded = {k: v for k, v in shapes.outputs.items() if op.outputs[k].differentiable}
        return qualify(inputs, self.op, "input") | qualify(seeded, self.op, "upstream")

    def case(
        self,
        name: str,
        about: str,
        steps: Sequence[Mapping[str, Data]],
        rate: float | None = None,
        **more: Any,
    ) -> Case:
        family = self.family or (self.op if OPS[self.op].weights else "weightless")
        start = f"{family}/" if family == self.op else f"{family}/{self.op.replace('_', '-')}-"
        nodes = [node(self.op, **self.options)]
        drafts = [step(tensors, learning_rate=rate) for tensors in steps]
        return case(start + name, about, nodes=nodes, steps=drafts, **more)


_SEQUENCE = {"batch": (2,), "time": (3,), "features": (4,)}
_ROWS = {"...": (2, 3), "features": (4,)}
_IMAGE = {"batch": (2,), "...": (4, 3), "channels": (2,)}
_ANY = {"...": (2, 3, 4)}

SPECIMENS = {
    specimen.op: specimen
    for specimen in (
        Specimen("rnn", _SEQUENCE, {"units": 5}),
        Specimen("lstm", _SEQUENCE, {"units": 2}),
        Specimen("gru", _SEQUENCE, {"units": 2, "biases": 2}),
        Specimen("dense", _ROWS, {"units": 5}),
        Specimen("weightnorm_dense", _ROWS, {"units": 5}),
        Specimen("conv", _IMAGE, {"filters": 3, "kernel_size": (2, 2)}),
        Specimen("conv_transpose", _IMAGE | {"...": (2, 3)}, {"filters": 3, "kernel_size": (2, 2)}),
        Specimen("row_conv", _SEQUENCE, {"context": 2}),
        Specimen("embedding", {"...": (2, 3)}, {"rows": 5, "units": 4}),
        Specimen("hsigmoid", {"batch": (3,), "features": (5,)}, {"classes": 4}),
        Specimen(
            "attention",
            {"batch": (2,), "queries": (3,), "keys": (5,), "features": (4,), "values": (4,)},
            {"heads": 2},
            "attention",
        ),
        Specimen(
            "biaffine",
            {"batch": (2,), "t": (3,), "s": (4,), "features": (3,), "others": (2,)},
            {"units": 2},
        ),
        Specimen("dropout", _ANY, {"rate": 0.25}),
        Specimen("positional_encoding", _SEQUENCE),
        Specimen("add", _ANY),
        Specimen("concat", _ROWS | {"others": (2,)}),
        Specimen("reshape", _ANY, {"shape": (4, 2, 3)}),
    )
}

RULES = {
    "momentum": optimizers.MOMENTUM,
    "adam": optimizers.ADAM,
    "adamax": optimizers.ADAMAX,
    "nadam": optimizers.NADAM,
    "lamb": optimizers.LAMB,
    "lion": optimizers.LION,
    "rmsprop-inside": optimizers.RMSPROP_INSIDE,
    "rmsprop-outside": optimizers.RMSPROP,
    "adagrad": optimizers.ADAGRAD,
    "adadelta": optimizers.ADADELTA,
}


def _positive(op: Op, name: str, shape: Shape) -> Draw | None:
    """A draw for a tensor that must be positive, or None for any other."""
    limits = op.real_ranges().get(name)
    return Draw(shape, low=limits[0], high=limits[1], kind="positive") if limits else None
