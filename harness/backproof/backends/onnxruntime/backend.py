"""The ONNX Runtime backend's table."""

import onnxruntime

from backproof.backends.onnxruntime import attention, convolution, dense, recurrent, weightless
from backproof.interface.op_backend import OpBackend
from backproof.model.features import ARRAY_FEATURES


class OnnxRuntimeBackend(OpBackend):
    version = f"ONNX Runtime {onnxruntime.__version__}"
    scope = "forward"
    dtypes = ("float32", "float16")
    supported_features = ARRAY_FEATURES

    ops = {
        "rnn": recurrent.Recurrent,
        "lstm": recurrent.Recurrent,
        "gru": recurrent.Recurrent,
        "dense": dense.Dense,
        "weightnorm_dense": dense.WeightNormDense,
        "embedding": dense.Embedding,
        "conv": convolution.Conv,
        "conv_transpose": convolution.ConvTranspose,
        "row_conv": convolution.RowConv,
        "attention": attention.Attention,
        "biaffine": attention.Biaffine,
        "dropout": weightless.Dropout,
        "add": weightless.Add,
        "concat": weightless.Concat,
        "reshape": weightless.Reshape,
    }
