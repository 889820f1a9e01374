"""`backproof list` and `backproof show`."""

import re

import pytest

from backproof.judge.targets import targets

CASE = "model/dense-relu"


def test_list_prints_each_matching_id_once(cli, suite):
    assert cli("list").stdout.splitlines() == suite.on_disk()
    wanted = [id for id in suite.on_disk() if id.startswith("gru/")] + [CASE]
    assert cli("list", CASE, "gru", "gru/*state*").stdout.splitlines() == wanted


def test_show_gives_the_spec_and_the_tolerances(cli, suite):
    text = cli("show", CASE, "--dtype", "float64").stdout
    assert "node hidden: dense units=5 bias=True activation=relu" in text
    assert re.search(r"^0 +hidden/output/y +\[4, 5\] +optional", text, re.MULTILINE)
    row = re.search(r"^1 +head/grad/bias +\[6\] +required +\S+ +\S+ to (\S+)", text, re.MULTILINE)
    wanted = (t for t in targets(suite.load(CASE), "float64") if t.name == "head/grad/bias")
    tolerance = next(t for t in wanted if t.step == 1).tolerances().max()
    assert float(row[1]) == pytest.approx(tolerance, rel=0.01, abs=0)


def test_show_prints_values_without_losing_a_digit(cli, suite):
    text = cli("show", CASE, "loss").stdout
    found = re.findall(r"loss \(step (\d), expected\)\n(\S+)", text)
    expected = {step: float(tensors["loss"]) for step, tensors in suite.load(CASE).expected.items()}
    assert {int(step): float(value) for step, value in found} == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", "lsmt"], "Did you mean lstm"),
        (["show", "model/*"], "Name one"),
        (["show", CASE, "los"], "Did you mean loss"),
    ],
)
def test_a_name_that_picks_nothing_or_too_much(cli, arguments, message):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
