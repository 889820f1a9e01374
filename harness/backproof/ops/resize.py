"""Nearest and linear interpolation, over one, two or three spatial axes."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from backproof.ops.convolution import Sizes
from backproof.ops.declaration import Op, Shapes, SizeSource, Tensor, doc, shape_of
from backproof.ops.images import IMAGE, ChannelsFirst, axes_in_layout, image_shape, split_image
from backproof.ops.traits import Trait
from backproof.tensors.arrays import Shape


class Resize(Op, frozen=True, kw_only=True):
    """Takes each spatial axis in turn from `n` positions to `m`, without antialiasing.

        half_pixel:     p = (i + 0.5) * n / m - 0.5
        align_corners:  p = i * (n - 1) / (m - 1), or 0 if m is 1
        asymmetric:     p = i * n / m

        nearest:  y[i] = x[floor(p + 0.5)], but x[floor(p)] with asymmetric
        linear:   y[i] = (1 - f) * x[floor(p)] + f * x[floor(p) + 1], with f = p - floor(p)

    A position outside the input is read at the nearest edge. On two axes `linear` is bilinear.

    Keras, JAX and PyTorch's `nearest-exact` and `align_corners=False` use `half_pixel`. PyTorch's
    `nearest` is `asymmetric`.
    """

    size: Annotated[Sizes, doc("The output's `m` on each axis.", min_length=1, max_length=3)]
    mode: Annotated[Literal["nearest", "linear"], doc("How the input is read.")] = "nearest"
    coordinates: Annotated[
        Literal["half_pixel", "align_corners", "asymmetric"],
        doc("Where in the input an output lies."),
    ] = "half_pixel"
    channels_first: ChannelsFirst = False

    inputs: ClassVar = {"x": Tensor(IMAGE)}
    outputs: ClassVar = {"y": Tensor(IMAGE)}

    def axes(self, name: str) -> tuple[str, ...]:
        return axes_in_layout(super().axes(name), self.channels_first)

    def trait(self, name: str, default: Any) -> Trait | None:
        rank = len(self.size)
        return Trait(f"{rank}-D", rank == 2) if name == "size" else super().trait(name, default)

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        return {"...": source.axes((1,) * len(self.size))}

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x = shape_of(given, "x", len(self.size) + 2)
        channels, _ = split_image(x, self.channels_first)
        y = image_shape(x[0], channels, self.size, self.channels_first)
        return Shapes({"x": x}, {"y": y})

    def workspace(self, shapes: Shapes) -> Shape:
        """One axis may grow before another shrinks."""
        return tuple(map(max, shapes.inputs["x"], shapes.outputs["y"]))
