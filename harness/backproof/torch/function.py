"""Check a PyTorch function against its reference."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from backproof.backends.torch.gradients import gradients
from backproof.backends.torch.tensors import to_array, to_view
from backproof.functions.checking import FunctionCheck
from backproof.functions.framework import Function, Named, Pending, named_outputs
from backproof.functions.noise import Errors, Noise
from backproof.functions.searching import check_or_search
from backproof.results.run import Report
from backproof.system.errors import BackproofError, Refused
from backproof.tensors.arrays import Array, Tensors
from backproof.torch.float64 import Float64, Noisy

SCRIPT = """\
import torch
from safetensors.torch import load_file


def run(kernel, path):
    saved, given, outputs = load_file(path), {{}}, {{}}

    def load(name, dtype=None):
        value = saved[f"0/{{name}}"].to({device!r}, dtype and getattr(torch, dtype), copy=True)
        if name in STRIDES:
            strides = STRIDES[name]
            memory = value.new_ones(3 * value.numel())
            places = torch.arange(len(memory)).as_strided(value.shape, strides)
            memory[places] = value
            value = memory.as_strided(value.shape, strides)
        given[name] = value.detach()
        return value

    inputs = {{c: {{k: load(f"{{c}}/input/{{k}}", d) for k, d in INPUTS.items()}} for c in CALLS}}
    for call in CALLS:
        for name in VARIABLES:
            inputs[call][name].requires_grad_()
        found = named(kernel(*inputs[call].values(), **KWARGS))
        outputs[call] = {{name: y for name, y in found.items() if y is not None}}
    actual = {{f"{{c}}/output/{{k}}": y.clone() for c in CALLS for k, y in outputs[c].items()}}
    for call in reversed(CALLS) if VARIABLES else ():
        seeded = {{f"{{call}}/upstream/{{k}}": y for k, y in outputs[call].items()}}
        seeded = {{k: y for k, y in seeded.items() if y.requires_grad and f"0/{{k}}" in saved}}
        leaves = [inputs[call][name] for name in VARIABLES]
        torch.autograd.backward([*seeded.values()], [load(name) for name in seeded])
        dx = [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]
        actual |= {{f"{{call}}/dx/{{name}}": one for name, one in zip(VARIABLES, dx)}}
    actual |= given if KEEPS_INPUTS else {{}}
    return saved, {{k: v.detach().to_dense().cpu().double() for k, v in actual.items()}}
