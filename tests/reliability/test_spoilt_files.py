"""Baselines, responses, reports and models: each spoilt file is refused, or means what it says."""

import io
import json
import tomllib
from collections import Counter
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from random import Random

import numpy as np
import pytest
from reliability.damage import spoilt_bytes, spoilt_json, spoilt_text
from safetensors.numpy import load

from backproof import BackproofError, load_backend
from backproof.gate.baseline import read_baseline
from backproof.gate.update import update_baseline
from backproof.gate.verdict import Gate
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.judge.targets import targets
from backproof.nntrainer.export import export_models
from backproof.nntrainer.info import read_info
from backproof.nntrainer.reading import read_network
from backproof.reports.html import to_html
from backproof.reports.json_report import read_report, to_json
from backproof.reports.junit import to_junit
from backproof.reports.markdown import to_markdown
from backproof.reports.terminal import open_console, print_reports
from backproof.results.case import Result
from backproof.results.merging import merge
from backproof.results.run import Report
from backproof.store.suite import Suite

RELEASE = Path(__file__).parents[1] / "compatibility/0.1"
BASELINE = """\
format = 1
scope = "training"

# Known.
[[expect]]
cases = ["lstm/*", "gru/basic"]  # two
dtypes = ["float32"]
status = "fail"
reason = "Wrong."

[[expect]]
cases = "conv/*"
status = ["crash", "timeout"]
reason = '''Two
lines.'''
strict = false
"""
TOML = [
    *('"', "'", '"""', "'''", "\\", "#", "[", "]", "[[", "{", "=", ",", "\n", "\r", "\x00", "é"),
    *("[[expect]]\n", "[expect]\n", "[[expect.cases]]\n", "[[other]]\n", "expect = [\n[[1]]]\n"),
    *("true", "0", "2", "1.5", "nan", "1979-05-27", "9" * 5000, "0x" + "f" * 5000, "[]", "{}"),
    *('""', '"*"', '"[z-a]"', '"pass"', "[" * 2000, "a." * 50 + "a"),
]
INI = [
    *("[", "]", "=", ":", "#", "\n", "\r", "\x00", "é", "İ", "²", "[input]\n", "[../x]\n", "[.]\n"),
    *("0", "-1", "1.5", "1e39", "1e-50", "nan", "999999999", "9" * 5000, "0" * 5000 + "1", "1:1"),
    *("true", "false", "input", "gru", "rnn", "adam", "none", "bidirectional = true\n"),
]


def variants(text, words, count):
    random = Random(0)
    for turn in range(count):
        spoilt = spoilt_text(text, random, words).encode()
        yield spoilt if turn % 5 else spoilt_bytes(text.encode(), random)
    for line in filter(lambda line: " = " in line, text.splitlines()):
        for word in random.sample(words, 8):
            yield text.replace(line, f"{line.partition(' = ')[0]} = {word}").encode()


def test_baselines(tmp_path):
    path, ids = tmp_path / "baseline.toml", ["conv/basic", "gru/basic", "lstm/basic", "rnn/basic"]
    results = [Result(id, "float32", "pass" if "gru" in id else "fail") for id in ids]
    report = Report(backend="b", scope="training", results=results)
    read = 0
    for data in variants(BASELINE, TOML, 400):
        path.write_bytes(data)
        try:
            baseline = read_baseline(path)
        except BackproofError as error:
            assert str(error).startswith(str(path))
            continue
        read += 1
        entries = tomllib.loads(data.decode().replace("\r\n", "\n").replace("\r", "\n"))
        for result in Gate(baseline, ids).apply(report).results:
            if result.status == "fail":
                assert result.blocks != any(excuses(e, result) for e in entries.get("expect", []))
        update_baseline(path, report, ids, ["float32"], ids)
        assert Gate(read_baseline(path), ids).apply(report).verdict == "conforms", data
    assert 30 < read < 400


