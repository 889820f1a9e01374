"""What the whole-suite runs of the Paddle backends do not show."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

TAKE_TURNS = """
import numpy as np
import paddle

import backproof
from backproof.model.case import prepare
from backproof.store.suite import Suite

case = Suite().load("model/rnn-mse-momentum").case
names = ("paddle-static", "paddle", "paddle-merged", "paddle-static")
for static in (False, True):
    if static:
        paddle.enable_static()
    runs = [
        backproof.load_backend(name).run(prepare(case, "float64"), "float64")
        for name in ("numpy", *names)
    ]
    for expected, *others in zip(*runs, strict=True):
        assert paddle.in_dynamic_mode() != static
        assert paddle.get_default_dtype() == "float32"
        for tensors in others:
            for name, value in expected.items():
                np.testing.assert_allclose(tensors[name], value, atol=1e-12, err_msg=name)
"""


def test_the_modes_take_turns_in_one_process_and_restore_the_callers():
    done = subprocess.run([sys.executable, "-c", TAKE_TURNS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_merged_claims_only_cases_that_reach_its_kernel(check):
    cases = ("lstm/basic", "optimizer/sgd", "optimizer/multi-momentum-plain")
    results = check("paddle-merged", *cases, "--jobs", 1).report["results"]
    assert [r["case"] for r in results if r["status"] != "unsupported"] == [cases[-1]]


@pytest.mark.parametrize("name", ["paddle", "paddle-static"])
def test_a_sparse_gradient_that_is_no_matrix_is_declined(cli, name):
    pins = ("sparse=params/weight/w0", "axes=[3,2,2]", "weights=1", "momentum=0")
    limits = [word for pin in pins for word in ("--where", pin)]
    done = cli("explore", name, "sgd", "--cases", 2, "--jobs", 1, *limits)
    assert done.returncode == 2, done.stdout
    assert "no case was compared" in done.stdout and "unsupported" in done.stdout
