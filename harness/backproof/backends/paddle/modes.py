"""Paddle's graph mode and default dtype are global, so each call sets and restores them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import paddle


@contextmanager
def mode(dtype: str, *, static: bool, old_ir: bool = False) -> Iterator[None]:
    before = paddle.get_default_dtype(), not paddle.in_dynamic_mode()
    _enter(dtype, static)
    try:
        with paddle.pir_utils.OldIrGuard() if old_ir else nullcontext():
            yield
    finally:
        _enter(*before)


def _enter(dtype: str, static: bool) -> None:
    paddle.set_default_dtype(dtype)
    if static:
        paddle.enable_static()
    else:
        paddle.disable_static()
