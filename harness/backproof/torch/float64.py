"""Dispatch modes that keep a reference in float64, and that add a right kernel's errors to it."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from backproof.functions.noise import SATURATING, Errors
from backproof.system.errors import Refused
from backproof.tensors.arrays import Array

WIDER = {
    **dict.fromkeys([torch.float32, torch.float16, torch.bfloat16], torch.float64),
    torch.complex64: torch.complex128,
}
# Each name also stands for its in-place form and its backward pass.
EXACT = frozenset(
    """abs adaptive_max_pool2d adaptive_max_pool3d amax amin aminmax argmax argmin argsort
    as_strided as_strided_scatter bucketize cat ceil channel_shuffle clamp clamp_max clamp_min clone
    complex constant_pad_nd copy copysign cummax cummin diag_embed diagonal diagonal_scatter
    embedding empty_like eq fill flip floor fmax fmin full_like gather ge gt hardshrink hardtanh
    im2col index index_fill index_put index_put_impl index_select isinf isnan kthvalue le
    lift_fresh local_scalar_dense lt masked_fill masked_scatter masked_select max
    max_pool2d_with_indices max_pool3d_with_indices maximum median min minimum mode nan_to_num
    nanmedian ne neg new_empty new_empty_strided new_full new_ones new_zeros nonzero ones_like
    pixel_shuffle pixel_unshuffle relu repeat roll round scatter scatter_reduce searchsorted select
    select_scatter sgn sign slice slice_scatter sort stack threshold to_copy topk tril triu trunc
    unsafe_index unsafe_split unsafe_view where zero zeros_like""".split()  # noqa: SIM905
)
FUSED = frozenset(
    """addcdiv addcmul addmm baddbmm binary_cross_entropy binary_cross_entropy_with_logits celu elu
    fused_rms_norm gelu glu hardsigmoid hardswish huber_loss lerp linalg_vector_norm log_sigmoid
    log_sigmoid_forward log_softmax logaddexp logsumexp mish mse_loss native_batch_norm
    native_group_norm native_layer_norm nll_loss nll_loss2d nll_loss2d_forward nll_loss_forward
    safe_softmax silu smooth_l1_loss softmax softplus std std_mean var var_mean
    weight_norm_interface""".split()  # noqa: SIM905
)
"""These are taken apart, since a kernel that is written out rounds each of their steps."""
SUMS = ("sum", "mean", "dot")


class Float64(TorchDispatchMode):  # type: ignore[misc]
    """A cast to a narrower float is ignored, and a narrower tensor from elsewhere is widened."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first call imports `torch._dynamo`, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view and func is not torch.ops.aten.lift_fresh.default:
            return func(*args, **kwargs)
        if _writes_first(func) and any(t.dtype in WIDER for t in _tensors(args[0])):
            raise Refused(
                f"the reference writes into a narrower tensor that it did not make ({func}), so it "
                "cannot run in float64"
            )
        return self.call(func, _map(_widened, args), {k: _widened(v) for k, v in kwargs.items()})

    def call(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)


class Noisy(Float64):
    def __init__(self, errors: Errors, given: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self.errors = errors
        self.varying: WeakSet[Any] = WeakSet(t.untyped_storage() for t in given if _is_real(t))
        """The memory whose values depend on the inputs."""
        self.sums: WeakSet[Any] = WeakSet()
        self.logged: WeakSet[Any] = WeakSet()
        """That of the results of sums, and of those among them whose log was taken."""

    def call(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = _name(func)
        operands = [t for t in _tensors([args, list(kwargs.values())]) if _is_real(t)]
        varies = any(t.untyped_storage() in self.varying for t in operands)
        if varies and (decomposition := _decomposition(func)):
            with self:
                if (found := decomposition(*args, **kwargs)) is not NotImplemented:
                    return found
        if _stem(name) in EXACT or torch.Tag.inplace_view in func.tags:
            found = func(*args, **kwargs)
        else:
            found = self._arithmetic(func, args, kwargs, varies)
        # What only takes its shape from an input does not depend on it.
        if varies and not (name.startswith("new_") or name.endswith("_like")):
            self.varying.update(t.untyped_storage() for t in _tensors(found) if _is_real(t))
        return found

    def _arithmetic(self, func: Any, args: Any, kwargs: Any, varies: bool) -> Any:
        name, errors, terms = _name(func), self.errors, 1
        if name in SUMS and varies:
            terms = args[0].numel() // max(func(*args, **kwargs).numel(), 1)

        def noisy(t: Any) -> Any:
            if not (isinstance(t, torch.Tensor) and _is_real(t)):
                return t
            if not t.ndim and t.untyped_storage() not in self.varying:
                return t
            x = errors.from_log(_values(t)) if t.untyped_storage() in self.logged else _values(t)
            return _like(t, errors.operand(x, terms) if varies else errors.constant(x))

        handed = _map(noisy, args)
        z = _values(args[0]).copy() if varies and name in SATURATING else None
        if _writes_first(func):
            for target, values in zip(_tensors(args[0]), _tensors(handed[0]), strict=True):
                target.copy_(values)
            handed = (args[0], *handed[1:])
        found = func(*handed, **kwargs)
        for t in filter(_is_real, _tensors(found)) if varies else ():
            y = _values(t) if z is None else errors.saturated(name, z, _values(t))
            t.copy_(_like(t, errors.result(y, terms)))
            if name == "sum":
                self.sums.add(t.untyped_storage())
        if name == "log" and args[0].untyped_storage() in self.sums:
            self.logged.add(args[0].untyped_storage())
        return found


@cache
def _name(func: Any) -> str:
    return str(func.overloadpacket.__name__).strip("_")


def _stem(name: str) -> str:
    return name.partition("_backward")[0]


@cache
def _writes_first(func: Any) -> bool:
    return any(one.alias_info and one.alias_info.is_write for one in func._schema.arguments[:1])


@cache
def _decomposition(func: Any) -> Any:
    name = _name(func)
    if func._schema.is_mutable or not (
        _stem(name) in FUSED or (_stem(name) != name and _stem(name) in SATURATING)
    ):
        return None
    from torch._decomp import decomposition_table

    return decomposition_table.get(func)


def _map(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_map(change, one) for one in value]
    return change(value)


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    for one in value if isinstance(value, list | tuple) else ():
        yield from _tensors(one)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype in WIDER:
        return value.to(WIDER[value.dtype])
    return WIDER.get(value, value) if isinstance(value, torch.dtype) else value


def _is_real(t: torch.Tensor) -> bool:
    """A complex number counts as two real ones."""
    return t.dtype in (torch.float64, torch.complex128) and t.layout == torch.strided


def _values(t: torch.Tensor) -> Array:
    x: Array = t.numpy(force=True)
    return np.stack([x.real, x.imag], -1) if t.is_complex() else x


def _like(t: torch.Tensor, values: Any) -> torch.Tensor:
    tensor = torch.from_numpy(np.asarray(values))
    return torch.complex(tensor[..., 0], tensor[..., 1]) if t.is_complex() else tensor
