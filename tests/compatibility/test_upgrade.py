"""A project that was green with release 0.1 is green with this release, and with a later one.

The later one is this package with two options, a value, a step field, an op and new cases added.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from safetensors import safe_open

import backproof

pytestmark = pytest.mark.slow
RELEASE = Path(__file__).parent / "0.1"
ADDITIONS = {
    "ops/dense.py": (
        "\n    inputs: ClassVar",
        "    gain: float = 1.0\n    fused: bool = False\n\n    inputs: ClassVar",
    ),
    "ops/activations.py": ('"linear", ', '"linear", "mish", '),
    "ops/__init__.py": ('    "add": ', '    "plus": weightless.Add,\n    "add": '),
    "model/spec.py": (
        "    carry: bool = False\n",
        "    recompute: bool = False\n    carry: bool = False\n",
    ),
}
# Their expected values are those of released cases: no backend here may be sent them.
NEW_CASES = """
import dataclasses, sys
from pathlib import Path
from msgspec.structs import replace
from backproof.store.codec import encode
from backproof.store.suite import Suite

suite = Suite()

def add(id, source, options={}, op=None, **step):
    golden = suite.load(source)
    nodes = [replace(n, op=op or n.op, options=n.options | options) for n in golden.case.nodes]
    steps = tuple(replace(one, **step) for one in golden.case.steps)
    case = replace(golden.case, id=id, nodes=tuple(nodes), steps=steps)
    suite.save(id, encode(dataclasses.replace(golden, case=case)))

add("dense/later-gain", "dense/basic", {"gain": 2.0})
add("dense/later-mish", "dense/basic", {"activation": "mish"})
add("dense/later-step", "dense/basic", recompute=True)
add("dense/later-plain", "dense/basic")
add("dense/later-tanh", "dense/tanh")
add("plus/later", "weightless/add", op="plus")
"""


@pytest.fixture(scope="module")
def later(tmp_path_factory, suite):
    """The environment of the later release."""
    package = tmp_path_factory.mktemp("later") / "backproof"
    shutil.copytree(Path(backproof.__file__).parent, package)
    shutil.copytree(suite.folder, package / "goldens")
    for name, (old, new) in ADDITIONS.items():
        text = (package / name).read_text()
        assert old in text
        (package / name).write_text(text.replace(old, new, 1))
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    subprocess.run([sys.executable, "-c", NEW_CASES], env=environment, check=True)
    return environment


@pytest.fixture(params=["this release", "a later one"])
def release(request):
    return request.getfixturevalue("later") if "later" in request.param else os.environ


@pytest.fixture
def project(tmp_path):
    shutil.copytree(RELEASE / "init", tmp_path, dirs_exist_ok=True)
    return ("my_backend.py:Mine", "--baseline", "baseline.toml")


def assert_first_edition(done, passes):
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    assert len({result["case"] for result in done.report["results"]}) == 691
    assert done.report["summary"]["pass"] == passes


def test_the_init_folder(check, project, release):
    assert_first_edition(check(*project, "--dtype=all", env=release), passes=14)


def test_the_c_runner(check, tmp_path, later):
    shutil.copytree(RELEASE / "c", tmp_path, dirs_exist_ok=True)
    subprocess.run(["make", "-s", "CFLAGS=-O1"], cwd=tmp_path, check=True)
    assert_first_edition(check("cmd:./runner", "--baseline=baseline.toml", env=later), passes=106)


def test_the_response_folder(check, tmp_path, release):
    with tarfile.open(RELEASE / "responses.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert_first_edition(check("results:responses", env=release), passes=106)


def test_the_init_folders_test_file(project, tmp_path, later):
    command = [sys.executable, "-m", "pytest", "-q", "-rs", "-k", "dense or baseline"]
    done = subprocess.run(command, cwd=tmp_path, env=later, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "cases later than edition 1 left out" in done.stdout


def test_only_a_full_update_takes_up_the_later_cases(check, project, later, tmp_path, suite):
    def run(*words):
        done = check(*project, *words, env=later)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr
        return done, {r["case"]: r for r in done.report["results"] if "/later" in r["case"]}

    done, new = run("dense", "--update-baseline")
    assert (new, done.report["edition"]) == ({}, 1)
    assert "cases later than edition 1 left out, until a full --update-baseline" in done.stdout

    run("--update-baseline")
    assert f"edition = {suite.editions.latest + 1}\n" in (tmp_path / "baseline.toml").read_text()
    done, new = run("dense", "plus")
    assert new.pop("dense/later-plain")["status"] == "pass"
    assert {id: result["message"].partition(". ")[0] for id, result in new.items()} == {
        "dense/later-gain": "needs dense.gain",
        "dense/later-mish": "needs dense.activation=mish",
        "dense/later-step": "needs step.recompute",
        "dense/later-tanh": "dense with activation='tanh'",
        "plus/later": "needs plus",
    }


def test_a_backend_is_sent_only_the_features_that_it_names(check, write, later):
    source = """
        import backproof

        class Old(backproof.OpBackend):
            def run(self, case, dtype):
                raise backproof.Unsupported(f"got {sorted(case.nodes[0].options)}")

        class New(Old):
            ops = {"plus": None}
            supported_features = ("dense.gain", "step.*")
    """
    write("mine.py", source)

    def messages(name):
        done = check(f"mine.py:{name}", "*/later*", env=later)
        return {
            r["case"].removeprefix("dense/later-"): r["message"] for r in done.report["results"]
        }

    assert messages("Old")["plain"] == "got ['activation', 'bias', 'units']"
    new = messages("New")
    assert new["gain"] == new["step"] == "got ['activation', 'bias', 'gain', 'units']"
    assert (new["plus/later"], new["mish"][:5]) == ("got []", "needs")


def test_a_runner_is_sent_only_the_features_that_it_names(cli, check, tmp_path, later):
    def spec(out, id, *flags, **options):
        done = cli("export", "safetensors", "dense", "--out", out, *flags, **options)
        with safe_open(tmp_path / out / f"{id}.float32.request.safetensors", "numpy") as file:
            return done.stdout, json.loads(file.metadata()["backproof"])

    said, request = spec("old", "dense/basic", env=later)
    assert (request, "left out" in said) == (spec("now", "dense/basic")[1], True)
    _, request = spec("new", "dense/later-step", "--features=step.recompute", env=later)
    assert request["spec"]["steps"][0]["recompute"] is True

    # The folder says what was exported, so a missing response is missed.
    done = check("results:new", "dense/later-step", "dense/later-gain", env=later)
    assert [result["status"] for result in done.report["results"]] == ["unsupported", "error"]
