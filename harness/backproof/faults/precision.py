"""Shortcuts that trade accuracy for speed or range."""

from collections.abc import Callable

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.cells import LSTMCell
from backproof.backends.numpy.losses import softmax_cross_entropy
from backproof.faults.conditions import Kinds, activations
from backproof.faults.fault import Fault
from backproof.faults.injection import FaultyBackend, Mechanism, injecting
from backproof.ops import attention, convolution, dense, recurrent, vocabulary
from backproof.ops.declaration import Op
from backproof.tensors.arrays import Array
from backproof.tensors.dtypes import numpy_dtype

TF32_DIGITS = 11
CELL_LIMIT = 3
LOGIT_RANGE = 64

MULTIPLYING: Kinds[Op] = (
    *(recurrent.Recurrent, dense.Dense, convolution.Window),
    *(vocabulary.HSigmoid, attention.Attention, attention.Biaffine),
)


def _factors_rounded(rounded: Callable[[Array], Array]) -> Mechanism:
    """Rounds the factors of a float32 matrix product, and still sums in float32."""

    class RoundedFactors(Arithmetic):
        def matmul(self, a: Array, b: Array) -> Array:
            if self.dtype == "float32":
                a, b = self.load(rounded(a)), self.load(rounded(b))
            return super().matmul(a, b)

    return injecting(RoundedFactors, MULTIPLYING)


def _to_tf32(x: Array) -> Array:
    fraction, exponent = np.frexp(x)
    return np.asarray(np.ldexp(np.rint(fraction * 2**TF32_DIGITS), exponent - TF32_DIGITS))


class RationalTanh(Arithmetic):
    def tanh(self, z: Array) -> Array:
        z = np.clip(z, -3, 3)
        return self.round(z * (27 + z * z) / (27 + 9 * z * z))


class ClippedCell(LSTMCell):
    def cell_state(self, c: Array) -> Array:
        return super().cell_state(np.clip(c, -CELL_LIMIT, CELL_LIMIT))


def _capped_cross_entropy(y: Array, label: Array, fp: Arithmetic) -> tuple[Array, Array]:
    return softmax_cross_entropy(np.maximum(y, y.max(-1, keepdims=True) - LOGIT_RANGE), label, fp)


class CappedCrossEntropy(FaultyBackend):
    losses = {**FaultyBackend.losses, "softmax_cross_entropy": _capped_cross_entropy}


FAULTS = (
    Fault(
        id="matmul-in-tf32",
        explanation="Float32 matrix products round their factors to TF32's 11 significant bits.",
        hint="Turn TF32 off for the check: in PyTorch, allow_tf32 for both matmul and cuDNN. "
        "Or declare matmul_precision = 'tf32'.",
        source="The TF32 mode of NVIDIA's tensor cores",
        **_factors_rounded(_to_tf32),
        dtypes=("float32",),
    ),
    Fault(
        id="matmul-in-bfloat16",
        explanation="Float32 matrix products round their factors to bfloat16.",
        hint="Turn off autocasting, and ask for the highest matrix-product precision. "
        "Or declare matmul_precision = 'bfloat16'.",
        source="Automatic mixed precision, and the default precision of TPUs",
        **_factors_rounded(lambda x: x.astype(numpy_dtype("bfloat16"))),
        dtypes=("float32",),
    ),
    Fault(
        id="matmul-in-float16",
        explanation="Float32 matrix products round their factors to float16, in which small "
        "gradients vanish.",
        hint="Turn off autocasting and any half-precision mode, or check the backend in float16.",
        source="Automatic mixed precision",
        **_factors_rounded(lambda x: x.astype(np.float16)),
        dtypes=("float32",),
    ),
    Fault(
        id="tanh-approximated",
        explanation="tanh is the approximation z (27 + z^2) / (27 + 9 z^2), which is off by up to "
        "0.024.",
        hint="Use the mathematics library's tanh, or an approximation that is good to a few ulps.",
        source="A common fast tanh",
        **injecting(RationalTanh, Op, lambda op: "tanh" in activations(op).values()),
    ),
    Fault(
        id="lstm-cell-state-clipped",
        explanation="The LSTM's cell state is limited to between -3 and 3.",
        hint="Turn the kernel's cell clipping off. The cell state has no bound.",
        source="The default cell_clip of TensorFlow's BlockLSTM op",
        **injecting(ClippedCell, recurrent.LSTM),
    ),
    Fault(
        id="softmax-cross-entropy-capped",
        explanation="Logits more than 64 below their row's largest are raised to that limit, so "
        "the loss of a confident mistake is too small.",
        hint="Compute the log-softmax as shifted - log(sum(exp(shifted))), which needs no limit.",
        source="paddlepaddle 3.3.1, reproduced",
        applies=lambda case: case.loss == "softmax_cross_entropy",
        backend=CappedCrossEntropy,
    ),
)