def excuses(entry, result):
    cases, statuses, dtypes = (
        np.atleast_1d(entry.get(key, result.dtype)) for key in ("cases", "status", "dtypes")
    )
    named = any(fnmatchcase(result.case, g) or g.rstrip("/") == result.family for g in cases)
    return named and result.status in statuses and result.dtype in dtypes


def test_responses(tmp_path):
    name = "lstm/basic.float32.response.safetensors"
    golden, random = Suite(RELEASE / "goldens").load("lstm/basic"), Random(0)
    data, backend = (RELEASE / "exchange" / name).read_bytes(), load_backend(f"results:{tmp_path}")
    end = 8 + int.from_bytes(data[:8], "little")
    (tmp_path / "lstm").mkdir()
    statuses = Counter()
    for turn in range(400):
        spoilt = spoilt_bytes(data, random)
        if turn % 2:
            header = json.dumps(spoilt_json(json.loads(data[8:end]), random)).encode()
            spoilt = len(header).to_bytes(8, "little") + header + data[end:]
        (tmp_path / name).write_bytes(spoilt)
        result = judge(golden, replay(backend, golden.case, "float32"), "float32")
        statuses[result.status] += 1
        assert "Traceback" not in result.output
        for target in targets(golden, "float32") if result.status == "pass" else ():
            actual = load(spoilt)[f"{target.step}/{target.name}"]
            assert (abs(actual - target.expected) <= target.absolute).all()
    assert statuses.keys() == {"pass", "fail", "error"}


@pytest.mark.slow
def test_reports(tmp_path):
    path, data, random = tmp_path / "r.json", (RELEASE / "report.json").read_bytes(), Random(0)
    whole, console = json.loads(data), open_console()
    whole["results"] = [next(r for r in whole["results"] if r["status"] == "fail")]
    whole["shards"] = [{"index": 1, "count": 1, "of": "all"}]
    console.file, read = io.StringIO(), 0
    for turn in range(240):
        spoilt = json.dumps(spoilt_json(whole, random)).encode()
        path.write_bytes(spoilt if turn % 4 else spoilt_bytes(data, random))
        try:
            (report,) = reports = merge([read_report(path)])
        except BackproofError:
            continue
        read += 1
        results = json.loads(path.read_bytes().decode(errors="replace"))["results"]
        if any(r["status"] == "fail" and r.get("gate") != "expected" for r in results):
            assert report.verdict == "fails"
        print_reports(reports, console, verbose=True)
        for render in (to_junit, to_markdown, to_html)[: 2 if read % 8 else 3]:
            render(reports).encode()
        path.write_text(to_json(reports), encoding="utf-8")
        assert read_report(path) == report
    assert 30 < read < 200


@pytest.fixture
def model(suite, tmp_path):
    export_models(suite, ["model/lstm-classic-single"], tmp_path)
    return tmp_path / "lstm-classic-single.ini", tmp_path / "lstm-classic-single.info"


def test_models(model):
    ini, info = model
    backend, read = load_backend("numpy"), 0
    for data in variants(ini.read_text(), INI, 400):
        ini.write_bytes(data)
        try:
            case, _ = read_info(info, read_network(ini), "nntrainer/spoilt")
        except BackproofError as error:
            assert str(error).startswith((str(ini), str(info)))
            continue
        read += 1
        assert replay(backend, case, "float64").status is None
    assert 30 < read < 400


def test_recorded_steps(model):
    ini, info = model
    network, data, random, read = read_network(ini), info.read_bytes(), Random(0), 0
    for _ in range(200):
        info.write_bytes(spoilt := spoilt_bytes(data, random))
        with suppress(BackproofError):
            _, recorded = read_info(info, network, "nntrainer/spoilt")
            read += 1
            assert len(spoilt) == len(data)
            assert all(np.isfinite(value).all() for value in recorded[0].values())
    assert 0 < read < 200
