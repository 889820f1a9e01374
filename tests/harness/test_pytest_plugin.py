"""`conformance_tests` wherever and however pytest starts, and the plugin in others' suites."""

import os
import shlex
import subprocess
import sys
from textwrap import dedent

import pytest

import backproof
from backproof.exchange.export import export_requests

PICKY = """
    import backproof
    from backproof.backends.numpy import NumpyBackend

    class Picky(NumpyBackend):
        def run(self, case, dtype):
            if case.id != "rnn/basic":
                raise backproof.Unsupported("only the RNN")
            return super().run(case, dtype)
"""
XDIST = ["-p", "xdist.plugin", "-n", "2"]
PLUGIN = ["-p", "backproof.testing.plugin"]


@pytest.fixture
def run_pytest(write, tmp_path):
    """Run from outside the test's folder, with only the plugins that the flags name."""

    def run(source, *flags, before="", autoload=False):
        write("project/test_it.py", source)
        code = f"import sys, pytest\n{before}\nsys.exit(pytest.main(sys.argv[1:]))"
        command = [sys.executable, "-c", code, "-q", "-rs", "--import-mode=importlib", *flags]
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "" if autoload else "1"}
        done = subprocess.run(
            [*command, "project"], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    return run


def conformance(*backends, cases=("gru/basic", "lstm/basic")):
    calls = (f"backproof.conformance_tests({name!r}, *{cases})" for name in backends)
    return "import backproof\n" + "".join(f"test_{n} = {call}\n" for n, call in enumerate(calls))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "status"),
    [([], 2), (["-p", "no:backproof"], 2), (["-p", "no:backproof.testing.plugin"], 1), (XDIST, 1)],
    ids=["no autoload", "blocked", "blocked by module", "xdist"],
)
def test_declining_everything_is_never_green(run_pytest, write, flags, status):
    write("project/picky.py", PICKY)
    source = conformance("picky.py:Picky", cases=("gru/basic", "lstm/basic", "rnn/basic"))
    code, said = run_pytest(source, "-k", "not rnn", *flags, autoload="no:backproof" in flags)
    assert (code, "no verdict" in said) == (status, True), said


@pytest.mark.slow
def test_a_worker_that_only_meets_declined_cases_does_not_fail_the_run(run_pytest, write):
    write("project/picky.py", PICKY)
    code, said = run_pytest(conformance("picky.py:Picky", cases=("gru/basic", "rnn/basic")), *XDIST)
    assert (code, "1 passed, 1 skipped" in said) == (0, True), said


def test_a_suite_that_does_not_use_the_plugin_may_record_anything(run_pytest):
    source = """
        class Incomparable:
            def __eq__(self, other):
                raise ValueError("ambiguous, as for an array")

        def test_it(request):
            request.node.user_properties += ["note", 3, None, (1, 2, 3), (Incomparable(), 1)]
    """
    code, said = run_pytest(source, *PLUGIN)
    assert (code, "1 passed" in said) == (0, True), said


def test_the_plugin_needs_nothing_that_an_older_pytest_lacks(run_pytest):
    # These were made public in pytest 8.4 and 7.0.
    older = "del pytest.TerminalReporter, pytest.TestReport, pytest.Config"
    code, said = run_pytest("def test_it(): pass", *PLUGIN, before=older)
    assert (code, "1 passed" in said) == (0, True), said


@pytest.mark.slow
def test_every_kind_of_backend_is_looked_for_beside_the_test(run_pytest, write, suite, tmp_path):
    decline = "import sys; print('reached with', sys.argv[1:-2]); sys.exit(77)"
    write("project/my run", f"#!{sys.executable}\n{decline}").chmod(0o755)
    write("project/run.py", decline)
    write("project/fast", "a file that a bare word does not mean")
    write("project/package/picky.py", PICKY)
    write("project/package/mine.py", "from .picky import Picky")
    write("package/mine.py", "raise SystemExit('the one in the working directory')")
    export_requests(
        suite, ["gru/basic"], ["float32"], tmp_path / "project/out", with_expected=False
    )
    python = shlex.quote(sys.executable)
    names = ["cmd:./my run", f"cmd:{python} run.py fast", "package.mine:Picky", "results:out"]
    _, said = run_pytest(conformance(*names, cases=("gru/basic",)))
    for text in (
        "reached with []",
        "reached with ['fast']",
        "only the RNN",
        "is no response basic",
    ):
        assert text in said, said


@pytest.mark.parametrize("package", [False, True])
def test_a_backend_may_be_given_as_its_class(run_pytest, write, package):
    if package:  # whose files import each other
        write("project/__init__.py", "")
        write("project/picky.py", PICKY)
    source = "import backproof\nfrom .picky import Picky as Base" if package else dedent(PICKY)
    source += f"\nclass Mine({'Base' if package else 'Picky'}): pass\n"
    source += "test_it = backproof.conformance_tests(Mine, 'rnn/basic', 'gru/basic')"
    status, printed = run_pytest(source, *PLUGIN)
    assert (status, "1 passed, 1 skipped" in printed) == (0, True), printed


def test_a_class_that_no_worker_could_import_is_refused():
    class Local(backproof.OpBackend):
        pass

    with pytest.raises(pytest.Collector.CollectError, match="at the top of a file"):
        backproof.conformance_tests(Local)
