"""Convolutions and their transposes, over one, two or three spatial axes."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from msgspec import Meta
from msgspec.structs import force_setattr

from backproof.ops.activations import Activation
from backproof.ops.declaration import SEQUENCE, Op, Shapes, SizeSource, Tensor, doc, shape_of
from backproof.ops.images import IMAGE, ChannelsFirst, axes_in_layout, image_shape, split_image
from backproof.ops.traits import Trait
from backproof.tensors.arrays import Shape

Sizes: TypeAlias = tuple[Annotated[int, Meta(gt=0)], ...]
TAPS, STEPS = (1, 1, 2, 2, 3, 3, 3, 4, 5, 6, 7, 9, 11), (1, 1, 1, 2, 2, 2, 3, 3, 4, 5)
Amount: TypeAlias = Annotated[int, Meta(ge=0, extra={"typical": (0, 0, 1, 1, 1, 2, 2, 3, 4, 5)})]
Pads: TypeAlias = tuple[tuple[Amount, Amount], ...]


def same_pads(size: int, extent: int, stride: int) -> tuple[int, int]:
    """What a convolution adds to give ceil(size / stride) outputs. An odd one goes after."""
    total = max((-(-size // stride) - 1) * stride + extent - size, 0)
    return total // 2, total - total // 2


class Window(Op, frozen=True, kw_only=True):
    """A kernel that slides over one, two or three spatial axes.

    Options that are lists have one entry for each spatial axis. On an axis of size `n`, the
    kernel's `extent` is `dilation * (kernel_size - 1) + 1`. With groups, input and output channels
    are each cut into that many consecutive blocks, and only matching blocks are connected.
    """

    filters: Annotated[int, doc("Output channels.", gt=0)]
    kernel_size: Annotated[Sizes, doc("Taps on each axis.", TAPS, min_length=1, max_length=3)]
    strides: Annotated[Sizes, doc("All 1 if left out.", STEPS)] = ()
    dilation: Annotated[Sizes, doc("All 1 if left out.", STEPS)] = ()
    groups: Annotated[int, doc("Divides both numbers of channels.", gt=0)] = 1
    channels_first: ChannelsFirst = False
    bias: Annotated[bool, doc("Whether there is a bias.")] = True
    activation: Annotated[Activation, doc("Applied last.")] = "linear"

    multiplies: ClassVar = True
    family: ClassVar = "Convolutions"
    inputs: ClassVar = {"x": Tensor(IMAGE)}
    outputs: ClassVar = {"y": Tensor(("batch", "...", "filters"))}

    def __post_init__(self) -> None:
        rank = len(self.kernel_size)
        for name in ("strides", "dilation"):
            force_setattr(self, name, getattr(self, name) or (1,) * rank)
        for name in self.__struct_fields__:
            if isinstance(value := getattr(self, name), tuple) and len(value) != rank:
                raise ValueError(f"{name} needs {rank} entries, like kernel_size")
        if self.filters % self.groups:
            raise ValueError("groups must divide filters")

    @property
    def extents(self) -> list[int]:
        return [d * (k - 1) + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)]

    def axes(self, name: str) -> tuple[str, ...]:
        return axes_in_layout(super().axes(name), self.channels_first)

    def trait(self, name: str, default: Any) -> Trait | None:
        value = getattr(self, name)
        if name == "kernel_size":
            return Trait(f"{len(value)}-D", len(value) == 2)
        if name in ("strides", "dilation"):
            return Trait(f"{name}>1") if max(value) > 1 else Trait(f"{name}=1", usual=True)
        explicit = name == "padding" and not isinstance(value, str)
        return Trait("explicit padding") if explicit else super().trait(name, default)

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        channels = self.groups * source.size("group_channels")
        return {"channels": (channels,), "...": source.axes(self.extents)}

    def channels_and_sizes(self, x: Shape) -> tuple[int, Shape]:
        return split_image(x, self.channels_first)

    def output_sizes(self, sizes: Shape) -> Shape:
        raise NotImplementedError

    def kernel_channels(self, channels: int) -> Shape:
        raise NotImplementedError

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x", len(self.kernel_size) + 2)
        channels, sizes = self.channels_and_sizes(x)
        if channels % self.groups:
            raise ValueError(f"groups must divide the input's {channels} channels")
        out = self.output_sizes(sizes)
        if min(out) < 1:
            raise ValueError(f"the output would have the spatial size {list(out)}")
        weights = {"kernel": (*self.kernel_size, *self.kernel_channels(channels))}
        if self.bias:
            weights["bias"] = (self.filters,)
        y = image_shape(x[0], self.filters, out, self.channels_first)
        return Shapes({"x": x}, {"y": y}, weights)


class Conv(Window, frozen=True, kw_only=True):
    """Cross-correlation of the padded input with the kernel.

        y[i] = activation(sum over k of padded[i * stride + k * dilation] @ kernel[k] + bias)

    `same` pads by `total = max((ceil(n / stride) - 1) * stride + extent - n, 0)`, of which
    `total // 2` comes before. Padding `a b c` by 2 before gives `c b` with `reflect`, `a a` with
    `replicate` and `b c` with `circular`.
    """

    padding: Annotated[
        Literal["valid", "same"] | Pads, doc("None; as below; or `[before, after]` for each axis.")
    ] = "valid"
    padding_mode: Annotated[
        Literal["zeros", "reflect", "replicate", "circular"], doc("What the padding holds.")
    ] = "zeros"

    frequency: ClassVar = 4
    weights: ClassVar = {
        "kernel": Tensor(("...", "channels / groups", "filters")),
        "bias": Tensor(("filters",)),
    }

    def pads(self, sizes: Shape) -> Pads:
        if self.padding == "same":
            return tuple(map(same_pads, sizes, self.extents, self.strides))
        return ((0, 0),) * len(sizes) if self.padding == "valid" else self.padding

    def workspace(self, shapes: Shapes) -> Shape:
        channels, sizes = self.channels_and_sizes(x := shapes.inputs["x"])
        pads = zip(sizes, self.pads(sizes), strict=True)
        return x[0], channels, *(n + sum(pad) for n, pad in pads)

    def kernel_channels(self, channels: int) -> Shape:
        return channels // self.groups, self.filters

    def output_sizes(self, sizes: Shape) -> Shape:
        out = []
        for n, pad, extent, stride in zip(
            sizes, self.pads(sizes), self.extents, self.strides, strict=True
        ):
            if max(pad) > {"reflect": n - 1, "circular": n}.get(self.padding_mode, max(pad)):
                raise ValueError(
                    f"an axis of size {n} is too short for {self.padding_mode} padding"
                )
            out.append((n + sum(pad) - extent) // stride + 1)
        return tuple(out)


class ConvTranspose(Window, frozen=True, kw_only=True):
    """The transpose of a convolution: each input position spreads over the output.

        full[i * stride + k * dilation] += kernel[k] @ x[i]
        y[j] = activation(full[j + before] + bias)

    `full` has `(n - 1) * stride + extent` positions, and is zero past them. `valid` keeps them all,
    and explicit padding cuts `[before, after]` off. `same` has `n * stride` outputs and
    `before = max(extent - stride, 0) // 2`, as in Keras. `same_as_conv` cuts off what `conv` with
    `same` would add to this input, as in Paddle.
    """

    padding: Annotated[
        Literal["valid", "same", "same_as_conv"] | Pads, doc("What is cut off the full result.")
    ] = "valid"
    output_size: Annotated[
        Sizes | None, doc("With valid or explicit padding, up to `stride - 1` more at the end.")
    ] = None

    weights: ClassVar = {
        "kernel": Tensor(("...", "filters / groups", "channels")),
        "bias": Tensor(("filters",)),
    }

    def crops(self, sizes: Shape) -> Pads:
        """What is cut off before and after, `output_size` aside. A negative amount extends."""
        if self.padding == "same":
            totals = [extent - s for extent, s in zip(self.extents, self.strides, strict=True)]
            return tuple((max(t, 0) // 2, t - max(t, 0) // 2) for t in totals)
        if self.padding == "same_as_conv":
            return tuple(map(same_pads, sizes, self.extents, self.strides))
        return ((0, 0),) * len(sizes) if self.padding == "valid" else self.padding

    def workspace(self, shapes: Shapes) -> Shape:
        _, sizes = self.channels_and_sizes(x := shapes.inputs["x"])
        parts = zip(sizes, self.strides, self.extents, strict=True)
        return x[0], self.filters, *((n - 1) * stride + extent for n, stride, extent in parts)

    def kernel_channels(self, channels: int) -> Shape:
        return self.filters // self.groups, channels

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        ones = (1,) * len(self.kernel_size)
        channels = {"channels": (self.groups * source.size("group_channels"),)}
        if self.output_size is None:
            return channels | {"...": source.axes(ones)}
        parts = zip(self.output_size, self.crops(ones), self.extents, self.strides, strict=True)
        sizes = ((out + sum(crop) - extent) // stride + 1 for out, crop, extent, stride in parts)
        return channels | {"...": tuple(max(size, 1) for size in sizes)}

    def output_sizes(self, sizes: Shape) -> Shape:
        parts = zip(sizes, self.strides, self.extents, self.crops(sizes), strict=True)
        least = tuple((n - 1) * stride + extent - sum(crop) for n, stride, extent, crop in parts)
        if self.output_size is None:
            return least
        extra = zip(self.output_size, least, self.strides, strict=True)
        if self.padding in ("same", "same_as_conv") or not all(0 <= o - n < s for o, n, s in extra):
            raise ValueError(
                f"output_size needs valid or explicit padding, and must exceed {list(least)} "
                "by less than the strides"
            )
        return self.output_size


class RowConv(Op, frozen=True, kw_only=True):
    """Look-ahead convolution over time, one filter for each feature. `x` is zero past the end.

    y[t, d] = activation(sum over k of x[t + k, d] * kernel[k, d])
    """

    context: Annotated[int, doc("Rows of the kernel: the present and the future steps.", gt=0)]
    activation: Annotated[Activation, doc("Applied last.")] = "linear"

    inputs: ClassVar = {"x": Tensor(SEQUENCE)}
    multiplies: ClassVar = True
    weights: ClassVar = {"kernel": Tensor(("context", "features"))}
    outputs: ClassVar = {"y": Tensor(SEQUENCE)}

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x", 3)
        return Shapes({"x": x}, {"y": x}, {"kernel": (self.context, x[2])})

    def workspace(self, shapes: Shapes) -> Shape:
        return self.context, *shapes.inputs["x"]
