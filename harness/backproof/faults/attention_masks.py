"""Bugs in which keys a query of attention sees."""

import numpy as np

from backproof.backends.numpy.attention import Attention
from backproof.faults.conditions import uses
from backproof.faults.fault import Fault
from backproof.faults.injection import injecting, misreading, overriding
from backproof.ops import attention
from backproof.tensors.arrays import Array, Tensors


class GroupsInterleaved(Attention):
    def owners(self) -> Array:
        return np.arange(self.op.heads) % (self.op.heads // self.op.group)

    def share(self, x: Array) -> Array:
        return self.split(x, self.op.group)[:, self.owners()]

    def share_back(self, dx: Array) -> Array:
        return super().share_back(dx[:, np.argsort(self.owners(), kind="stable")])


class BoundariesIgnored(Attention):
    def visible(self, inputs: Tensors) -> Array:
        return super().visible({k: v for k, v in inputs.items() if k != "boundaries"})


class MaskedRowsAverage(Attention):
    def softmax(self, s: Array) -> Array:
        return super().softmax(np.maximum(s, np.finfo(s.dtype).min))


FAULTS = (
    Fault(
        id="attention-groups-interleaved",
        explanation="Query head h reads the keys and values of head h % kv_heads.",
        hint="Consecutive heads form a group: read head h // (heads / kv_heads). That is "
        "repeat_interleave, not repeat or tile.",
        **injecting(GroupsInterleaved, attention.Attention, lambda op: 1 < op.group < op.heads),
    ),
    Fault(
        id="attention-aligned-top-left",
        explanation="The first query is put at the first key, where the last belongs at the last.",
        hint="With bottom_right, query i is at the position i + length - queries.",
        source="The convention of is_causal in PyTorch and JAX",
        **misreading(
            attention.Attention,
            lambda op: op.alignment == "bottom_right",
            {"alignment": "top_left"},
        ),
    ),
    Fault(
        id="attention-window-one-short",
        explanation="The earliest key of each window is hidden.",
        hint="window[0] counts the keys before the query's own, so t - window[0] is seen.",
        source="The convention of Mistral's sliding_window, which counts the query's own key",
        **misreading(
            attention.Attention,
            lambda op: op.window and op.window[0],
            lambda op: {"window": op.window and (op.window[0] - 1, op.window[1])},
        ),
    ),
    Fault(
        id="attention-packed-sequences-mix",
        explanation="Queries also see the other sequences that are packed into their sample.",
        hint="Hide each key that a boundary separates from the query.",
        **injecting(BoundariesIgnored, attention.Attention, given=["boundaries"]),
    ),
    Fault(
        id="attention-masked-row-averages",
        explanation="A query that sees no key gets the mean of all values, hidden ones too.",
        hint="A finite mask value cancels in such a row. Set its weights, or its output, to zero.",
        source="The convention of dot_product_attention in JAX and Flax",
        applies=lambda case: (
            uses(attention.Attention, given=["mask"])(case)
            or uses(attention.Attention, lambda op: op.alignment)(case)
        ),
        backend=overriding(MaskedRowsAverage),
    ),
)
