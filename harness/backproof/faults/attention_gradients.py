"""Bugs in attention's backward pass."""

import math

import numpy as np

from backproof.backends.numpy.attention import Attention
from backproof.faults.fault import Fault
from backproof.faults.injection import injecting
from backproof.ops import attention
from backproof.tensors.arrays import Array, Tensors

TILE = 128
SPARSE_ATTENTION = "https://github.com/XunhaoLai/native-sparse-attention-triton/issues/27"


class GroupOverwrites(Attention):
    def share_back(self, dx: Array) -> Array:
        return self.join(dx[:, self.op.group - 1 :: self.op.group])


class GroupIndexMisdivided(Attention):
    """Adds head h to the head h // kv_heads of the keys, if there is one."""

    def share_back(self, dx: Array) -> Array:
        shared = np.arange(self.op.heads // self.op.group)
        owns = np.arange(self.op.heads) // len(shared) == shared[:, None]
        return self.join(np.einsum("gh,bhkd->bgkd", owns.astype(dx.dtype), dx))


class ValuesCut(Attention):
    def backward(self, upstream: Tensors) -> Tensors:
        right = super().backward(upstream)
        dy, width = self.split(upstream["y"]), self.q.shape[-1]
        dp = dy[..., :width] @ self.v[..., :width].mT
        ds = self.p * (dp - (dy * self.y).sum(-1, keepdims=True))
        return right | {"query": self.join(ds * self.slope * self.scale @ self.k)}


class ValueColumnsLost(Attention):
    """Each half of a head is stored in whole blocks, whose size divides half a key."""

    def backward(self, upstream: Tensors) -> Tensors:
        right, width = super().backward(upstream), self.v.shape[-1]
        if self.k.shape[-1] < TILE:
            return right
        half, block = max(width // 2, 1), math.gcd(32, self.k.shape[-1] // 2)
        stored = np.arange(right["value"].shape[-1]) % width % half < half // block * block
        return right | {"value": right["value"] * stored}


class PaddingOverflows(Attention):
    """A padding key of zeros gets the weight exp(0 - logsumexp), and infinity times 0 is NaN."""

    def backward(self, upstream: Tensors) -> Tensors:
        right = super().backward(upstream)
        s = np.where(self.visible(self.inputs), self.scores(self.inputs), -np.inf)
        weight = np.exp(-np.logaddexp.reduce(s, -1, keepdims=True))
        ds = self.fp.round(-weight * (self.split(upstream["y"]) * self.y).sum(-1, keepdims=True))
        queries, keys = s.shape[-2:]
        unmasked = (np.arange(queries)[:, None] >= keys) & (keys % TILE > 0)
        return right | {
            "query": self.join(self.split(right["query"]) + np.where(unmasked, ds, 0) * 0)
        }


class CapSlopeMissing(Attention):
    def backward(self, upstream: Tensors) -> Tensors:
        self.slope = 1.0
        return super().backward(upstream)


class SinkNotInDenominator(Attention):
    def backward(self, upstream: Tensors) -> Tensors:
        right, total = super().backward(upstream), self.p.sum(-1, keepdims=True)
        wrong = super().backward(
            {"y": self.join(self.split(upstream["y"]) / np.where(total, total, 1))}
        )
        return wrong | {"sinks": right["sinks"]} if "sinks" in right else right


class SinkTermsRounded(Attention):
    def backward(self, upstream: Tensors) -> Tensors:
        if "sinks" not in self.inputs:
            return super().backward(upstream)
        terms = self.fp.round(self.fp.round(self.p_sink * self.y) * self.split(upstream["y"]))
        return super().backward(upstream) | {"sinks": -terms.sum((0, 2, 3))}


def grouped(op: attention.Attention) -> bool:
    return op.group > 1


FAULTS = (
    Fault(
        id="attention-group-gradient-overwritten",
        explanation="A shared head of keys and values gets the gradient of one query head only.",
        hint="Sum dk and dv over all the heads of a group.",
        **injecting(GroupOverwrites, attention.Attention, grouped, backward=True),
    ),
    Fault(
        id="attention-group-index-misdivided",
        explanation="For dk and dv, a query head's number is divided by the wrong count, so its "
        "gradient goes to another head or is lost.",
        hint="Map heads to groups as the forward pass does. The number of groups and their size "
        "can be swapped only when they are equal.",
        source=SPARSE_ATTENTION,
        **injecting(GroupIndexMisdivided, attention.Attention, grouped, backward=True),
    ),
    Fault(
        id="attention-values-cut-to-query-width",
        explanation="For dq, the values and dy are read only as far as a query head is wide.",
        hint="Bound the loads of v and dy by the width of a head of values.",
        source=SPARSE_ATTENTION,
        **injecting(ValuesCut, attention.Attention, backward=True),
    ),
    Fault(
        id="attention-padding-keys-overflow",
        explanation="With more queries than keys, the causal mask lets the padding past the last "
        "key into the backward pass. Under low scores its weight overflows, and dq is NaN.",
        hint="Mask the keys past the end as well as those past the diagonal.",
        source="https://github.com/Dao-AILab/flash-attention/issues/443",
        **injecting(
            PaddingOverflows,
            attention.Attention,
            lambda op: op.causal and op.alignment == "top_left",
            backward=True,
        ),
    ),
    Fault(
        id="attention-softcap-slope-missing",
        explanation="The backward pass treats the soft cap as the identity.",
        hint="Multiply the scores' gradient by 1 - tanh(s / softcap)^2.",
        **injecting(CapSlopeMissing, attention.Attention, lambda op: op.softcap, backward=True),
    ),
    Fault(
        id="attention-sink-missing-in-backward",
        explanation="The backward pass computes the weights again without the sink's share.",
        hint="Include exp(sink) in the log-sum-exp that the backward pass reads.",
        source="https://github.com/NVIDIA/cudnn-frontend/pull/421",
        **injecting(SinkNotInDenominator, attention.Attention, given=["sinks"], backward=True),
    ),
    Fault(
        id="attention-sink-terms-rounded",
        explanation="The terms of a sink's gradient are rounded to bfloat16 before their sum, "
        "which nearly cancels.",
        hint="Multiply y, dy and the sink's weight in float32, and round only the sum.",
        source="https://github.com/jax-ml/jax/issues/40128",
        **injecting(SinkTermsRounded, attention.Attention, given=["sinks"], backward=True),
        dtypes=("bfloat16",),
    ),
)
LARGE_FAULTS = (
    Fault(
        id="attention-value-gradient-columns-lost",
        explanation="dv is stored in blocks of columns that were sized for dk, and that do not "
        "divide a head of values.",
        hint="Derive the block of dv from the width of the values.",
        source="https://github.com/Dao-AILab/flash-attention/issues/2552",
        **injecting(ValueColumnsLost, attention.Attention, backward=True),
    ),
)
