"""`backproof.jax.check`, whose noisy runs must see into calls and loops."""

import runpy
import sys

import pytest

from backproof import BackproofError

pytestmark = pytest.mark.slow
SLOW = ["second-call", "edges", "small"]


def test_a_custom_gradient_is_checked_and_its_failure_dumped(tmp_path, monkeypatch):
    import jax

    from backproof.jax import check

    def swish(term):
        @jax.custom_vjp
        def kernel(x):
            return x * jax.nn.sigmoid(x)

        def backward(x, dy):
            s = jax.nn.sigmoid(x)
            return (dy * (s + term * x * s * (1 - s)),)

        kernel.defvjp(lambda x: (kernel(x), x), backward)
        return jax.jit(kernel)

    settings = {"reference": jax.nn.silu, "inputs": {"x": (9, 33)}, "name": "swish"}
    report = check(swish(1), **settings, dtypes="all")
    assert [result.status for result in report.results] == ["pass"] * 19
    with pytest.raises(AssertionError, match="swish/dx/x"):
        check(swish(0), **settings, dtypes="bfloat16", skip=SLOW, dump=tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", ["script", "jax:swish"])
    for term in (0, 1):
        monkeypatch.setattr(jax, "swish", swish(term), raising=False)
        with jax.enable_x64(False), pytest.raises(SystemExit) as exit:
            monkeypatch.setattr(jax.config, "update", lambda *setting: None)
            runpy.run_path(str(tmp_path / "swish/basic.bfloat16.failure.py"))
        assert exit.value.code == 1 - term


def test_a_cast_inside_a_loop_is_ignored_but_a_rounded_constant_is_not():
    import jax
    import jax.numpy as jnp
    import numpy as np

    from backproof.jax import check

    def running(x, rows):
        def step(total, row):
            total = jax.lax.cond(row > 0, jnp.sin, jnp.cos, total) + x.astype(jnp.float32)[row]
            return total, total

        return jax.lax.scan(step, jnp.zeros(7, jnp.float32), rows)[1]

    def unrolled(x, rows):
        first = 1 + x[rows[0]]
        return jnp.stack([first, jnp.sin(first) + x[rows[1]]])

    inputs = {"x": (3, 7), "rows": np.array([0, 2], np.int32)}
    report = check(jax.jit(unrolled), reference=running, inputs=inputs, dtypes="float64", skip=SLOW)
    assert report.verdict == "conforms"

    def tenth(x):
        return x.astype(jnp.float32) * 0.1

    with pytest.raises(BackproofError, match=r"in float64: .* constant 0\.1"):
        check(lambda x: x / 10, reference=tenth, inputs={"x": (7,)}, dtypes="float64", skip=SLOW)


def test_a_kernel_may_save_a_rounded_log_sum_exp():
    import jax
    import jax.numpy as jnp

    from backproof.jax import check

    @jax.custom_vjp
    def kernel(x):
        return jax.nn.logsumexp(x.astype("float32"), -1).astype(x.dtype)

    def backward(saved, dy):
        x, y = (one.astype("float32") for one in saved)
        return ((dy[:, None] * jnp.exp(x - y[:, None])).astype(dy.dtype),)

    kernel.defvjp(lambda x: (y := kernel(x), (x, y)), backward)
    plain = lambda x: jnp.log(jnp.exp(x).sum(-1))  # noqa: E731
    report = check(kernel, reference=plain, inputs={"x": (1, 4099)}, dtypes="bfloat16")
    assert max(result.worst for result in report.results) < 1 / 3
