"""A scale for each element: what it catches, whom it spares, and which editions get it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.exchange.export import export_requests
from backproof.interface.replay import Replay, replay
from backproof.judge.comparison import judge
from backproof.judge.targets import targets
from backproof.model.golden import SHARES, encode_scales
from backproof.store.codec import decode, encode
from backproof.store.suite import Suite
from backproof.tensors.names import role

H200 = Path(__file__).parents[3] / "shared/gpu/recorded.py"
RELEASED = Path(__file__).parents[1] / "compatibility/0.1/goldens"
FLUSHING = """
    import numpy as np
    from backproof.backends.numpy import NumpyBackend

    class Flushing(NumpyBackend):
        def run(self, case, dtype):
            for step in super().run(case, dtype):
                small = {k: abs(v) < 0.025 * abs(v).max() for k, v in step.items() if "/grad/" in k}
                yield step | {k: np.where(mask, 0, step[k]) for k, mask in small.items()}
"""


def flushed(golden):
    """The golden's values, with gradients below 2.5% of their tensor's largest set to zero."""

    def flush(name, value):
        small = abs(value) < 0.025 * abs(value).max(initial=0)
        return np.where(small, 0, value) if role(name).phase == "backward" else value

    steps = {n: {k: flush(k, v) for k, v in step.items()} for n, step in golden.expected.items()}
    return Replay(steps, len(golden.case.steps))


@pytest.mark.parametrize("family", ["dense", "conv", "attention", "lstm"])
def test_bfloat16_catches_small_gradients_that_are_zeroed(goldens, family):
    offered = [g for g in goldens if g.case.id.startswith(f"{family}/") and "bfloat16" in g.dtypes]
    assert any(judge(golden, flushed(golden), "bfloat16").blocks for golden in offered)
    by_tensor = (replace(golden, element_scales={}) for golden in offered)
    assert not any(judge(golden, flushed(golden), "bfloat16").blocks for golden in by_tensor)


def test_only_a_tanh_in_float32_or_an_angle_is_judged_more_loosely_than_by_its_tensor(goldens):
    for golden in goldens[::5]:
        assert set(golden.element_scales) == set(golden.dtypes)
        plain = golden.case.id.startswith(("attention/", "optimizer/", "embedding/"))
        plain &= not any(node.options.get("softcap") for node in golden.case.nodes)
        looser = set() if plain else {"float32"}
        if any(node.op == "rope" for node in golden.case.nodes):
            looser.add("float64")
        for dtype in set(golden.dtypes) - looser:
            assert all(t.tolerances().max(initial=0) <= t.absolute for t in targets(golden, dtype))


def flash(self, terms, other_terms):
    return self.sum(self.round(other_terms), -1)


def spectral(self, a, b):
    """As an FFT does, it spreads rounding errors over all elements, the exact zeros too."""
    product = a @ b
    return np.fft.irfft(np.fft.rfft(product), product.shape[-1]) if product.size else product


def fast_sigmoid(self, z):
    y = np.tanh(z / 2)
    return (1 + y + np.clip(1.04e-5 * y, -7.5e-6, 7.5e-6) * np.sin(997 * z)) / 2


@pytest.mark.parametrize(
    ("primitive", "way", "glob", "dtype"),
    [
        ("either_sum", flash, "attention/*", "float16"),
        ("either_sum", flash, "attention/*", "bfloat16"),
        ("matmul", spectral, "dense/*", "float32"),
        ("sigmoid", fast_sigmoid, "lstm/s*", "float32"),
    ],
)
def test_other_right_ways_pass(suite, monkeypatch, primitive, way, glob, dtype):
    monkeypatch.setattr(Arithmetic, primitive, way)
    offered = [g for g in map(suite.load, suite.select([glob])) if dtype in g.dtypes]
    results = [judge(g, replay(NumpyBackend(), g.case, dtype), dtype) for g in offered]
    # In a sink's gradient the rounded products do harm: that is a reported bug, and this its case.
    harmed = {"attention/sinks-cancelling"} if way is flash else set()
    assert {result.case for result in results if result.status != "pass"} == harmed


def test_scales_are_rounded_up_to_a_quarter_octave():
    scales = 3 * 2.0 ** np.linspace(-8, 8, 1001)
    ratios = 3 * SHARES[encode_scales(scales, 3)] / scales
    assert 1 <= ratios.min() <= ratios.max() <= 2**0.25 + 1e-12


def in_format_1(golden):
    return encode(replace(golden, element_scales={}))


def test_a_golden_without_them_stays_in_format_1(suite):
    old, new = (encode(one.load("lstm/basic")) for one in (Suite(RELEASED), suite))
    assert b"format 1\n" in old[:64] and b"format 2\n" in new[:64]


@pytest.mark.parametrize("id", Suite(RELEASED).ids)
def test_a_released_case_keeps_its_values_dtypes_and_tensor_scales(suite, id):
    assert in_format_1(suite.load(id)) == encode(Suite(RELEASED).load(id))


def test_upgrading_adds_them_and_nothing_else(cli, tmp_path):
    old = (RELEASED / "conv/1d-same-stride.h5").read_bytes()
    (folder := Suite(tmp_path / "mine")).save("conv/1d-same-stride", old)
    assert "1 upgraded" in cli("record", "--upgrade", "--out", "mine").stdout
    new = decode(folder.path("conv/1d-same-stride").read_bytes())
    assert new.element_scales and in_format_1(new) == encode(decode(old))
    assert "0 upgraded" in cli("record", "--upgrade", "--out", "mine").stdout


@pytest.mark.parametrize(("head", "status"), [("", 0), ("edition = 2", 0), ("edition = 3", 1)])
def test_an_earlier_editions_baseline_keeps_its_rule(check, write, head, status):
    write("flushing.py", FLUSHING)
    run = ("flushing.py:Flushing", "lstm/basic", "lstm/state-*", "--dtype=bfloat16")
    done = check(*run, "--baseline", write("b.toml", head))
    said = "one tolerance for all elements" in " ".join(done.stdout.split())
    assert (done.returncode, said) == (status, not status)


def test_the_rerun_of_an_earlier_editions_failure_keeps_its_rule(check, write):
    write("flushing.py", FLUSHING)
    done = check("flushing.py:Flushing", "lstm/basic", "--baseline", write("b.toml", ""))
    assert "--dtype float32 --baseline" in done.stdout


def test_an_update_says_when_it_raises_the_edition(check, write):
    gate = ("--goldens", RELEASED, "--baseline", write("b.toml", ""), "--update-baseline")
    assert "was 1, and is now 3. Update it in every dtype" in check(*gate).stdout
    assert "edition was" not in check(*gate).stdout


def test_a_request_has_each_elements_tolerance(suite, tmp_path):
    export_requests(suite, ["lstm/basic"], ["float16"], tmp_path, with_expected=True)
    tensors = load_file(tmp_path / "lstm/basic.float16.request.safetensors")
    for target in targets(suite.load("lstm/basic"), "float16"):
        stored = tensors[f"tolerance/{target.step}/{target.name}"]
        assert target.worst(target.expected + 0.999 * stored) == pytest.approx(0.999)


@pytest.mark.slow
@pytest.mark.skipif(not H200.exists(), reason="needs the results recorded on an H200")
def test_cudnn_passes(check):
    done = check(f"{H200}:H200", "--dtype=all")
    assert (done.returncode, done.report["summary"]["pass"]) == (0, 1428)
