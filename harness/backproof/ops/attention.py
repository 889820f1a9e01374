"""Ops that score every pair of positions."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from backproof.ops.declaration import Op, Shapes, SizeSource, Tensor, doc, shape_of
from backproof.tensors.arrays import Shape

PAIRS = ("batch", "heads", "queries", "keys")
SHARED = "any axis but the last may be 1"
Reach = Annotated[int, doc("A number of keys.", ge=0)]


class Attention(Op, frozen=True, kw_only=True):
    """Scaled dot-product attention, without projections.

    The last axis of `query` is cut into `heads` consecutive blocks, and the heads' outputs are
    joined in the same way. `key` and `value` have `kv_heads` blocks, and head `h` reads block
    `h // (heads / kv_heads)`. For each head, with `d = features / heads`:

        s = scale * query @ key.T                       scale = 1 / sqrt(d) unless it is set
        s = softcap * tanh(s / softcap)                 if `softcap` is set
        e = exp(s + bias) for a key that the query sees, and 0 for any other
        y = e / (sum(e) + exp(sinks[h])) @ value        sinks = -inf unless it is given

    Query `i` is at the position `t = i`. With `alignment = bottom_right` it is at
    `t = i + length - queries`, where a sample's `length` is `keys` unless `lengths` is given.
    It sees key `j` if all of these hold that apply:

        j < length
        j <= t                                          if `causal`
        t - window[0] <= j <= t + window[1]
        mask[i, j] = 1
        no boundary b has min(t, j) < b <= max(t, j)    for packed sequences

    A query that sees no key has `y = 0`, and adds nothing to any gradient.
    """

    heads: Annotated[int, doc("Divides the last axis of `query`.", gt=0)] = 1
    causal: Annotated[bool, doc("No query sees a key after its own position.")] = False
    kv_heads: Annotated[
        Annotated[int, doc("Divides `heads`.", (1, 1, 2, 2, 3, 4), gt=0)] | None,
        doc("Heads of `key` and `value`, each shared by a group. By default `heads`."),
    ] = None
    scale: Annotated[
        Annotated[float, doc("A factor.", (0.03, 0.125, 0.3, 1.0, 2.0), gt=0)] | None,
        doc("Replaces `1 / sqrt(d)`."),
    ] = None
    softcap: Annotated[
        Annotated[float, doc("A bound.", (0.5, 1.0, 2.0, 30.0, 50.0), gt=0)] | None,
        doc("Bounds the scores, before `bias`."),
    ] = None
    window: Annotated[
        tuple[Reach, Reach] | None,
        doc("Keys seen before and after the query's own. Mistral's 4,096 is `(4095, 0)`."),
    ] = None
    alignment: Annotated[
        Literal["top_left", "bottom_right"] | None,
        doc(
            "Whether the first query is at the first key, as in PyTorch and JAX, or the last at "
            "the last, as in FlashAttention. `causal` and `window` need it for unequal lengths."
        ),
    ] = None

    inputs: ClassVar = {
        "query": Tensor(("batch", "queries", "features")),
        "key": Tensor(("batch", "keys", "features"), note="narrower with `kv_heads`"),
        "value": Tensor(("batch", "keys", "values"), note="narrower with `kv_heads`"),
        "lengths": Tensor(("batch",), "index", optional=True, note="each from 1 to keys"),
        "bias": Tensor(PAIRS, optional=True, note=SHARED, maskable=True, broadcasts=True),
        "mask": Tensor(
            PAIRS,
            "index",
            optional=True,
            note=f"0 or 1, at inference too; {SHARED}",
            broadcasts=True,
        ),
        "boundaries": Tensor(
            ("batch", "boundaries"),
            "index",
            optional=True,
            note="where packed sequences start, in any order; each from 0 to keys",
        ),
        "sinks": Tensor(("heads",), optional=True, note="each head's score without a value"),
    }
    multiplies: ClassVar = True
    outputs: ClassVar = {"y": Tensor(("batch", "queries", "values"))}
    may_be_empty: ClassVar = ("batch", "queries")

    def __post_init__(self) -> None:
        if self.kv_heads and self.heads % self.kv_heads:
            raise ValueError("kv_heads must divide heads")

    @property
    def group(self) -> int:
        """How many heads of `query` share one of `key` and `value`."""
        return self.heads // (self.kv_heads or self.heads)

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        batch, queries, features = query = shape_of(given, "query", 3)
        _, keys, values = shape_of(given, "value", 3)
        if features % self.heads or values * self.group % self.heads:
            raise ValueError("heads must divide the last axis of each input")
        if (self.causal or self.window) and queries != keys and not self.alignment:
            kind = "causal" if self.causal else "windowed"
            raise ValueError(f"{kind} attention needs as many queries as keys, or an alignment")
        pairs = (batch, self.heads, queries, keys)
        count = shape_of(given, "boundaries", 2)[1] if "boundaries" in given else 1
        inputs = {
            "query": query,
            "key": (batch, keys, features // self.group),
            "value": (batch, keys, values),
            "lengths": (batch,),
            "bias": _shared(given, "bias", pairs),
            "mask": _shared(given, "mask", pairs),
            "boundaries": (batch, count),
            "sinks": (self.heads,),
        }
        return Shapes(inputs, {"y": (batch, queries, values * self.group)})

    def axes(self, name: str) -> tuple[str, ...]:
        *leading, last = super().axes(name)
        return *leading, f"kv_{last}" if self.group > 1 and name in ("key", "value") else last

    def workspace(self, shapes: Shapes) -> Shape:
        batch, queries, features = shapes.inputs["query"]
        keys, values = shapes.inputs["key"][1], shapes.outputs["y"][2]
        # A plain kernel also repeats the keys and values for each head of a group.
        repeated = (features + values) // self.heads if self.group > 1 else 0
        return self.heads, batch, max(queries, repeated), keys

    def index_ranges(self, shapes: Shapes) -> dict[str, tuple[int, int]]:
        keys = shapes.inputs["key"][1]
        return {"lengths": (1, keys), "mask": (0, 1), "boundaries": (0, keys)}

    def draw_sizes(self, source: SizeSource) -> dict[str, Shape]:
        sizes: dict[str, Shape] = {"heads": (self.heads,)}
        for axis in ("features", "values"):
            size = self.heads * source.size(f"head_{axis}")
            sizes |= {axis: (size,), f"kv_{axis}": (size // self.group,)}
        return sizes


def _shared(given: Mapping[str, Shape], name: str, pairs: Shape) -> Shape:
    """The shape of a tensor with one number for each pair, which may be broadcast."""
    shape = shape_of(given, name, len(pairs)) if name in given else pairs
    return *(1 if has == 1 else size for has, size in zip(shape[:-1], pairs, strict=False)), pairs[
        -1
    ]


class Biaffine(Op, frozen=True, kw_only=True):
    """The pair scorer of Dozat and Manning's parser (2017). A bias appends a 1 to its input.

    y[b, u, t, s] = x[b, t] @ kernel[u] @ other[b, s]
    """

    units: Annotated[int, doc("Scores for each pair.", gt=0)] = 1
    x_bias: Annotated[bool, doc("Append a 1 to `x`.")] = True
    other_bias: Annotated[bool, doc("Append a 1 to `other`.")] = True

    inputs: ClassVar = {
        "x": Tensor(("batch", "t", "features")),
        "other": Tensor(("batch", "s", "others")),
    }
    weights: ClassVar = {"kernel": Tensor(("units", "features + x_bias", "others + other_bias"))}
    multiplies: ClassVar = True
    outputs: ClassVar = {"y": Tensor(("batch", "units", "t", "s"))}
    may_be_empty: ClassVar = ("batch", "t", "s")

    def shapes(self, given: Mapping[str, Shape]) -> Shapes:
        x, other = shape_of(given, "x", 3), shape_of(given, "other", 3)
        return Shapes(
            {"x": x, "other": (x[0], *other[1:])},
            {"y": (x[0], self.units, x[1], other[1])},
            {"kernel": (self.units, x[2] + self.x_bias, other[2] + self.other_bias)},
        )

    def workspace(self, shapes: Shapes) -> Shape:
        return self.units, *shapes.inputs["x"][:2], shapes.inputs["other"][2]
