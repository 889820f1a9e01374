"""PaddlePaddle on the CPU: dynamic graphs, static programs, multi-tensor momentum, placements."""

from backproof.backends.paddle.backend import MergedBackend, PaddleBackend, StaticBackend
from backproof.backends.paddle.placement import PlacementBackend

__all__ = ["MergedBackend", "PaddleBackend", "PlacementBackend", "StaticBackend"]
