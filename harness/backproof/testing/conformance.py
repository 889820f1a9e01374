"""Turn a backend into a parametrised test function."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.findings import diagnose
from backproof.gate.baseline import read_baseline
from backproof.gate.verdict import Gate
from backproof.interface.backend import Backend
from backproof.judge.comparison import judge
from backproof.reports.wording import explanation, left_out_note, rerun_command
from backproof.results.case import Result
from backproof.results.run import Report
from backproof.runner.edition import JudgedSuite, offered_edition
from backproof.runner.session import DEFAULT_TIMEOUT, Session
from backproof.store.selection import Selection, select_cases
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.system.text import visible
from backproof.tensors.dtypes import DTYPES
from backproof.testing import plugin
from backproof.testing.locating import locate, locate_backend, name_class

DIAGNOSED = 10
"""Failures that are diagnosed, each by itself. `backproof check` weighs them all together."""


def conformance_tests(
    backend: str | type[Backend],
    *globs: str,
    dtypes: str | Sequence[str] = "float32",
    baseline: str | Path | None = None,
    goldens: str | Path | None = None,
    options: Mapping[str, str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    large: bool = False,
) -> Callable[..., None]:
    """Return a test function that pytest runs once for each case and dtype.

        test_mine = backproof.conformance_tests("mine.py:Mine", baseline="baseline.toml")

    The arguments are those of `backproof check`, and the backend may also be its class. A
    relative path is looked for beside the calling file first. Without a baseline an unsupported
    case is skipped; with one, listed cases are expected failures and all others must pass.
    """
    home = Path(sys._getframe(1).f_globals.get("__file__", "")).parent

    try:
        name = locate_backend(backend, home) if isinstance(backend, str) else name_class(backend)
        suite = Suite(locate(goldens, home) if goldens else None)
        gate = Gate(read_baseline(locate(baseline, home)), suite.all_ids) if baseline else None
        if not all(isinstance(glob, str) for glob in globs):
            raise BackproofError("give each glob as a string argument of its own")
        edition = gate.baseline.edition if gate else offered_edition(suite, [name])
        selection = select_cases(suite, globs, large=large, edition=edition)
        parameters = list(_parameters(suite, selection, dtypes, gate))
    except BackproofError as error:
        raise pytest.Collector.CollectError(f"backproof: {visible(str(error))}") from None
    run = _Run(name, dict(options or {}), timeout, suite, selection.edition, gate)

    @pytest.mark.parametrize(("case", "dtype"), parameters)
    def test(request: pytest.FixtureRequest, case: str | None, dtype: str) -> None:
        if case is None and gate and (dead := gate.dead_globs()):
            pytest.fail("\n".join(dead), pytrace=False)
        if case is None:
            pytest.skip(left_out_note(selection.left_out, selection.edition, bool(gate), name))
        run.test(request, case, dtype)

    return test


def _parameters(
    suite: Suite, selection: Selection, dtypes: str | Sequence[str], gate: Gate | None
) -> Iterator[Any]:
    asked = {dtypes} if isinstance(dtypes, str) else set(dtypes)
    if unknown := asked - {*DTYPES, "all"}:
        raise BackproofError(f"unknown dtype {min(unknown)!r}; choose from {DTYPES} or 'all'")
    pairs = [
        (id, dtype)
        for id in selection.ids
        # Every case is offered in float32, which spares reading them all to collect the tests.
        for dtype in (asked if asked == {"float32"} else suite.load(id).dtypes)
        if asked & {dtype, "all"}
    ]
    if not pairs:
        raise BackproofError(f"none of these cases is offered in {' or '.join(sorted(asked))}")
    if selection.left_out or (gate and gate.dead_globs()):
        yield pytest.param(None, "", id="baseline")
    yield from (pytest.param(id, dtype, id=f"{id}-{dtype}") for id, dtype in pairs)


def _ensure_plugin(config: pytest.Config) -> bool:
    """Load the plugin if pytest has not. A worker of pytest-xdist cannot do so for the run."""
    manager = config.pluginmanager
    if not manager.is_registered(plugin) and not hasattr(config, "workerinput"):
        manager.register(plugin)
    return manager.is_registered(plugin)


@dataclass
class _Run:
    """One worker for all the tests of a function, started by the first of them."""

    backend: str
    options: dict[str, str]
    timeout: float
    suite: Suite
    edition: int
    gate: Gate | None
    session: Session | None = None
    broken: str = ""
    diagnosed: int = 0
    compared: bool = False
    searched: bool = False

    def test(self, request: pytest.FixtureRequest, case: str, dtype: str) -> None:
        try:
            session = self._session(request.config)
            golden = self.judged.load(case)
            if dtype not in golden.dtypes:
                pytest.skip(f"not offered with {self.judged.precision} products")
            replay = session.replay(golden.case, dtype)
            result = judge(golden, replay, dtype, session.scope)
        except BackproofError as error:
            raise pytest.fail.Exception(visible(str(error)), pytrace=False) from None
        request.node.user_properties.append((plugin.STATUS, result.status))
        named = [op for op in result.uses if op in session.ops]
        facts = json.dumps([dtype, result.status, result.uses, named, session.scope])
        request.node.user_properties.append((plugin.USES, facts))
        self.compared = self.compared or result.status in plugin.COMPARED
        tallied = _ensure_plugin(request.config)
        if self.gate:
            for problem in self.gate.narrowed(session.scope, self.judged.precision).values():
                pytest.fail(problem, pytrace=False)
            result = self.gate.judge(result)
        if not (tallied or result.blocks or self._compares_any(request, session)):
            pytest.fail("no verdict, since no case was compared", pytrace=False)
        if result.gate == "expected":
            raise pytest.xfail.Exception(visible(result.reason), pytrace=False)
        if result.blocks:
            result = session.explain_crash(result, golden.case)
            evidence = Evidence(self.judged, session.scope)
            evidence.add_failure(result, golden, replay)
            pytest.fail(self._explain(result, evidence, session), pytrace=False)
        if result.status == "unsupported":
            pytest.skip(visible(result.message))

    def _compares_any(self, request: pytest.FixtureRequest, session: Session) -> bool:
        """Without the plugin nothing sees all results, so try the selected cases up to a hit."""
        if not self.compared and not self.searched:
            for item in request.session.items:
                if not isinstance(item, pytest.Function) or item.function is not request.function:
                    continue
                chosen: dict[str, Any] = item.callspec.params
                if chosen["case"]:
                    golden, dtype = self.judged.load(chosen["case"]), chosen["dtype"]
                    result = judge(golden, session.replay(golden.case, dtype), dtype, session.scope)
                    if result.status in plugin.COMPARED:
                        self.compared = True
                        break
            self.searched = True
        return self.compared

    def _session(self, config: pytest.Config) -> Session:
        if self.broken:  # loading a framework again for each test would take hours
            raise BackproofError(self.broken)
        if self.session is None:
            stack = ExitStack()
            config.add_cleanup(stack.close)
            stack.callback(setattr, self, "session", None)
            self.session = stack.enter_context(Session(self.backend, self.options, self.timeout))
            try:
                self.judged = JudgedSuite(self.suite, self.edition, self.session.matmul_precision)
            except BackproofError as error:
                self.broken = str(error)
                raise
        return self.session

    def _explain(self, result: Result, evidence: Evidence, session: Session) -> str:
        folder = None if self.suite.folder == Suite().folder else str(self.suite.folder)
        report = Report(
            backend=self.backend,
            scope=session.scope,
            options=self.options,
            goldens=folder,
            results=[result],
        )
        lines = [f"{result.status}: {result.message}", result.reason, result.output.rstrip()]
        if (evidence.failures or evidence.large) and self.diagnosed < DIAGNOSED:
            self.diagnosed += 1
            (finding,), _ = diagnose(evidence, session.replay, seconds=1)
            doubt = ", going by this case alone; `backproof check` weighs them all"
            lines += [f"perhaps {finding.title}{doubt}" if finding.faults else finding.title]
            lines += [f"{name}: {text}" for name, text in explanation(finding).items()]
        lines.append(f"rerun: {rerun_command(report, result)}")
        return visible("\n".join(filter(None, lines)))
