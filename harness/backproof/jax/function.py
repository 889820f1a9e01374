"""Check a JAX function against its reference."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from backproof.functions.checking import FunctionCheck
from backproof.functions.framework import Function, Named, Pending, named_outputs
from backproof.functions.noise import Errors, Noise
from backproof.functions.searching import check_or_search
from backproof.jax.float64 import Interpreter, is_real
from backproof.results.run import Report
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Array, Tensors

SCRIPT = """\
import jax
import numpy as np
from safetensors.numpy import load_file


def run(kernel, path):
    saved, actual, pullbacks = load_file(path), {}, {}
    wide = any(v.dtype == np.float64 for name, v in saved.items() if name.startswith("0/"))
    jax.config.update("jax_enable_x64", wide)
    for call in CALLS:
        inputs = {k: jax.numpy.asarray(saved[f"0/{call}/input/{k}"], d) for k, d in INPUTS.items()}

        def forward(moved):
            found = named(kernel(*(inputs | moved).values(), **KWARGS))
            found = {name: y for name, y in found.items() if y is not None}
            return {k: y for k, y in found.items() if f"0/{call}/upstream/{k}" in saved}, found

        if VARIABLES:
            moved = {name: inputs[name] for name in VARIABLES}
            ys, pullback, outputs = jax.vjp(forward, moved, has_aux=True)
            dys = {k: saved[f"0/{call}/upstream/{k}"].astype(y.dtype) for k, y in ys.items()}
            pullbacks[call] = pullback, dys
        else:
            outputs = forward({})[1]
        actual |= {f"{call}/output/{name}": y for name, y in outputs.items()}
    for call, (pullback, dys) in reversed(pullbacks.items()):
        actual |= {f"{call}/dx/{name}": dx for name, dx in pullback(dys)[0].items()}
    return saved, {name: np.asarray(value, np.float64) for name, value in actual.items()}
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

    `inputs` has a shape or an array for each argument, in order; those named in `constants` get no
    gradient. `dtypes` is a name, several, or "all". `skip` names the variants that the kernel does
    not claim: second-call, no-grad, edges or small. `save` is a folder for the goldens, and `dump`
    one for the failures. The reference must be one that `jax.jit` can trace.

    A shape with names in it, such as ("rows", 64), is searched over: `cases` draws, by default 40,
    within any `sizes`, which has a number, a list or a range for a name.

    Raises `AssertionError` with the finding if the kernel is wrong, and `BackproofError` if a pass
    would mean nothing.
    """
    __tracebackhide__ = True
    fixed = FunctionCheck(
        Jax(device),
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
    listed = dtypes if isinstance(dtypes, list | tuple | set) else [dtypes]
    return [str(getattr(dtype, "__name__", dtype)) for dtype in listed]


class Jax:
    version = f"JAX {jax.__version__}"
    mutable = False
    script = SCRIPT

    def __init__(self, device: Any) -> None:
        try:
            self.device = device if isinstance(device, jax.Device) else jax.devices(device)[0]
        except RuntimeError as error:
            raise BackproofError(f"{self.version} has no device {device!r}: {error}") from None

    def reference(self, function: Function) -> "Reference":
        return Reference(function)

    def is_tensor(self, value: object) -> bool:
        return _is_array(value)

    def to_native(self, array: Array) -> Any:
        with _wide_for([array]):
            return jax.device_put(array.copy(), self.device)

    def to_numpy(self, tensor: Any) -> Array:
        return np.asarray(tensor)

    def forward(self, kernel: Function, inputs: Tensors, variables: Sequence[str]) -> Pending:
        with _wide_for(inputs.values()):
            call = _forward(kernel, jax.device_put(inputs, self.device), list(inputs), variables)

        def backward(upstream: Named) -> Named:
            with _wide_for(inputs.values()):
                return call.backward(upstream)

        return call._replace(backward=backward)


class Reference:
    def __init__(self, function: Function) -> None:
        self.function, self.needs, self.inexact = function, set[str](), ""
        # Compiled once: an exact run is one whose noise is zero.
        self._compiled = jax.jit(self._interpreted, static_argnums=(0, 1))

    def outputs(self, inputs: Tensors, variables: Sequence[str]) -> tuple[Tensors, list[str]]:
        with in_float64():
            found = jax.eval_shape(lambda *given: _outputs(self.function, given), *inputs.values())
        outputs = {name: np.empty(y.shape, y.dtype) for name, y in found.items()}
        return outputs, [name for name, y in outputs.items() if variables and is_real(y)]

    def run(
        self, inputs: Tensors, variables: Sequence[str], upstream: Tensors, noise: Noise | None
    ) -> tuple[Tensors, Tensors]:
        with in_float64():
            found = self._compiled(
                tuple(inputs), tuple(variables), inputs, upstream, noise or Noise()
            )
            outputs, gradients = jax.device_get(found)
        return outputs, gradients

    def _interpreted(
        self,
        order: Sequence[str],
        variables: Sequence[str],
        inputs: Named,
        upstream: Named,
        noise: Noise,
    ) -> Any:
        def both_passes(inputs: Named, upstream: Named) -> tuple[Named, Named]:
            call = _forward(self.function, inputs, order, variables)
            return call.outputs, call.backward(upstream)

        program, shapes = jax.make_jaxpr(both_passes, return_shape=True)(inputs, upstream)
        interpreter = Interpreter(Errors(noise, jnp, self.needs))
        found = interpreter.run(program, jax.tree.leaves((inputs, upstream)))
        if interpreter.rounded:
            self.inexact = (
                f"the reference casts down, and JAX then rounds its constant {interpreter.rounded}"
            )
        return jax.tree.unflatten(jax.tree.structure(shapes), found)


def _is_array(value: object) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


def _outputs(function: Function, arguments: Sequence[Any]) -> Named:
    return named_outputs(function(*arguments), _is_array)


def _forward(
    function: Function, inputs: Named, order: Sequence[str], variables: Sequence[str]
) -> Pending:
    def forward(moved: Named) -> tuple[Named, Named]:
        outputs = _outputs(function, [(inputs | moved)[name] for name in order])
        return {name: y for name, y in outputs.items() if is_real(y)}, outputs

    if not variables:  # which calls a `custom_vjp` itself, and not its forward rule
        return Pending(inputs, forward({})[1], lambda upstream: {})
    real, pullback, outputs = jax.vjp(forward, {k: inputs[k] for k in variables}, has_aux=True)

    def backward(upstream: Named) -> Named:
        fitting = {k: dy for k, dy in upstream.items() if k in real and dy.shape == real[k].shape}
        seeds = {k: fitting.get(k, jnp.zeros_like(y)).astype(y.dtype) for k, y in real.items()}
        return dict(pullback(seeds)[0])

    return Pending(inputs, outputs, backward)


def _wide_for(arrays: Collection[Array]) -> Any:
    """Only a float64 run turns 64 bits on, since that changes how the others' types promote."""
    return jax.enable_x64(jax.config.jax_enable_x64 or any(a.dtype == np.float64 for a in arrays))


@contextmanager
def in_float64() -> Iterator[None]:
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        yield
