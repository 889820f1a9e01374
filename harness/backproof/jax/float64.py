"""Interpret a jaxpr in float64, whatever it casts to, and add a right kernel's errors to it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from backproof.functions.noise import Errors

WIDER = {
    "float32": np.float64,
    "float16": np.float64,
    "bfloat16": np.float64,
    "complex64": np.complex128,
}
EXACT = frozenset(
    """abs argmax argmin broadcast_in_dim ceil clamp complex concatenate conj convert_element_type
    copy cummax cummin device_put dynamic_slice dynamic_update_slice eq floor gather ge gt imag iota
    is_finite le lt max min name ne neg optimization_barrier pad real reduce_max reduce_min
    reduce_window_max reduce_window_min reshape rev round scatter scatter-max scatter-min
    select_and_scatter_add select_n sign slice sort split squeeze stack stop_gradient tile top_k
    transpose unstack bitcast_convert_type""".split()  # noqa: SIM905
)
CALLS = {
    **dict.fromkeys(["jit", "pjit", "remat2", "checkpoint"], "jaxpr"),
    **dict.fromkeys(["custom_jvp_call", "custom_vjp_call", "closed_call"], "call_jaxpr"),
}
SATURATING = {"tanh": "tanh", "logistic": "sigmoid"}
SCATTERS = ("scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")


class Value(NamedTuple):
    array: Any
    varies: bool
    """Whether it depends on the inputs."""


def is_real(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


class Interpreter:
    def __init__(self, errors: Errors) -> None:
        self.errors = errors
        self.rounded = ""
        """A constant that lost digits when the program was traced, if there is one."""
        self._sums: list[Any] = []
        self._logged: list[Any] = []
        """The results of sums, and those among them whose log was taken."""

    def run(self, program: Any, arrays: Sequence[Any]) -> list[Any]:
        return [value.array for value in self._call(program, _varying(arrays))]

    def _call(self, program: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, held = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        known = {v: Value(_widened(c), False) for v, c in zip(jaxpr.constvars, held, strict=True)}
        known |= zip(jaxpr.invars, arguments, strict=True)

        def read(atom: Any) -> Value:
            return self._literal(atom) if isinstance(atom, Literal) else known[atom]

        for equation in jaxpr.eqns:
            found = self._apply(equation, [read(atom) for atom in equation.invars])
            known |= zip(equation.outvars, found, strict=True)
        return [read(atom) for atom in jaxpr.outvars]

    def _literal(self, atom: Any) -> Value:
        value = np.asarray(atom.val, atom.aval.dtype)
        if value.dtype.name in WIDER and not value.ndim and abs(value) < 2**24:
            # Counts and short binary fractions lose nothing, and a huge number is only a mask.
            scaled = complex(value).real * 2**8
            if scaled != round(scaled):
                self.rounded = self.rounded or f"{value!s} to {value.dtype}"
        return Value(_widened(value), False)

    def _apply(self, equation: Any, operands: list[Value]) -> list[Value]:
        name, options = equation.primitive.name, equation.params
        if name in CALLS:
            return self._call(options[CALLS[name]], operands)
        if name in ("scan", "while", "cond"):
            return _varying(getattr(self, f"_{name}")([one.array for one in operands], **options))
        varies = any(one.varies for one in operands)
        if name in EXACT:
            found = _bind(equation, [one.array for one in operands])
        else:
            found = self._arithmetic(equation, operands, varies)
        # With `keepdims`, a sum is followed by a broadcast.
        kept = name == "broadcast_in_dim" and _among(operands[0].array, self._sums)
        if varies and (name == "reduce_sum" or kept) and found[0].dtype == np.float64:
            self._sums.append(found[0])
        return [Value(array, varies and is_real(array)) for array in found]

    def _arithmetic(self, equation: Any, operands: list[Value], varies: bool) -> list[Any]:
        name, errors, terms = equation.primitive.name, self.errors, 1
        if name == "reduce_sum":
            terms = operands[0].array.size // max(equation.outvars[0].aval.size, 1)
        noisy = partial(errors.operand, terms=terms) if varies else errors.constant
        saved = [(errors.from_log(x) if _among(x, self._logged) else x, v) for x, v in operands]
        handed = [_change(noisy, x) if moves or x.ndim else x for x, moves in saved]
        if name == "log" and _among(operands[0].array, self._sums):
            self._logged.append(operands[0].array)
        found = _bind(equation, handed)
        if varies and name in SATURATING and found[0].dtype == np.float64:
            found = [errors.saturated(SATURATING[name], operands[0].array, found[0])]
        return [_change(partial(errors.result, terms=terms), y) for y in found] if varies else found

    def _scan(
        self,
        arrays: list[Any],
        jaxpr: Any,
        num_consts: int,
        num_carry: int,
        length: int,
        reverse: bool,
        **_: Any,
    ) -> list[Any]:
        held, rest = arrays[:num_consts], arrays[num_consts:]

        def step(carry: list[Any], x: list[Any]) -> tuple[list[Any], list[Any]]:
            found = self.run(jaxpr, [*held, *carry, *x])
            return found[:num_carry], found[num_carry:]

        carry, ys = lax.scan(step, rest[:num_carry], rest[num_carry:], length, reverse)
        return [*carry, *ys]

    def _while(
        self,
        arrays: list[Any],
        cond_jaxpr: Any,
        body_jaxpr: Any,
        cond_nconsts: int,
        body_nconsts: int,
    ) -> Any:
        held = cond_nconsts + body_nconsts
        return lax.while_loop(
            lambda carry: self.run(cond_jaxpr, [*arrays[:cond_nconsts], *carry])[0],
            lambda carry: self.run(body_jaxpr, [*arrays[cond_nconsts:held], *carry]),
            arrays[held:],
        )

    def _cond(self, arrays: list[Any], branches: Sequence[Any], **_: Any) -> Any:
        return lax.switch(arrays[0], [partial(self.run, one) for one in branches], arrays[1:])


def _among(array: Any, arrays: Sequence[Any]) -> bool:
    return any(array is one for one in arrays)


def _varying(arrays: Sequence[Any]) -> list[Value]:
    return [Value(array, is_real(array)) for array in arrays]


def _widened(array: Any) -> Any:
    return jnp.asarray(array, WIDER.get(str(array.dtype))) if is_real(array) else array


def _change(change: Any, x: Any) -> Any:
    """A complex number counts as two real ones, and an integer stays as it is."""
    if x.dtype == np.complex128:
        return lax.complex(change(x.real), change(x.imag))
    return change(x) if x.dtype == np.float64 else x


def _bind(equation: Any, arrays: list[Any]) -> list[Any]:
    primitive = equation.primitive
    options = {
        key: np.dtype(WIDER.get(value.name, value)) if isinstance(value, np.dtype) else value
        for key, value in equation.params.items()
    }
    if primitive.name in SCATTERS:  # Its own way to combine values is traced for one dtype.
        kept = ("dimension_numbers", "indices_are_sorted", "unique_indices", "mode")
        scatter = getattr(lax, primitive.name.replace("-", "_"))
        return [scatter(*arrays, **{key: options[key] for key in kept})]
    found = primitive.bind(*arrays, **primitive.get_bind_params(options))
    return list(found) if primitive.multiple_results else [found]
