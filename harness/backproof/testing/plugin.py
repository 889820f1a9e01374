"""The pytest plugin. Every pytest run loads it, so it imports nothing of the harness."""

import pytest

STATUS = "backproof_status"
_NO_VERDICT = 2


class _Tally:
    """Reads test reports, which also arrive from pytest-xdist's workers."""

    def __init__(self) -> None:
        self.statuses: set[object] = set()

    @property
    def idle(self) -> bool:
        return bool(self.statuses) and not self.statuses & {"pass", "fail"}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.statuses.update(value for name, value in report.user_properties if name == STATUS)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.idle and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = _NO_VERDICT

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.idle:
            terminalreporter.line("backproof: no verdict, since no case was compared", red=True)


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # a worker of pytest-xdist sees only some tests
        config.pluginmanager.register(_Tally())
