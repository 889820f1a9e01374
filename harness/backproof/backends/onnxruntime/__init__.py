"""ONNX Runtime's CPU kernels, forward only."""

from backproof.backends.onnxruntime.backend import OnnxRuntimeBackend

__all__ = ["OnnxRuntimeBackend"]
