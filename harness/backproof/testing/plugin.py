"""The pytest plugin. Every pytest run loads it, so it imports the harness only to sum up its tests.

It must do nothing to a suite that does not use it, whatever that suite's version of pytest.
"""

from __future__ import annotations  # older versions lack some of the types that are named here

import json

import pytest

STATUS = "backproof_status"
USES = "backproof_uses"
COMPARED = ("pass", "fail")
_NO_VERDICT = 2


class _Tally:
    """Reads test reports, which also arrive from pytest-xdist's workers."""

    def __init__(self) -> None:
        self.compared: dict[str, bool] = {}
        self.uses: dict[str, dict[str, str]] = {}

    @property
    def idle(self) -> list[str]:
        """Test functions that compared nothing. One backend cannot vouch for another."""
        return [function for function, compared in self.compared.items() if not compared]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Other plugins and tests put anything in this list, and make reports without it.
        for entry in getattr(report, "user_properties", None) or ():
            match entry:
                case (str(name), str(status)) if name == STATUS:
                    function = report.nodeid.rpartition("[")[0]
                    self.compared[function] = self.compared.get(function) or status in COMPARED
                case (str(name), str(facts)) if name == USES:
                    function = report.nodeid.rpartition("[")[0]
                    self.uses.setdefault(function, {})[report.nodeid] = facts

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.idle and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = _NO_VERDICT

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for function in self.idle:
            terminalreporter.line(f"{function}: no verdict, since no case was compared", red=True)
        for function, facts in self.uses.items():
            if note := _how_much_ran(facts):
                terminalreporter.line(f"{function}: {note}", yellow=True)


def _how_much_ran(facts: dict[str, str]) -> str:
    from backproof.reports.coverage import reach_notes
    from backproof.results.case import Result
    from backproof.results.reach import reach_of

    results, ops, scope = [], set(), "training"
    for test, text in facts.items():
        dtype, status, uses, named, scope = json.loads(text)
        results.append(Result(test, dtype, status, uses=tuple(uses)))
        ops.update(named)
    return "; ".join(reach_notes(reach_of(results, ops, scope)))


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # a worker of pytest-xdist sees only some tests
        config.pluginmanager.register(_Tally())