"""


def check(
    kernel: Callable[..., Any],
    *,
    reference: Callable[..., Any],
    inputs: Mapping[str, Any],
    kwargs: Mapping[str, Any] | None = None,
    constants: Collection[str] = (),
    dtypes: Sequence[str] = "float32",
    device: Any = "cpu",
    skip: Collection[str] = (),
    seed: int = 0,
    name: str | None = None,
    save: str | Path | None = None,
    dump: str | Path | None = None,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    cases: int | None = None,
) -> Report:
    """Check a kernel's outputs and gradients against those of its reference in float64.

    `inputs` has a shape or a tensor for each argument, in order; those named in `constants` get no
    gradient. `dtypes` is a name, several, or "all". `skip` names the variants that the kernel does
    not claim: strided, broadcast, second-call, no-grad, edges, small or overwrite. `save` is a
    folder for the goldens, and `dump` one for the failures.

    A shape with names in it, such as ("rows", 64), is searched over: `cases` draws, by default 40,
    within any `sizes`, which has a number, a list or a range for a name.

    Raises `AssertionError` with the finding if the kernel is wrong, and `BackproofError` if a pass
    would mean nothing.
    """
    __tracebackhide__ = True
    with torch.inference_mode(False), torch.enable_grad():
        fixed = FunctionCheck(
            Torch(device),
            kernel,
            reference,
            inputs,
            kwargs=kwargs,
            constants=constants,
            dtypes=dtype_names(dtypes),
            skip=skip,
            seed=seed,
            name=name,
        )
        return check_or_search(fixed, sizes, cases, save, dump)


def dtype_names(dtypes: Any) -> Sequence[str]:
    if isinstance(dtypes, str):
        return dtypes
    listed = [dtypes] if isinstance(dtypes, torch.dtype) else dtypes
    return [str(dtype).removeprefix("torch.") for dtype in listed]


class Torch:
    version = f"PyTorch {torch.__version__}"
    mutable = True

    def __init__(self, device: Any) -> None:
        try:
            self.device = torch.zeros(1, device=device).device
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            raise BackproofError(f"{self.version} has no device {device!r}: {error}") from None
        self.script = SCRIPT.format(device=str(self.device))

    def reference(self, function: Function) -> "Reference":
        return Reference(function)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def to_native(self, array: Array) -> torch.Tensor:
        return to_view(array, self.device)

    def to_numpy(self, tensor: torch.Tensor) -> Array:
        return to_array(tensor.to_dense())

    def forward(self, kernel: Function, inputs: Tensors, variables: Sequence[str]) -> Pending:
        return _forward(kernel, {k: self.to_native(v) for k, v in inputs.items()}, variables)


class Reference:
    inexact = ""

    def __init__(self, function: Function) -> None:
        self.function, self.needs = function, set[str]()

    def outputs(self, inputs: Tensors, variables: Sequence[str]) -> tuple[Tensors, list[str]]:
        tensors = _tensors(inputs)
        with in_float64(Float64()):
            outputs = _forward(self.function, tensors, variables).outputs
        if variables and _has_parameters(outputs.values()):
            raise Refused(
                "the reference has parameters of its own, whose gradients would not be checked. "
                "Make them inputs, with torch.func.functional_call, or call requires_grad_(False)."
            )
        return _arrays(outputs), [k for k, y in outputs.items() if variables and y.requires_grad]

    def run(
        self, inputs: Tensors, variables: Sequence[str], upstream: Tensors, noise: Noise | None
    ) -> tuple[Tensors, Tensors]:
        tensors, seeds = _tensors(inputs), _tensors(upstream)
        given = [*tensors.values(), *seeds.values()]
        with in_float64(Noisy(Errors(noise, np, self.needs), given) if noise else Float64()):
            call = _forward(self.function, tensors, variables)
            found = call.backward(seeds)
        return _arrays(call.outputs), _arrays(found)


class _Interior(torch.autograd.Function):  # type: ignore[misc]
    """The same memory, but no leaf, as inside a network. So a function may work on it in place."""

    @staticmethod
    def forward(ctx: Any, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient


def _forward(function: Function, inputs: Named, variables: Sequence[str]) -> Pending:
    leaves = {name: inputs[name].detach().requires_grad_() for name in variables}
    handed = inputs | {name: _Interior.apply(leaf) for name, leaf in leaves.items()}
    outputs = named_outputs(function(*handed.values()), torch.is_tensor)

    def backward(upstream: Named) -> Named:
        seeded = [
            k
            for k, dy in upstream.items()
            if k in outputs and outputs[k].requires_grad and outputs[k].shape == dy.shape
        ]
        if not seeded:
            return {name: torch.zeros_like(leaf) for name, leaf in leaves.items()}
        ys, dys = [outputs[k] for k in seeded], [upstream[k] for k in seeded]
        return gradients(ys, leaves, dys)

    return Pending(inputs, outputs, backward)


def _has_parameters(outputs: Iterable[torch.Tensor]) -> bool:
    waiting, seen = [y.grad_fn for y in outputs], {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return any(isinstance(getattr(node, "variable", None), torch.nn.Parameter) for node in seen)


@contextmanager
def in_float64(mode: Float64) -> Iterator[None]:
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        # Fused attention would hide its primitives from the noise.
        with torch.autocast("cpu", enabled=False), sdpa_kernel(SDPBackend.MATH), mode:
            yield
    finally:
        torch.set_default_dtype(usual)


def _tensors(arrays: Tensors) -> Named:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _arrays(tensors: Named) -> Tensors:
    return {name: to_array(tensor.to_dense()) for name, tensor in tensors.items()}
