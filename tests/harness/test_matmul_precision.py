"""Backends whose float32 products round their factors to TF32 or bfloat16."""

import pytest

pytestmark = pytest.mark.slow
# It truncates, and only in some products, so no catalogued fault gives its numbers.
BACKENDS = """
    import numpy as np
    from backproof.backends.numpy import NumpyBackend
    from backproof.backends.numpy.arithmetic import Arithmetic

    class Mine(NumpyBackend):
        def __init__(self, bits="10", declare="float32", bug="1"):
            mask = np.uint32(2**32 - 2 ** (23 - int(bits)))

            class Truncating(Arithmetic):
                def matmul(self, a, b):
                    b = (np.array(b, np.float32).view(np.uint32) & mask).view(np.float32)
                    return super().matmul(a, b) * np.float32(bug)

            self.arithmetic, self.matmul_precision = Truncating, declare
"""
CASES = ("dense/*", "conv/1d-*", "attention/basic", "*/state-dy", "optimizer/sgd")


@pytest.fixture
def run(check, write):
    write("mine.py", BACKENDS)
    return lambda *words: check("mine.py:Mine", *CASES, *words)


@pytest.mark.parametrize(("bits", "name"), [(10, "tf32"), (7, "bfloat16")])
def test_undeclared_it_fails_and_is_named_and_declared_it_passes(run, cli, tmp_path, bits, name):
    done = run(f"--option=bits={bits}")
    finding = done.report["findings"][0]
    assert (done.returncode, name in finding["title"].lower()) == (1, True)
    assert f"matmul_precision = '{name}'" in finding["hint"]

    files = [f"--{kind}=r.{kind}" for kind in ("junit", "markdown", "html")]
    done = run(f"--option=bits={bits}", f"--option=declare={name}", *files)
    assert (done.returncode, done.report["matmul_precision"]) == (0, name), done.stdout
    for text in (done.stdout, *(path.read_text() for path in tmp_path.glob("r.*"))):
        assert f"judged at the precision of {name}" in text


def test_a_declaration_excuses_no_bug_and_no_lower_precision(run):
    assert run("--option=declare=tf32", "--option=bits=7").returncode == 1
    done = run("--option=bits=23", "--option=bug=1.1")
    assert not any("seem" in finding["title"] for finding in done.report["findings"])
    assert run("--option=declare=tf32", "--option=bug=1.02").returncode == 1


def test_a_case_without_products_keeps_float32s_tolerance(check, write):
    write("mine.py", BACKENDS)
    plain, declared = (
        check("mine.py:Mine", "optimizer/sgd", f"--option=declare={name}").report["results"]
        for name in ("float32", "bfloat16")
    )
    assert plain == declared


def test_a_baseline_states_it_and_no_backend_can_lower_it(run, tmp_path):
    gate = ("--baseline", "b.toml")
    assert run("--option=declare=tf32", *gate, "--update-baseline").returncode == 0
    assert 'matmul_precision = "tf32"' in (tmp_path / "b.toml").read_text()
    done = run("--option=declare=bfloat16", *gate)
    assert (done.returncode, "matmul_precision is now bfloat16" in done.stdout) == (1, True)
    done = run("--option=declare=bfloat16", *gate, "--update-baseline")
    assert (done.returncode, "change `matmul_precision` there first" in done.stderr) == (2, True)


def test_an_earlier_edition_says_that_it_does_not_allow_for_it(run, write):
    done = run("--option=declare=tf32", "--baseline", write("b.toml", ""))
    assert (done.returncode, "edition 1 does not allow for tf32" in done.stdout) == (1, True)
