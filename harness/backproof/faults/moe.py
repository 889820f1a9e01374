"""Bugs in the mixture of experts."""

import math

import numpy as np

from backproof.backends.numpy.moe import KERNELS, Expert, MoE
from backproof.faults.fault import Fault
from backproof.faults.injection import fixing, injecting, misreading
from backproof.ops import moe
from backproof.tensors.arrays import Array, Tensors


class OneProduct(Expert):
    def input_gradient(self, da: Array, du: Array) -> Array:
        return super().input_gradient(np.zeros_like(da), du)


class GateTermLost(MoE):
    expert = OneProduct


class RouterDetached(MoE):
    def input_gradient(self, dcopies: Array, dlogits: Array) -> Array:
        return super().input_gradient(dcopies, np.zeros_like(dlogits))


class TotalDetached(MoE):
    def through_gates(self, dgates: Array) -> Array:
        # Adding back the mean that the quotient rule subtracts leaves dgates / total.
        mean = (dgates * self.gates).sum(-1, keepdims=True)
        dp = super().through_gates(dgates)
        np.add.at(dp, (np.arange(len(dp))[:, None], self.chosen), mean / self.total)
        return dp


class BalanceDetached(MoE):
    def through_balance(self, dloss: Array) -> Array:
        return super().through_balance(np.zeros_like(dloss))


class IdleExpertSkipped(MoE):
    stale: Tensors | None = None

    def backward(self, upstream: Tensors) -> Tensors:
        gradients = super().backward(upstream)
        idle = ~np.isin(range(self.op.experts), self.chosen)
        if self.stale:
            for name in KERNELS:
                gradients[name][idle] = self.stale[name][idle]
        self.stale = gradients
        return gradients


class OverCapacityDropped(MoE):
    def assigned(self, e: int) -> tuple[Array, ...]:
        capacity = math.ceil(1.25 * self.chosen.size / self.op.experts)
        return tuple(indices[:capacity] for indices in super().assigned(e))


FAULTS = (
    Fault(
        id="moe-input-gradient-loses-a-product",
        explanation="The input's gradient has only one of the two products of each SwiGLU expert.",
        hint="Add both: dx = da @ gate_kernel.T + du @ up_kernel.T. If they share an accumulator, "
        "give each its own.",
        source="https://github.com/linkedin/Liger-Kernel/pull/1413",
        **injecting(GateTermLost, moe.MoE, backward=True),
    ),
    Fault(
        id="moe-router-input-detached",
        explanation="The input's gradient comes through the experts, but not through the router.",
        hint="Add dlogits @ router.T to dx.",
        **injecting(RouterDetached, moe.MoE, backward=True),
    ),
    Fault(
        id="moe-gates-not-renormalized",
        explanation="The chosen experts' gates are their plain probabilities.",
        hint="With renormalize, divide a token's gates by their sum.",
        source="The convention of the Switch Transformer and OLMoE",
        **fixing(moe.MoE, "renormalize", False),
    ),
    Fault(
        id="moe-gate-sum-detached",
        explanation="The backward pass takes the sum that renormalises the gates for a constant.",
        hint="Use the quotient rule: dp = (dgates - sum(dgates * gates)) / sum(p).",
        **injecting(TotalDetached, moe.MoE, lambda op: op.renormalize, backward=True),
    ),
    Fault(
        id="moe-balance-loss-detached",
        explanation="The balance loss has the right value, but gives the router no gradient.",
        hint="Only the counts are constants. The mean of the probabilities has a gradient.",
        **injecting(BalanceDetached, moe.MoE, backward=True),
    ),
    Fault(
        id="moe-balance-loss-times-top-k",
        explanation="The experts' loads add up to top_k, so the balance loss is that many times "
        "too large.",
        hint="Divide each expert's count by tokens * top_k.",
        source="The convention of Hugging Face's Transformers",
        **misreading(
            moe.MoE,
            lambda op: op.balance_over == "assignments" and op.top_k > 1,
            {"balance_over": "tokens"},
        ),
    ),
    Fault(
        id="moe-idle-expert-keeps-old-gradient",
        explanation="An expert without tokens keeps the gradients of its last backward pass.",
        hint="Write zeros for an empty group instead of skipping it.",
        **injecting(IdleExpertSkipped, moe.MoE, backward=True),
    ),
    Fault(
        id="moe-tokens-over-capacity-dropped",
        explanation="An expert drops the tokens beyond 1.25 times an even share.",
        hint="Size each expert's buffer by its count, or turn off the capacity factor.",
        source="The Switch Transformer's capacity factor",
        **injecting(OverCapacityDropped, moe.MoE),
    ),
)
