"""No name in a case or file leads outside the output folder, and no file is unpickled."""

import ast
import pickle
import shutil
from pathlib import Path

import pytest
from reliability.resealing import reseal, take_apart

import backproof
import backproof_gen
from backproof import BackproofError
from backproof.exchange.export import export_requests
from backproof.gate.baseline import read_baseline
from backproof.nntrainer.export import export_models
from backproof.nntrainer.reading import read_network
from backproof.reports.json_report import read_report
from backproof.store.suite import Suite
from backproof_gen import case, optimizer, step

ID = "model/rnn-classic-single"
ESCAPES = ["../x", "a/..", "./x", "a/../../x", "{}/x", "a/..\\..\\x", "a/b\n", "a/b\0", "a/", "~/x"]


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()}


@pytest.fixture(params=ESCAPES)
def escape(request, tmp_path):
    return request.param.format(tmp_path)


def test_a_case_cannot_be_built_or_saved_under_such_an_id(escape, tmp_path):
    with pytest.raises(BackproofError, match="an id is"):
        steps = [step(learning_rate=0.5)]
        case(escape, optimizer=optimizer("sgd"), initial={"p/weight/w": (2,)}, steps=steps)
    with pytest.raises(BackproofError, match="not a case id"):
        Suite(tmp_path / "deep/out").save(escape, b"")
    assert not files(tmp_path)


@pytest.mark.parametrize("field", ["id", "name"])
def test_a_golden_that_holds_such_a_name_is_not_exported(suite, escape, field, tmp_path):
    parts, copy, out = take_apart(suite.path(ID)), Suite(tmp_path / "in"), tmp_path / "deep/out"
    (parts["spec"] if field == "id" else parts["spec"]["nodes"][0])[field] = escape
    copy.save(ID, reseal(parts))
    before = files(tmp_path)
    with pytest.raises(BackproofError, match="invalid spec"):
        export_models(copy, [ID], out)
    with pytest.raises(BackproofError, match="invalid spec"):
        export_requests(copy, [ID], ["float32"], out, with_expected=True)
    assert files(tmp_path) == before


@pytest.mark.slow
def test_an_import_stays_inside_its_folder(suite, cli, tmp_path):
    export_models(suite, [ID], tmp_path)
    model, recording = (tmp_path / f"rnn-classic-single.{end}" for end in ("ini", "info"))
    assert "[dense]" in model.read_text()
    model.write_text(model.read_text().replace("[dense]", "[../../../dense]"))
    shutil.copy(recording, tmp_path / "...info")
    before, out = files(tmp_path), ("--out", "deep/out")
    assert cli("import", "nntrainer", "...info", "--model", model, *out).returncode == 2
    assert cli("import", "nntrainer", recording, *out).returncode == 0
    new = {str(path) for path in files(tmp_path) - before}
    assert new == {"deep/out/MANIFEST.sha256", "deep/out/nntrainer/rnn-classic-single.h5"}


def test_a_pickle_in_place_of_a_file_is_not_loaded(tmp_path):
    class Trace:
        def __reduce__(self):
            return Path.touch, (tmp_path / "loaded",)

    (tmp_path / "a").mkdir()
    (path := tmp_path / "a/b.h5").write_bytes(pickle.dumps(Trace()))
    for read in (read_baseline, read_report, read_network, lambda _: Suite(tmp_path).load("a/b")):
        with pytest.raises(BackproofError):
            read(path)
    assert not (tmp_path / "loaded").exists()


def test_only_the_channel_to_a_worker_can_unpickle():
    loaders, users = {"pickle", "marshal", "shelve", "dill", "cloudpickle", "joblib"}, set()
    for package in (backproof, backproof_gen):
        for path in Path(package.__file__).parent.rglob("*.py"):
            text = path.read_text(encoding="utf-8")
            assert "allow_pickle=True" not in text and "torch.load(" not in text, path
            for node in ast.walk(ast.parse(text)) if any(n in text for n in loaders) else ():
                if loaders & {getattr(node, "name", None), getattr(node, "module", None)}:
                    users.add(f"{path.parent.name}/{path.name}")
    assert users == {"runner/channel.py"}
