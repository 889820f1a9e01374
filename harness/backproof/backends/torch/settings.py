"""Change PyTorch's process-wide settings for the length of a block."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def one_thread() -> Iterator[None]:
    """Cases are too small to gain from threads, which would compete with other workers."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def fp32_precision(precision: str | None) -> Iterator[None]:
    """cuDNN rounds float32 operands to TF32 unless told not to, and that is not float32.

    The three kinds of kernel follow `cudnn.fp32_precision` until they are set themselves, and
    cuDNN's cannot be made to follow it again. So only those that do not follow it are set.
    """
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    with ExitStack() as undo:
        for level in (cudnn, cuda.matmul, cudnn.conv, cudnn.rnn):
            if precision and level.fp32_precision != precision:
                undo.callback(_restore, level, level.fp32_precision)
                level.fp32_precision = precision
        yield


def _restore(level: Any, precision: str) -> None:
    """An inherited value reads like one that was set, and must not become one."""
    level.fp32_precision = "none"
    if level.fp32_precision != precision:
        level.fp32_precision = precision
