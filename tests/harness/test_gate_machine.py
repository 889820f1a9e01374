"""Check, update, shard, merge and report, in any order, while a backend changes."""

import io
import json
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from backproof import Unsupported
from backproof.backends.numpy import NumpyBackend
from backproof.cli.main import _run
from backproof.system.errors import Crashed

IDS = ["dense/basic", "dense/relu", "dense/tanh"]
WRONG = {"slightly": 1.001, "badly": 2.0, "nan": float("nan")}
"""In the order of their gravity."""
DEEDS = st.sampled_from(["right", *WRONG, "mute", "declines", "raises", "crashes"])
STATUS = {"right": "pass", "declines": "unsupported", "raises": "error", "crashes": "crash"}


class Moody(NumpyBackend):
    def __init__(self, **deeds):
        self.deeds = deeds

    def run(self, case, dtype):
        deed = self.deeds[case.id]
        if raised := {"declines": Unsupported, "raises": ValueError, "crashes": Crashed}.get(deed):
            raise raised(deed)
        for step in super().run(case, dtype) if deed != "mute" else ():
            yield step | {"dense/dx/x": step["dense/dx/x"] * WRONG.get(deed, 1)}


def no_worse(listed, deed):
    """A change of status must be listed, even for the better, so that it cannot slide back."""
    if listed in WRONG and deed in WRONG:
        return list(WRONG).index(deed) <= list(WRONG).index(listed)
    return listed == deed


def compared(deeds):
    return any(STATUS.get(deed, "fail") in ("pass", "fail") for deed in deeds)


class Project(RuleBasedStateMachine):
    @initialize(deeds=st.lists(DEEDS, min_size=3, max_size=3))
    def start(self, deeds):
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        self.baseline = self.folder / "b.toml"
        self.baseline.touch()
        self.deeds = dict(zip(IDS, deeds, strict=True))
        self.listed = dict.fromkeys(IDS, "right")
        self.update(IDS)

    def teardown(self):
        if hasattr(self, "scratch"):
            self.scratch.cleanup()

    def command(self, name, *words):
        path = self.folder / f"{name}.json"
        argv = ["backproof", *map(str, words), "--json", str(path)]
        with patch.object(sys, "argv", argv), redirect_stdout(io.StringIO()):  # noqa: SIM117
            with redirect_stderr(io.StringIO()) as said:
                status = _run()
        assert "Traceback" not in said.getvalue(), said.getvalue()
        return status, json.loads(path.read_text())

    def check(self, name, *words):
        options = [f"--option={id}={deed}" for id, deed in self.deeds.items()]
        gate = ["--in-process", "--baseline", self.baseline]
        return self.command(name, "check", f"{__file__}:Moody", *options, *gate, *words)

    @rule(id=st.sampled_from(IDS), deed=DEEDS, shards=st.integers(1, 4))
    def change(self, id, deed, shards):
        self.deeds[id] = deed
        self.gate(shards)

    @rule(ids=st.lists(st.sampled_from(IDS), min_size=1, unique=True))
    def update(self, ids):
        before = self.baseline.read_bytes()
        status, _ = self.check("update", *ids, "--update-baseline")
        if compared(self.deeds[id] for id in ids):
            assert status == 0
            self.listed |= {id: self.deeds[id] for id in ids}
        else:
            assert (status, self.baseline.read_bytes()) == (2, before)

    @rule(shards=st.integers(1, 4))
    def gate(self, shards):
        status, whole = self.check("whole", *IDS)
        held = all(no_worse(self.listed[id], self.deeds[id]) for id in IDS)
        assert status == (1 if not held else 0 if compared(self.deeds.values()) else 2)
        assert self.command("again", "report", self.folder / "whole.json") == (status, whole)

        names = range(1, shards + 1)
        statuses = [self.check(i, *IDS, "--shard", f"{i}/{shards}")[0] for i in names]
        assert any(statuses) == bool(status)
        ended, merged = self.command("all", "report", *(self.folder / f"{i}.json" for i in names))
        for report in (whole, merged):  # A diagnosis depends on the cases that it saw together.
            report["results"] = [result | {"diagnosis": None} for result in report["results"]]
            del report["findings"]
        assert (ended, merged) == (status, whole)


Project.TestCase.settings = settings(
    max_examples=15, stateful_step_count=6, deadline=None, derandomize=True, database=None
)
TestProject = Project.TestCase
