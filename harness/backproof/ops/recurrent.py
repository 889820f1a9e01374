"""The recurrent layers, to the cuDNN-style contract."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from backproof.ops.activations import CellActivation
from backproof.ops.declaration import SEQUENCE, Op, Shapes, Tensor, doc, shape_of
from backproof.ops.traits import Trait
from backproof.tensors.arrays import Shape

STATE = ("layers * directions", "batch", "units")


def sweep_suffixes(layers: int, direction: str) -> list[list[str]]:
    """For each layer, what ends the weight names of each of its directions."""
    ends = ["", "_reverse"] if direction == "bidirectional" else [""]
    return [[f"_l{layer}{end}" for end in ends] for layer in range(layers)]


class Recurrent(Op, frozen=True, kw_only=True):
    """A stack of layers, each of which sweeps a cell over time in one direction or both.

    A sweep starts from its row of the initial states, `layer * directions + direction`, or from
    zeros. At times from a sample's length on, the state stays as it is; so a reverse sweep
    starts at `length - 1`. The two directions of a layer are joined on the last axis, forward
    first. In training, the output of each layer but the last is multiplied by
    `dropout_mask[layer] / (1 - dropout)`.

    In the equations of a cell, `W`, `U`, `b` and `d` are `kernel`, `recurrent_kernel`, `bias`
    and `recurrent_bias`, and an absent bias is zero. `f` is `activation` and `s` is
    `gate_activation`. `p` is the previous `h`, in training multiplied by
    `recurrent_mask[row] / (1 - recurrent_dropout)`. At inference both masks are ignored.

    Weight names end in `_l0`, `_l1` and so on; those of the second direction of a bidirectional
    layer end in `_l0_reverse`.
    """

    units: Annotated[int, doc("Size of the state.", gt=0)]
    layers: Annotated[int, doc("Number of stacked layers.", gt=0, le=256)] = 1
    direction: Annotated[
        Literal["forward", "reverse", "bidirectional"], doc("The direction of every layer.")
    ] = "forward"
    time_major: Annotated[
        bool, doc("Whether `x`, `y` and `dropout_mask` have time before batch.")
    ] = False
    return_sequences: Annotated[
        bool, doc("If false, `y` is the top layer's final `h`, its directions joined.")
    ] = True
    biases: Annotated[Literal[0, 1, 2], doc("None; `bias`; or `recurrent_bias` too.")] = 1
    activation: Annotated[CellActivation, doc("`f` in the equations.")] = "tanh"
    dropout: Annotated[float, doc("Rate of dropout between layers.", ge=0, lt=1)] = 0.0
    recurrent_dropout: Annotated[
        float, doc("Rate of dropout on the state where it meets `U`.", ge=0, lt=1)
    ] = 0.0
    padded_output: Annotated[
        Literal["zeros", "repeat"],
        doc("`y` in the padding: zeros, or the sweep's latest output if it has one (Keras)."),
    ] = "zeros"
    output_order: Annotated[
        Literal["input", "processing"],
        doc("`processing` flips the whole time axis of the final `y`, padding too (Keras)."),
    ] = "input"

    family: ClassVar = "Recurrent layers"
    gates: ClassVar[str]
    inputs: ClassVar = {
        "x": Tensor(SEQUENCE),
        "h0": Tensor(STATE, optional=True),
        "lengths": Tensor(("batch",), "index", optional=True, note="each from 1 to time"),
        "dropout_mask": Tensor(
            ("layers - 1", "batch", "time", "directions * units"), "mask", note="if `dropout`"
        ),
        "recurrent_mask": Tensor(STATE, "mask", note="if `recurrent_dropout`"),
    }
    weights: ClassVar = {
        "kernel": Tensor(("input features", "gates * units")),
        "recurrent_kernel": Tensor(("units", "gates * units")),
        "bias": Tensor(("gates * units",)),
        "recurrent_bias": Tensor(("gates * units",)),
    }
    outputs: ClassVar = {
        "y": Tensor(
            ("batch", "time", "directions * units"), note="without time unless `return_sequences`"
        ),
        "h_n": Tensor(STATE),
    }
    multiplies: ClassVar = True
    carries: ClassVar = {"h0": "h_n"}

    def __post_init__(self) -> None:
        if self.dropout and self.layers == 1:
            raise ValueError("dropout acts between layers, so it needs two or more")
        if self.padded_output == "repeat" and (
            self.direction == "bidirectional" or not self.return_sequences
        ):
            raise ValueError("padded_output='repeat' needs one direction and return_sequences")
        if self.output_order == "processing" and (
            self.direction != "reverse" or not self.return_sequences
        ):
            raise ValueError(
                "output_order='processing' needs direction='reverse' and return_sequences"
            )

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x", 3)
        batch = x[1] if self.time_major else x[0]
        suffixes = sweep_suffixes(self.layers, self.direction)
        width = len(suffixes[0]) * self.units
        state = (self.layers * len(suffixes[0]), batch, self.units)

        inputs: dict[str, Shape] = {
            "x": x,
            **dict.fromkeys(self.carries, state),
            "lengths": (batch,),
        }
        if self.dropout:
            inputs["dropout_mask"] = (self.layers - 1, *x[:2], width)
        if self.recurrent_dropout:
            inputs["recurrent_mask"] = state

        weights: dict[str, Shape] = {}
        columns = len(self.gates) * self.units
        for layer, ends in enumerate(suffixes):
            for end in ends:
                weights[f"kernel{end}"] = (width if layer else x[2], columns)
                weights[f"recurrent_kernel{end}"] = (self.units, columns)
                for bias in ("bias", "recurrent_bias")[: self.biases]:
                    weights[f"{bias}{end}"] = (columns,)

        y = (*x[:2], width) if self.return_sequences else (batch, width)
        return Shapes(inputs, {"y": y, **dict.fromkeys(self.carries.values(), state)}, weights)

    def workspace(self, shapes: Shapes) -> Shape:
        return *shapes.inputs["x"][:2], shapes.outputs["h_n"][0], self.units

    def axes(self, name: str) -> tuple[str, ...]:
        axes = super().axes(name.partition("_l")[0])
        if name == "y" and not self.return_sequences:
            return axes[::2]
        swapped = {"batch": "time", "time": "batch"} if self.time_major and "time" in axes else {}
        return tuple(swapped.get(axis, axis) for axis in axes)

    def blocks(self, name: str) -> str:
        return self.gates if self.axes(name)[-1] == "gates * units" else ""

    def index_ranges(self, shapes: Shapes) -> dict[str, tuple[int, int]]:
        return {"lengths": (1, shapes.inputs["x"][self.axes("x").index("time")])}

    def trait(self, name: str, default: Any) -> Trait | None:
        counted = Trait(f"biases={self.biases}", self.biases == default)
        return counted if name == "biases" else super().trait(name, default)


class RNN(Recurrent, frozen=True, kw_only=True):
    """The Elman cell, Keras's SimpleRNN. It has one gate.

    h = f(x W + b + p U + d)
    """

    gates: ClassVar = "h"


class Gated(Recurrent, frozen=True, kw_only=True):
    gate_activation: Annotated[CellActivation, doc("`s` in the equations.")] = "sigmoid"


class LSTM(Gated, frozen=True, kw_only=True):
    """Long short-term memory. The four gates' columns are in the order i, f, c, o.

    z_i, z_f, z_c, z_o = split(x W + b + p U + d)
    c = s(z_f) * c_previous + s(z_i) * f(z_c)
    h = s(z_o) * f(c)
    """

    gates: ClassVar = "ifco"
    inputs: ClassVar = {**Recurrent.inputs, "c0": Tensor(STATE, optional=True)}
    outputs: ClassVar = {**Recurrent.outputs, "c_n": Tensor(STATE)}
    carries: ClassVar = {"h0": "h_n", "c0": "c_n"}


class GRU(Gated, frozen=True, kw_only=True):
    """The gated recurrent unit. The three gates' columns are in the order z, r, h.

    z = s(x W_z + b_z + p U_z + d_z)
    r = s(x W_r + b_r + p U_r + d_r)
    n = f(x W_h + b_h + r * (p U_h + d_h))      if reset_after
    n = f(x W_h + b_h + (r * p) U_h + d_h)      otherwise
    h = z * h_previous + (1 - z) * n
    """

    reset_after: Annotated[
        bool, doc("Reset after the product (cuDNN, Keras, PyTorch) or before it (ONNX's default).")
    ] = True

    gates: ClassVar = "zrh"
