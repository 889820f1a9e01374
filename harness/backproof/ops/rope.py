"""Rotary position embeddings."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from backproof.ops.declaration import SEQUENCE, Op, Shapes, SizeSource, Tensor, doc, shape_of
from backproof.tensors.arrays import Shape

LAST_POSITION = 2**17 - 1


class Rope(Op, frozen=True, kw_only=True):
    """Rotary position embedding (Su et al., 2021), for queries or keys before `attention`.

    The last axis is cut into `heads` consecutive blocks. The first `r = rotary_dim` features of
    each form `r / 2` pairs, and the rest pass unchanged. Pair `i` is `(a, b) = (x[i], x[i + r/2])`
    or, if `interleaved`, `(x[2i], x[2i + 1])`. At the time step `t`:

        angle = (offset + positions[t]) * base^(-2i / r)        positions[t] = t unless it is given
        (a, b) -> (a * cos(angle) - b * sin(angle), a * sin(angle) + b * cos(angle))

    A 16-bit kernel must compute the angles in float32.
    """

    heads: Annotated[int, doc("Divides the last axis.", gt=0)] = 1
    interleaved: Annotated[
        bool, doc("Pair neighbours, as GPT-J does, and not halves, as GPT-NeoX does.")
    ] = False
    rotary_dim: Annotated[
        Annotated[int, doc("An even number.", gt=0, multiple_of=2)] | None,
        doc("How many features of each head are rotated. By default all."),
    ] = None
    base: Annotated[
        float, doc("Sets the frequencies. Also called theta.", (100.0, 5e5, 1e6), gt=1)
    ] = 10000.0
    offset: Annotated[int, doc("Is added to every position.", ge=0, le=2**24)] = 0

    inputs: ClassVar = {
        "x": Tensor(SEQUENCE),
        "positions": Tensor(
            ("batch", "time"), "index", optional=True, note=f"each from 0 to {LAST_POSITION:,}"
        ),
    }
    outputs: ClassVar = {"y": Tensor(SEQUENCE)}
    may_be_empty: ClassVar = ("batch", "time")

    def rotated(self, features: int) -> int:
        """`r`, for an `x` with so many features."""
        return self.rotary_dim or features // self.heads

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        batch, time, features = x = shape_of(given, "x", 3)
        if features % self.heads:
            raise ValueError("heads must divide the last axis of x")
        if (r := self.rotated(features)) > features // self.heads:
            raise ValueError(f"rotary_dim is {r}, but a head has {features // self.heads} features")
        if r % 2:
            raise ValueError(f"a head's {r} features do not form pairs. Set an even rotary_dim")
        return Shapes({"x": x, "positions": (batch, time)}, {"y": x})

    def index_ranges(self, shapes: Shapes) -> dict[str, tuple[int, int]]:
        return {"positions": (0, LAST_POSITION)}

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        return {"features": (self.heads * source.size("head_features"),)}
