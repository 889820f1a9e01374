"""Bugs in the equations of the GRU cell."""

from backproof.backends.numpy.cells import ALL, GRUCell, Memo, State
from backproof.faults.fault import Fault
from backproof.faults.injection import fixing, injecting
from backproof.ops import recurrent
from backproof.tensors.arrays import Array, Tensors


def _bias_inside_reset(op: recurrent.GRU) -> bool:
    return op.reset_after and op.biases == 2


class DirtyScratch(GRUCell):
    scratch: Array | float = 0.0

    def recur(self, h: Array, gates: slice = ALL) -> Array:
        product = super().recur(h, gates)
        if gates == self.columns()[1]:
            self.scratch = product = self.fp.round(self.scratch + product)
        return product


class NoCandidateBias(GRUCell):
    def load(self, weights: Tensors) -> Tensors:
        bias = weights["recurrent_bias"].copy()
        bias[self.columns()[1]] = 0
        return weights | {"recurrent_bias": bias}

    def accumulate(self, name: str, term: Array, gates: slice = ALL) -> None:
        if (name, gates) != ("recurrent_bias", self.columns()[1]):
            super().accumulate(name, term, gates)


class MergedBiases(GRUCell):
    def load(self, weights: Tensors) -> Tensors:
        b, d = weights["bias"], weights["recurrent_bias"]
        return weights | {"bias": b + d, "recurrent_bias": 0 * d}

    def backward(self, memo: Memo, dstate: State) -> tuple[Array, State]:
        found = super().backward(memo, dstate)
        self.grads["recurrent_bias"] = self.grads["bias"].copy()
        return found


class OverwrittenState(GRUCell):
    def blend(self, u: Array, h_prev: Array, n: Array) -> Array:
        return super().blend(u, (1 - u) * n, n)

    def blend_back(self, u: Array, h_prev: Array, n: Array, dh: Array) -> tuple[Array, ...]:
        return -2 * dh * u * n, 0 * dh, dh * (1 - u * u)


class DroppedCarry(GRUCell):
    def blend(self, u: Array, h_prev: Array, n: Array) -> Array:
        return super().blend(u, h_prev * self.keep, n)

    def blend_back(self, u: Array, h_prev: Array, n: Array, dh: Array) -> tuple[Array, ...]:
        du, dkept, dn = super().blend_back(u, h_prev * self.keep, n, dh)
        return du, dkept * self.keep, dn


class InvertedBlend(GRUCell):
    def blend(self, u: Array, h_prev: Array, n: Array) -> Array:
        return super().blend(1 - u, h_prev, n)

    def blend_back(self, u: Array, h_prev: Array, n: Array, dh: Array) -> tuple[Array, ...]:
        du, dkept, dn = super().blend_back(1 - u, h_prev, n, dh)
        return -du, dkept, dn


FAULTS = (
    Fault(
        id="gru-scratch-not-cleared-without-bias",
        explanation="Without biases, the candidate's recurrent product is added to those of all "
        "earlier time steps.",
        hint="If copying the bias is what initialises the product's buffer, zero it when there is "
        "no bias.",
        source="https://github.com/microsoft/onnxruntime/pull/3893",
        **injecting(DirtyScratch, recurrent.GRU, lambda op: op.reset_after and not op.biases),
    ),
    Fault(
        id="gru-reset-after-flag-dropped",
        explanation="The reset gate multiplies h before the recurrent product, where the case asks "
        "for it after.",
        hint="Compute r * (h @ U_h + d_h). In ONNX, set linear_before_reset=1.",
        source="https://github.com/microsoft/onnxscript/issues/2852",
        **fixing(recurrent.GRU, "reset_after", False),
    ),
    Fault(
        id="gru-always-resets-after",
        explanation="The reset gate multiplies the recurrent product, where the case asks for it "
        "to multiply h first.",
        hint="Compute (r * h) @ U_h + d_h, or declare reset_after=False unsupported.",
        source="The convention of cuDNN, PyTorch and Paddle",
        **fixing(recurrent.GRU, "reset_after", True),
    ),
    Fault(
        id="gru-candidate-recurrent-bias-missing",
        explanation="The candidate's share of the recurrent bias is never used.",
        hint="Add the last third of recurrent_bias to h @ U_h, before the reset gate multiplies.",
        source="https://github.com/google/flax/issues/5594",
        **injecting(NoCandidateBias, recurrent.GRU, _bias_inside_reset),
    ),
    Fault(
        id="gru-biases-merged",
        explanation="The two biases are summed into one, which takes the candidate's recurrent "
        "bias out of the reset gate's reach.",
        hint="Keep d_h apart: n = f(x @ W_h + b_h + r * (h @ U_h + d_h)).",
        source="The single bias of Keras's other cells",
        **injecting(MergedBiases, recurrent.GRU, _bias_inside_reset),
    ),
    Fault(
        id="gru-previous-state-overwritten",
        explanation="The term z * h reads an h that already holds (1 - z) * n, so the previous "
        "state never enters the blend.",
        hint="Compute z * h + (1 - z) * n from the old h before assigning to it.",
        source="ml-explore/mlx@741eb284431f36736ec23d155f2b70ac73e4eb9d",
        **injecting(OverwrittenState, recurrent.GRU),
    ),
    Fault(
        id="gru-dropout-mask-hits-carry",
        explanation="Recurrent dropout also masks and rescales the h that the update gate keeps.",
        hint="Mask a copy of h for the products with U, and blend the unmasked h.",
        source="keras-team/keras@72ca0a0c05cae0ebfeb57aec79a1da5f8f84b17f",
        **injecting(DroppedCarry, recurrent.GRU, lambda op: op.recurrent_dropout),
    ),
    Fault(
        id="gru-update-gate-inverted",
        explanation="The update gate weighs the candidate, and its complement the previous state.",
        hint="Papers write it both ways. The cases keep the state by z: z * h + (1 - z) * n.",
        **injecting(InvertedBlend, recurrent.GRU),
    ),
)
