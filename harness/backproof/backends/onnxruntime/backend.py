"""The ONNX Runtime backend's table."""

import onnxruntime

from backproof.backends.graph import OpBackend
from backproof.backends.onnxruntime import dense, recurrent


class OnnxRuntimeBackend(OpBackend):
    version = f"ONNX Runtime {onnxruntime.__version__}"
    scope = "forward"
    dtypes = ("float32", "float16")

    ops = {
        "rnn": recurrent.RNN,
        "lstm": recurrent.LSTM,
        "gru": recurrent.GRU,
        "dense": dense.Dense,
    }
