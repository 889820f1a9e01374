"""Layer, RMS, group and batch normalisation."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from backproof.ops.declaration import ANY, Op, Shapes, SizeSource, Tensor, doc, shape_of
from backproof.ops.images import IMAGE, ChannelsFirst, axes_in_layout, split_image
from backproof.ops.traits import Trait
from backproof.tensors.arrays import Shape


class Norm(Op, frozen=True, kw_only=True):
    """The four ops differ in the elements over which they take the mean and the variance.

        variance = mean((x - mean(x))^2)
        y = (x - mean(x)) / sqrt(variance + epsilon) * scale + bias

    The variance of `n` elements is divided by `n`, not by `n - 1`.
    """

    epsilon: Annotated[
        float, doc("Added to the variance, inside the root.", (1e-12, 1e-6, 1e-3, 0.1), gt=0)
    ] = 1e-5
    scale: Annotated[bool, doc("Whether there is a scale.")] = True
    bias: Annotated[bool, doc("Whether there is a bias.")] = True

    family: ClassVar = "Normalisation"

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {name: shape for name in ("scale", "bias") if getattr(self, name)}


class SampleNorm(Norm, frozen=True, kw_only=True):
    """Each sample has its own statistics, so training and inference compute the same."""

    zero_centered_scale: Annotated[bool, doc("Multiply by `1 + scale`, as Gemma does.")] = False

    def __post_init__(self) -> None:
        if self.zero_centered_scale and not self.scale:
            raise ValueError("zero_centered_scale needs a scale")


class LayerNorm(SampleNorm, frozen=True, kw_only=True):
    """Layer normalisation (Ba et al., 2016), with statistics over the axes in `axis`.

    The weights have those axes, in the order in which `x` has them.
    """

    axis: Annotated[
        tuple[int, ...], doc("Axes of `x`. A negative one counts from the end.", min_length=1)
    ] = (-1,)

    frequency: ClassVar = 3
    inputs: ClassVar = {"x": Tensor(("...", "features"))}
    weights: ClassVar = dict.fromkeys(
        ("scale", "bias"), Tensor(("features",), note="or the axes in `axis`")
    )
    outputs: ClassVar = {"y": Tensor(("...", "features"))}
    may_be_empty: ClassVar = ANY

    def axes(self, name: str) -> tuple[str, ...]:
        return super().axes(name) if self.axis == (-1,) else ANY

    def trait(self, name: str, default: Any) -> Trait | None:
        if name != "axis":
            return super().trait(name, default)
        if self.axis == default:
            return Trait("the last axis", usual=True)
        return Trait("several axes" if len(self.axis) > 1 else "another axis")

    def normalized_axes(self, rank: int) -> tuple[int, ...]:
        return tuple(sorted(axis % rank for axis in self.axis))

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x")
        if not all(-len(x) <= axis < len(x) for axis in self.axis):
            raise ValueError(f"axis is {list(self.axis)}, but x has shape {list(x)}")
        axes = self.normalized_axes(len(x))
        if len(set(axes)) < len(axes):
            raise ValueError(f"axis is {list(self.axis)}, which names an axis of x twice")
        if not all(sizes := tuple(x[axis] for axis in axes)):
            raise ValueError(f"x has shape {list(x)}, but a normalised axis cannot be empty")
        return Shapes({"x": x}, {"y": x}, self.weight_shapes(sizes))

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        least = max(axis + 1 if axis >= 0 else -axis for axis in self.axis)
        if self.axis == (-1,):
            return {}
        return {"...": source.axes((1,) * source.rank(least, max(least, 4)))}


class RMSNorm(LayerNorm, frozen=True, kw_only=True):
    """Layer normalisation that subtracts no mean (Zhang and Sennrich, 2019).

    y = x / sqrt(mean(x^2) + epsilon) * scale + bias
    """

    bias: Annotated[bool, doc("Whether there is a bias.")] = False


_IMAGE = Tensor(IMAGE)
_CHANNELS = Tensor(("channels",))
_RUNNING = Tensor(("channels",), "state", optional=True)
_NEXT = Tensor(("channels",), "state")


def _image(given: Mapping[str, Shape], channels_first: bool) -> tuple[Shape, int]:
    """The shape of `x`, and its number of channels."""
    x = shape_of(given, "x")
    if len(x) < 2:
        raise ValueError(f"x has shape {list(x)}, but needs axes for the batch and the channels")
    return x, split_image(x, channels_first)[0]


class GroupNorm(SampleNorm, frozen=True, kw_only=True):
    """Group normalisation (Wu and He, 2018).

    The channels are cut into `groups` consecutive blocks. Each block of each sample has its own
    statistics, over its channels and all positions. With one channel in each block, this is
    instance normalisation.
    """

    groups: Annotated[int, doc("Divides the number of channels.", gt=0)] = 1
    channels_first: ChannelsFirst = False

    inputs: ClassVar = {"x": _IMAGE}
    weights: ClassVar = {"scale": _CHANNELS, "bias": _CHANNELS}
    outputs: ClassVar = {"y": _IMAGE}

    def axes(self, name: str) -> tuple[str, ...]:
        return axes_in_layout(super().axes(name), self.channels_first)

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x, channels = _image(given, self.channels_first)
        if channels % self.groups:
            raise ValueError(f"groups must divide the input's {channels} channels")
        return Shapes({"x": x}, {"y": x}, self.weight_shapes((channels,)))

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        return {"channels": (self.groups * source.size("group_channels"),)}


class BatchNorm(Norm, frozen=True, kw_only=True):
    """Batch normalisation (Ioffe and Szegedy, 2015).

    In training, each channel has the statistics of its `n` elements in the batch, and:

        next_mean     = decay * running_mean     + (1 - decay) * mean
        next_variance = decay * running_variance + (1 - decay) * variance * correction

    `decay` is `momentum` if that is of the `running` statistics (Keras, Flax, ONNX), and
    `1 - momentum` if it is of the `batch`'s (PyTorch, cuDNN). `correction` is 1, or
    `n / max(n - 1, 1)` if `unbiased` (PyTorch, cuDNN).

    At inference, `y` uses the running statistics, and they are passed on as they are.
    """

    momentum: Annotated[float, doc("A weight in the running averages.", ge=0, le=1)] = 0.99
    momentum_of: Annotated[
        Literal["running", "batch"], doc("Which statistics `momentum` multiplies.")
    ] = "running"
    unbiased: Annotated[bool, doc("Whether the running variance has Bessel's correction.")] = False
    use_running_stats: Annotated[
        bool, doc("Compute as at inference in training too, as fine-tuning does.")
    ] = False
    channels_first: ChannelsFirst = False

    frequency: ClassVar = 4
    inputs: ClassVar = {"x": _IMAGE, "running_mean": _RUNNING, "running_variance": _RUNNING}
    weights: ClassVar = {"scale": _CHANNELS, "bias": _CHANNELS}
    outputs: ClassVar = {"y": _IMAGE, "next_mean": _NEXT, "next_variance": _NEXT}
    carries: ClassVar = {"running_mean": "next_mean", "running_variance": "next_variance"}
    may_be_empty: ClassVar = ()

    @property
    def decay(self) -> float:
        return self.momentum if self.momentum_of == "running" else 1 - self.momentum

    def axes(self, name: str) -> tuple[str, ...]:
        return axes_in_layout(super().axes(name), self.channels_first)

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x, channels = _image(given, self.channels_first)
        return Shapes(
            {"x": x} | dict.fromkeys(self.carries, (channels,)),
            {"y": x} | dict.fromkeys(self.carries.values(), (channels,)),
            self.weight_shapes((channels,)),
        )

    def real_ranges(self) -> dict[str, tuple[float, float]]:
        return {"running_variance": (0.25, 2.0)}
