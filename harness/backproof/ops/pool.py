"""Max and average pooling, over one, two or three spatial axes."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec.structs import force_setattr

from backproof.ops.convolution import STEPS, TAPS, Pads, Sizes, same_pads
from backproof.ops.declaration import Op, Shapes, SizeSource, Tensor, doc, shape_of
from backproof.ops.images import IMAGE, ChannelsFirst, axes_in_layout, image_shape, split_image
from backproof.ops.traits import Trait
from backproof.tensors.arrays import Shape


class Pool(Op, frozen=True, kw_only=True):
    """The maximum or the mean of each window, in each channel.

        max:      y[i] = max over k of padded[i * stride + k]
        average:  y[i] = (sum over k of padded[i * stride + k]) / count

    Padding is never the maximum, and adds nothing to the sum. `count` is the number of the window's
    positions that lie in the input, and with `count_include_pad` in the padding too. `same` pads as
    in `conv`. An axis has `floor((n + before + after - kernel_size) / stride) + 1` outputs.

    `ceil_mode` rounds that up, unless the added window would start past the input's end. What hangs
    over the padding's end is never counted.

    Where several positions hold the maximum, `first` gives the gradient to the first in row-major
    order, as the pooling kernels of PyTorch, TensorFlow and JAX do. `shared` divides it equally, as
    a reduction such as `amax` or Keras's `GlobalMaxPooling2D` does.
    """

    mode: Annotated[Literal["max", "average"], doc("What is taken of a window.")] = "max"
    kernel_size: Annotated[
        Sizes,
        doc(
            "The window. If left out, pooling is global: each axis gets size 1.", TAPS, max_length=3
        ),
    ] = ()
    strides: Annotated[Sizes, doc("As `kernel_size` if left out.", STEPS)] = ()
    padding: Annotated[
        Literal["valid", "same"] | Pads,
        doc("None; as above; or `[before, after]` for each axis, each less than the window."),
    ] = "valid"
    ceil_mode: Annotated[bool, doc("Whether a last window may hang over the end.")] = False
    count_include_pad: Annotated[bool, doc("Whether an average counts the padding.")] = False
    ties: Annotated[Literal["first", "shared"], doc("Which maxima get the gradient.")] = "first"
    channels_first: ChannelsFirst = False

    inputs: ClassVar = {"x": Tensor(IMAGE, exact=True)}
    outputs: ClassVar = {"y": Tensor(IMAGE)}

    def __post_init__(self) -> None:
        rank = len(self.kernel_size)
        if not rank and (self.strides or self.padding != "valid" or self.ceil_mode):
            raise ValueError("strides, padding and ceil_mode need a kernel_size")
        force_setattr(self, "strides", self.strides or self.kernel_size)
        pads = ((0, 0),) * rank if isinstance(self.padding, str) else self.padding
        if len(self.strides) != rank or len(pads) != rank:
            raise ValueError(f"strides and explicit padding need {rank} entries, like kernel_size")
        if any(max(pad) >= k for pad, k in zip(pads, self.kernel_size, strict=True)):
            raise ValueError("padding must be less than kernel_size, or a window holds no input")
        if self.ceil_mode and self.padding == "same":
            raise ValueError("ceil_mode needs valid or explicit padding")
        if self.count_include_pad and self.mode != "average":
            raise ValueError("count_include_pad needs mode=average")
        if self.ties != "first" and self.mode != "max":
            raise ValueError("ties needs mode=max")

    def axes(self, name: str) -> tuple[str, ...]:
        return axes_in_layout(super().axes(name), self.channels_first)

    def trait(self, name: str, default: Any) -> Trait | None:
        if name == "kernel_size":
            rank = len(self.kernel_size)
            return Trait(f"{rank}-D" if rank else "global pooling", rank == 2)
        if name == "strides":
            overlap = any(s < k for s, k in zip(self.strides, self.kernel_size, strict=True))
            return Trait("overlapping windows" if overlap else "separate windows", not overlap)
        explicit = name == "padding" and not isinstance(self.padding, str)
        return Trait("explicit padding") if explicit else super().trait(name, default)

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        return {"...": source.axes(self.kernel_size or (1,) * source.rank(1, 3))}

    def pads(self, sizes: Shape) -> Pads:
        if self.padding == "same":
            return tuple(map(same_pads, sizes, self.kernel_size, self.strides))
        return ((0, 0),) * len(sizes) if self.padding == "valid" else self.padding

    def output_sizes(self, sizes: Shape) -> Shape:
        if not self.kernel_size:
            return (1,) * len(sizes)
        out = []
        for n, (before, after), k, stride in zip(
            sizes, self.pads(sizes), self.kernel_size, self.strides, strict=True
        ):
            steps, rest = divmod(n + before + after - k, stride)
            one_more = self.ceil_mode and rest > 0 and (steps + 1) * stride < before + n
            out.append(steps + 1 + one_more)
        return tuple(out)

    def overhangs(self, sizes: Shape) -> Shape:
        """How far the last window reaches past the padding on each axis."""
        parts = (sizes, self.pads(sizes), self.output_sizes(sizes), self.kernel_size, self.strides)
        return tuple(
            max((out - 1) * stride + k - n - sum(pad), 0)
            for n, pad, out, k, stride in zip(*parts, strict=True)
        )

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        ranks = (len(self.kernel_size) + 2,) if self.kernel_size else (3, 4, 5)
        x = shape_of(given, "x", *ranks)
        channels, sizes = split_image(x, self.channels_first)
        out = self.output_sizes(sizes)
        if min(out) < 1:
            raise ValueError(f"the window {list(self.kernel_size)} does not fit the padded input")
        y = image_shape(x[0], channels, out, self.channels_first)
        return Shapes({"x": x}, {"y": y})

    def workspace(self, shapes: Shapes) -> Shape:
        return (*shapes.outputs["y"], math.prod(self.kernel_size))
