"""Linear recurrences, whose state decays at a rate that each time step sets."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from msgspec import Meta

from backproof.ops.declaration import Op, Shapes, SizeSource, Tensor, doc, shape_of
from backproof.tensors.arrays import Shape

CHANNELS = ("batch", "time", "channels")
PROJECTION = ("batch", "time", "groups * state")
VECTORS = ("batch", "channels", "state")
KEYS, VALUES = ("batch", "time", "features"), ("batch", "time", "values")
MATRICES = ("batch", "heads", "features / heads", "values / heads")


class SelectiveScan(Op, frozen=True, kw_only=True):
    """Mamba's state-space scan (Gu and Dao, 2023) or, with `heads`, Mamba-2's.

    The channels are cut into `groups` consecutive blocks, and so is the last axis of `b` and `c`.
    Each channel has a vector `h`, which starts from `h0` or from zeros and ends as `h_n`. At each
    time step, with the `b` and `c` of the channel's group:

        dt = softplus(delta + delta_bias)
        h = exp(-dt * exp(a_log)) * h + dt * x * b
        y = (sum(c * h) + d * x) * silu(z)

    An absent `delta_bias` or `d` is zero, and an absent `z` leaves out its factor.
    """

    heads: Annotated[
        Annotated[int, Meta(gt=0)] | None,
        doc(
            "Consecutive blocks of channels that share one `delta` and one of each weight.",
            (1, 2, 2, 3, 4, 4, 6, 8),
        ),
    ] = None
    groups: Annotated[int, doc("Divides the channels, and `heads`.", gt=0)] = 1
    softplus: Annotated[bool, doc("If false, `dt = delta + delta_bias`.")] = True
    bias: Annotated[bool, doc("Whether there is a `delta_bias`.")] = True
    skip: Annotated[bool, doc("Whether there is a `d`.")] = True

    inputs: ClassVar = {
        "x": Tensor(CHANNELS),
        "delta": Tensor(CHANNELS, note="or [batch, time, heads]"),
        "b": Tensor(PROJECTION),
        "c": Tensor(PROJECTION),
        "z": Tensor(CHANNELS, optional=True),
        "h0": Tensor(VECTORS, optional=True),
    }
    weights: ClassVar = {
        "a_log": Tensor(("channels", "state"), note="or [heads]"),
        "d": Tensor(("channels",), note="or [heads]"),
        "delta_bias": Tensor(("channels",), note="or [heads]"),
    }
    outputs: ClassVar = {"y": Tensor(CHANNELS), "h_n": Tensor(VECTORS)}
    multiplies: ClassVar = True
    carries: ClassVar = {"h0": "h_n"}

    def __post_init__(self) -> None:
        if self.heads and self.heads % self.groups:
            raise ValueError("groups must divide heads")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        batch, time, channels = x = shape_of(given, "x", 3)
        width, heads = shape_of(given, "b", 3)[2], self.heads or channels
        if channels % self.groups or width % self.groups:
            raise ValueError("groups must divide the last axis of x, b and c")
        if self.heads and channels % self.heads:
            raise ValueError("heads must divide the last axis of x")
        h, projection = (batch, channels, width // self.groups), (batch, time, width)
        weights: dict[str, Shape] = {"a_log": (heads,) if self.heads else h[1:]}
        if self.skip:
            weights["d"] = (heads,)
        if self.bias:
            weights["delta_bias"] = (heads,)
        inputs = {"x": x, "delta": (batch, time, heads), "b": projection, "c": projection}
        return Shapes(inputs | {"z": x, "h0": h}, {"y": x, "h_n": h}, weights)

    def workspace(self, shapes: Shapes) -> Shape:
        return shapes.inputs["x"][1], *shapes.outputs["h_n"]

    def axes(self, name: str) -> tuple[str, ...]:
        if self.heads and name in self.weights:
            return ("heads",)
        return ("batch", "time", "heads") if self.heads and name == "delta" else super().axes(name)

    def real_ranges(self) -> dict[str, tuple[float, float]]:
        """A negative `dt` would make the state grow."""
        ranged = () if self.softplus else ("delta", "delta_bias")[: 1 + self.bias]
        return dict.fromkeys(ranged, (1 / 32, 1 / 2))

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        blocks, name = (self.heads, "head") if self.heads else (self.groups, "group")
        return {
            "channels": (blocks * source.size(f"{name}_channels"),),
            "groups * state": (self.groups * source.size("state"),),
        }


class GatedLinearAttention(Op, frozen=True, kw_only=True):
    """Gated linear attention (Yang et al., 2024), without projections or a normaliser.

    The last axis of each input is cut into `heads` consecutive blocks, and the heads' outputs are
    joined in the same way. Each head has a matrix `h`, which starts from `h0` or from zeros and
    ends as `h_n`. At each time step:

        h[i, j] = exp(log_gate[i]) * h[i, j] + key[i] * value[j]
        y = scale * query @ h
    """

    heads: Annotated[int, doc("Divides the last axis of each input.", gt=0)] = 1
    scale: Annotated[
        float | None, doc("If null, `1 / sqrt(features / heads)`.", (0.125, 0.3, 1.0, 2.0))
    ] = None
    scalar_gate: Annotated[bool, doc("One gate for each head, as in RetNet.")] = False

    inputs: ClassVar = {
        "query": Tensor(KEYS),
        "key": Tensor(KEYS),
        "value": Tensor(VALUES),
        "log_gate": Tensor(KEYS, note="or [batch, time, heads] if `scalar_gate`; at most 0"),
        "h0": Tensor(MATRICES, optional=True),
    }
    outputs: ClassVar = {"y": Tensor(VALUES), "h_n": Tensor(MATRICES)}
    multiplies: ClassVar = True
    carries: ClassVar = {"h0": "h_n"}

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        batch, time, features = query = shape_of(given, "query", 3)
        value = (batch, time, shape_of(given, "value", 3)[2])
        if features % self.heads or value[2] % self.heads:
            raise ValueError("heads must divide the last axis of each input")
        h = (batch, self.heads, features // self.heads, value[2] // self.heads)
        gate = (batch, time, self.heads) if self.scalar_gate else query
        inputs = {"query": query, "key": query, "value": value, "log_gate": gate}
        return Shapes(inputs | {"h0": h}, {"y": value, "h_n": h})

    def workspace(self, shapes: Shapes) -> Shape:
        return shapes.inputs["query"][1], *shapes.outputs["h_n"]

    def axes(self, name: str) -> tuple[str, ...]:
        scalar = self.scalar_gate and name == "log_gate"
        return ("batch", "time", "heads") if scalar else super().axes(name)

    def real_ranges(self) -> dict[str, tuple[float, float]]:
        return {"log_gate": (-1 / 2, 0)}

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        axes = ("features", "values")
        return {axis: (self.heads * source.size(f"head_{axis}"),) for axis in axes}
