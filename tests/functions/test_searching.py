"""A check of one function over named sizes."""

import jax
import pytest
import torch

import backproof.jax
import backproof.torch
from backproof import BackproofError

pytestmark = pytest.mark.slow
INPUTS = {"x": ("rows", "width"), "w": ("width",)}


def scaled(x, w):
    return x * w


def test_a_right_kernel_passes_at_many_sizes_within_the_limits():
    seen = set()

    def kernel(x, w):
        seen.add((*x.shape, *w.shape))
        return w * x

    sizes = {"width": range(8, 129, 8), "rows": [1, 5]}
    report = backproof.torch.check(kernel, reference=scaled, inputs=INPUTS, sizes=sizes, cases=12)
    assert report.verdict == "conforms" and len(seen) > 5
    assert all(rows in (1, 5) and width == n and width % 8 == 0 for rows, width, n in seen)


def test_a_dropped_tail_is_shrunk_and_its_boundary_told():
    def kernel(x, w):
        whole = x.shape[1] // 16 * 16 or x.shape[1]
        return x * w * (torch.arange(x.shape[1]) < whole)

    with pytest.raises(AssertionError) as raised:
        backproof.torch.check(kernel, reference=scaled, inputs=INPUTS)
    assert "shrunk to rows=1, width=17" in str(raised.value)
    assert "It passes at width=16, and fails at 17, 18" in str(raised.value)


def test_a_kernel_that_is_wrong_only_when_it_first_meets_a_shape_fails():
    seen = set()

    def kernel(x, w):
        factor = 1 if x.shape in seen else 2
        seen.add(x.shape)
        return x * w * factor

    with pytest.raises(AssertionError, match="only at times"):
        backproof.torch.check(kernel, reference=scaled, inputs=INPUTS, cases=2)


def test_jax_searches_too():
    def kernel(x, w):
        return x * (jax.lax.stop_gradient(w) if len(x) > 2 else w)

    sizes = {"rows": range(1, 6), "width": 2}
    with pytest.raises(AssertionError, match="shrunk to rows=3, width=2"):
        backproof.jax.check(kernel, reference=scaled, inputs=INPUTS, sizes=sizes, cases=8)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sizes": {"widht": 3}}, "Did you mean width"),
        ({"sizes": {"width": "wide"}}, "give a size, a list or a range"),
        ({"sizes": {"width": range(0)}}, "give a size, a list or a range"),
        ({"cases": 0}, "from 1 up"),
        ({"inputs": {"x": (2, 3), "w": (3,)}, "cases": 5}, "need a named size"),
        ({"reference": lambda x, w: x * w / 0}, "finite|NaN|infinit"),
    ],
)
def test_what_cannot_be_searched_names_its_cause(arguments, cause):
    with pytest.raises(BackproofError, match=cause):
        backproof.torch.check(scaled, **{"reference": scaled, "inputs": INPUTS} | arguments)
