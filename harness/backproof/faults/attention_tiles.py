"""Bugs of a causal attention kernel at the edge of a tile, which touch one key or a few queries."""

import numpy as np

from backproof.backends.numpy.attention import Attention
from backproof.faults.fault import Fault
from backproof.faults.injection import injecting
from backproof.faults.sizes import TILE
from backproof.ops import attention
from backproof.tensors.arrays import Array, Tensors


class Remasked(Attention):
    def grid(self, inputs: Tensors) -> tuple[Array, Array]:
        """The numbers of the queries, as a column, and those of the keys."""
        return np.arange(inputs["query"].shape[1])[:, None], np.arange(inputs["key"].shape[1])


class LastKeyDropped(Remasked):
    def visible(self, inputs: Tensors) -> Array:
        i, j = self.grid(inputs)
        seen: Array = super().visible(inputs) & ~((i >= TILE) & (j == TILE - 1))
        return seen


class OwnKeyMissed(Remasked):
    def visible(self, inputs: Tensors) -> Array:
        i, j = self.grid(inputs)
        corner = (i == len(i) - 1) & (j == len(j) - 1) & (j >= TILE)
        seen: Array = super().visible(inputs) & ~corner
        return seen


class NextKeyLeaks(Remasked):
    def visible(self, inputs: Tensors) -> Array:
        i, j = self.grid(inputs)
        seen: Array = super().visible(inputs) | ((i == 2 * TILE - 1) & (j == 2 * TILE))
        return seen


class KeysMissLastQueries(Attention):
    def backward(self, upstream: Tensors) -> Tensors:
        right, queries = super().backward(upstream), self.q.shape[2]
        end = queries // TILE * TILE
        self.q = self.q * (np.arange(queries) < end)[:, None]
        right["key"][:, :end] = super().backward(upstream)["key"][:, :end]
        return right


class ValuesMissLastQuery(Attention):
    def backward(self, upstream: Tensors) -> Tensors:
        dy = self.split(upstream["y"])
        end = -1 if dy.shape[2] > TILE else None
        dvalue = self.share_back(self.fp.matmul(self.p[..., :end, :].mT, dy[..., :end, :]))
        return super().backward(upstream) | {"value": dvalue}


def _causal(op: attention.Attention) -> bool:
    return op.causal


FAULTS = (
    Fault(
        id="attention-last-key-of-tile-dropped",
        explanation="The queries of later tiles do not see the last key of the first tile.",
        hint="A tile wholly below the diagonal needs no mask. Check the bound of its loads.",
        **injecting(LastKeyDropped, attention.Attention, _causal),
    ),
    Fault(
        id="attention-last-query-misses-last-key",
        explanation="With more than one tile of keys, the last query does not see the last key.",
        hint="The last tile's mask must keep j < keys, and the causal mask j <= i.",
        **injecting(OwnKeyMissed, attention.Attention, _causal),
    ),
    Fault(
        id="attention-key-leaks-across-tiles",
        explanation="Query 255, the last of its tile, sees key 256, the first of the next.",
        hint="End a causal loop at the tile that holds the diagonal, or mask the one after it.",
        **injecting(NextKeyLeaks, attention.Attention, _causal),
    ),
    Fault(
        id="attention-key-gradient-misses-last-tile",
        explanation="The gradient of the keys in whole tiles leaves out the last queries, which "
        "fill no whole tile.",
        hint="In the loop for dk, round the number of tiles of queries up.",
        **injecting(KeysMissLastQueries, attention.Attention, _causal, backward=True),
    ),
    Fault(
        id="attention-value-gradient-misses-last-query",
        explanation="With more than one tile of queries, dv leaves out the last query.",
        hint="In the loop for dv, mask the last tile of queries with i < queries.",
        **injecting(ValuesMissLastQuery, attention.Attention, _causal, backward=True),
    ),
)
