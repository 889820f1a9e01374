"""The MLX backend, and the runners in C and JavaScript, built as their users would build them."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from backproof.gate.baseline import read_baseline

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"

# Node and TensorFlow.js start anew for each case, so only a part of the suite is replayed: each
# op, loss and optimizer, each finding, and some cases that are declined.
TFJS_CASES = [
    "*/basic",
    "*/carry-train",
    "*/deep-bidirectional-*",
    "*/reverse-lengths-*",
    "*/same-stride-groups-*",
    "conv/*first-nobias",
    "conv_transpose/same-stride-k3",
    "dense/ranks",
    "embedding/repeated",
    "lstm/stacked-bidirectional-timemajor-state*",
    "model/*-classic-s*",
    "model/dense-*",
    "optimizer/*-resume",
    "optimizer/ada*-defaults-*",
    "optimizer/adam-corrected",
    "optimizer/adamax-denominator",
    "optimizer/nesterov-outside",
    "optimizer/rmsprop-inside*",
    "weightless/*",
]


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not on PATH")


def call(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def succeed(*command, **options):
    done = call(*command, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


def copy(name, folder):
    built = shutil.ignore_patterns("runner", "node_modules")
    return shutil.copytree(EXAMPLES / name, folder / name, ignore=built)


def plant(path, right, wrong):
    text = path.read_text()
    assert text.count(right) == 1
    path.write_text(text.replace(right, wrong))


def build(folder):
    need("make", "cc")
    succeed("make", "CFLAGS=-O1", cwd=folder)
    return folder / "runner"


def backend(*words):
    return "cmd:" + shlex.join(map(str, words))


def outcomes(done):
    return {
        result["case"]: (result["status"], result["diagnosis"]) for result in done.report["results"]
    }


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return build(copy("c", tmp_path_factory.mktemp("examples")))


@pytest.fixture(scope="module")
def tfjs(tmp_path_factory):
    need("node", "npm")
    folder = copy("tfjs", tmp_path_factory.mktemp("examples"))
    succeed("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)
    return folder


def test_the_c_runner_meets_its_baseline(check, runner):
    done = check(backend(runner), "--baseline", EXAMPLES / "c/baseline.toml")
    assert done.returncode == 0, done.stdout[-8000:]
    assert {status for status, _ in outcomes(done).values()} == {"pass", "unsupported"}
    assert done.report["summary"]["pass"] >= 100


def test_the_c_runner_answers_exported_requests(cli, check, runner, tmp_path):
    cases = ["lstm/carry-*", "optimizer/nesterov-*", "gru/basic"]
    assert cli("export", "safetensors", *cases, "--with-expected", "--out", "files").returncode == 0
    for request in list(tmp_path.glob("files/*/*.request.safetensors")):
        done = call(runner, request, request.with_name(request.name.replace("request", "response")))
        assert done.returncode == (77 if request.parent.name == "gru" else 0), done.stderr

    done = check("results:files", *cases)
    assert done.returncode == 0, done.stdout
    results = outcomes(done)
    assert results.pop("gru/basic") == ("unsupported", None)
    assert set(results.values()) == {("pass", None)}


def test_the_c_runner_takes_empty_and_broadcast_tensors(cli, check, runner, tmp_path):
    cases = ["lstm/empty-batch", "lstm/broadcast", "optimizer/momentum-empty-weight"]
    cli("export", "safetensors", *cases, "--features=case.*", "--with-expected", "--out", "files")
    for request in list(tmp_path.glob("files/*/*.request.safetensors")):
        succeed(runner, request, request.with_name(request.name.replace("request", "response")))
    assert outcomes(check("results:files", *cases)) == dict.fromkeys(cases, ("pass", None))


def test_the_c_runner_refuses_a_truncated_request(cli, runner, tmp_path):
    cli("export", "safetensors", "lstm/basic", "--out", ".")
    whole = (tmp_path / "lstm/basic.float32.request.safetensors").read_bytes()
    for size in (0, 7, 100, len(whole) - 1):
        (tmp_path / "short").write_bytes(whole[:size])
        done = call(runner, "short", "response", cwd=tmp_path)
        assert done.returncode == 2
        assert done.stderr.startswith("short: the file is cut short")
        assert not (tmp_path / "response").exists()


def test_a_search_fits_its_draws_to_the_c_runner(cli, runner):
    """It has one op and one optimizer, which get the draws of all the others."""
    done = cli("explore", backend(runner), "--cases", 52)
    assert done.returncode == 0
    assert "conforms: 52 pass" in done.stdout


def test_a_bug_in_the_c_backward_pass_is_named(cli, check, tmp_path):
    folder = copy("c", tmp_path)
    plant(folder / "runner.c", 'bp_floats(bp, upstream(bp, m, step, "c_n"),', "bp_floats(bp, NULL,")
    runner = build(folder)

    done = check(backend(runner), "lstm/state-dy", "lstm/state-dydc")
    assert done.returncode == 1
    assert outcomes(done) == {
        "lstm/state-dy": ("pass", None),
        "lstm/state-dydc": ("fail", "lstm-final-cell-grad-dropped"),
    }

    # The header's own comparison sees it too.
    cli("export", "safetensors", "lstm/state-dydc", "--with-expected", "--out", ".")
    done = call(runner, "lstm/state-dydc.float32.request.safetensors", "response", cwd=tmp_path)
    assert done.returncode == 1
    assert "0/lstm/dx/c0[" in done.stderr
    assert "/output/" not in done.stderr


def test_tensorflow_js_meets_its_baseline(check, tfjs):
    command = backend("node", tfjs / "runner.js")
    done = check(command, *TFJS_CASES, "--baseline", EXAMPLES / "tfjs/baseline.toml")
    assert done.returncode == 0, done.stdout[-8000:]
    assert done.report["summary"]["pass"] >= 35


def test_a_bug_in_the_tensorflow_js_runner_is_named(check, tfjs, tmp_path):
    folder = copy("tfjs", tmp_path)
    (folder / "node_modules").symlink_to(tfjs / "node_modules")
    plant(folder / "replay.js", 'id.includes("/upstream/")', "/upstream.(y|h_n)$/.test(id)")

    done = check(backend("node", folder / "runner.js"), "lstm/state-dy", "lstm/state-dydc")
    assert done.returncode == 1
    assert outcomes(done) == {
        "lstm/state-dy": ("pass", None),
        "lstm/state-dydc": ("fail", "lstm-final-cell-grad-dropped"),
    }


def test_the_tensorflow_js_runner_holds_each_element_to_its_own_tolerance(cli, tfjs, tmp_path):
    cli("export", "safetensors", "lstm/state-dydc", "--with-expected", "--out", ".")
    request = tmp_path / "lstm/state-dydc.float32.request.safetensors"
    succeed("node", tfjs / "runner.js", request, tmp_path / "response")

    with safe_open(request, "numpy") as file:
        metadata, tensors = file.metadata(), load_file(request)
    tensors["tolerance/0/lstm/dx/x"].flat[5] = 0
    save_file(tensors, request, metadata)
    done = call("node", tfjs / "runner.js", request, "response", cwd=tmp_path)
    assert (done.returncode, "0/lstm/dx/x[5] is" in done.stderr) == (1, True)


def test_each_tensorflow_js_finding_reproduces_without_backproof(tfjs):
    sections = (ROOT / "docs/findings.md").read_text().split("\n### ")[1:]
    findings = dict(section.split("\n", 1) for section in sections if "```js" in section)
    entries = read_baseline(EXAMPLES / "tfjs/baseline.toml").entries
    listed = {entry.reason for entry, _ in entries if entry.status != ("unsupported",)}
    assert listed <= findings.keys()
    for text in findings.values():
        (code,) = re.findall(r"^```js\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
        assert "node:assert" in code
        succeed("node", "-e", code, cwd=tfjs)


def test_mlx_meets_its_baseline(check):
    cases = ["dense", "conv", "attention", "optimizer", "model/dense-*"]
    folder = EXAMPLES / "mlx"
    done = check(f"{folder / 'backend.py'}:Mlx", *cases, "--baseline", folder / "baseline.toml")
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-3000:]

    results = outcomes(done)
    assert {status for status, _ in results.values()} == {"pass", "unsupported"}
    assert {case for case, (status, _) in results.items() if status == "pass"} >= {
        "dense/basic",
        "conv/explicit-stride-dilation-groups-nobias",
        "attention/heads-causal-lengths",
        "optimizer/nesterov-outside",
        "optimizer/adamw-corrected",
        "optimizer/lion-resume",
        "model/dense-basic",
    }


def test_mlx_declines_groups_in_three_dimensions(cli):
    pins = ("kernel_size=[1,1,1]", "groups=2", "padding=valid", "activation=linear")
    limits = [word for pin in pins for word in ("--where", pin)]
    done = cli("explore", f"{EXAMPLES / 'mlx/backend.py'}:Mlx", "conv", "--cases", 2, *limits)
    assert done.returncode == 2, done.stdout
    assert "no case was compared" in done.stdout


def test_the_mlx_backend_has_under_80_lines():
    assert len((EXAMPLES / "mlx/backend.py").read_text().splitlines()) < 80
