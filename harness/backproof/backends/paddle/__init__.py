"""PaddlePaddle on the CPU: dynamic graphs, static programs and multi-tensor momentum."""

from backproof.backends.paddle.backend import MergedBackend, PaddleBackend, StaticBackend

__all__ = ["MergedBackend", "PaddleBackend", "StaticBackend"]
