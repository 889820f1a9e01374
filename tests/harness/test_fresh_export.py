"""Responses from before an export are no answer to it."""

import json
import shutil

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from backproof import load_backend
from backproof.exchange.export import export_requests
from backproof.interface.replay import replay
from backproof.judge.comparison import judge

ID, OTHER = "lstm/basic", "gru/basic"


def answer(folder):
    for path in folder.glob("*/*.request.safetensors"):
        with safe_open(path, "numpy") as file:
            message = json.loads(file.metadata()["backproof"])
        given = load_file(path)
        save_file(
            {name: given[f"expected/{name}"] for name in message["expected"]},
            path.with_name(path.name.replace("request", "response")),
            {"backproof": json.dumps({"request": message["request"]})},
        )


@pytest.fixture
def export(suite, tmp_path):
    return lambda *ids: export_requests(
        suite, ids, ["float32"], tmp_path / "out", with_expected=True
    )


@pytest.fixture
def result(suite, tmp_path):
    def run(id, folder="out"):
        golden, backend = suite.load(id), load_backend(f"results:{tmp_path / folder}")
        return judge(golden, replay(backend, golden.case, "float32"), "float32")

    return run


def test_after_an_export_only_a_new_response_passes(export, result, tmp_path):
    export(ID, OTHER)
    answer(tmp_path / "out")
    assert result(ID).status == "pass"
    export(ID)
    shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copyfile)
    for folder in ("out", "copy"):
        assert (result(ID, folder).status, result(OTHER, folder).status) == ("error", "pass")
        assert "since the last export" in result(ID, folder).message
    answer(tmp_path / "out")  # the same bytes as before
    assert result(ID).status == "pass"


def test_every_earlier_response_is_kept_and_can_be_judged(export, result, cli, tmp_path):
    for _ in range(2):
        export(ID)
        answer(tmp_path / "out")
    done = cli("export", "safetensors", ID, "--out", "out")
    assert "moved 1 responses from before this export" in done.stdout
    assert {result(ID, f"out/earlier-responses/{n}").status for n in (1, 2)} == {"pass"}
