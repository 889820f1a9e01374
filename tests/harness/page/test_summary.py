"""The scoreboard, the table of families and the coverage."""

import pytest
from pages import DESKTOP, PHONE, expect_listed, failure, passing, report
from playwright.sync_api import expect

from backproof.results.case import Result
from backproof.results.coverage import Coverage, Uncaught

pytestmark = pytest.mark.slow

FAMILIES = [f"family_{n:02}" for n in range(32)]
BROKEN = FAMILIES[-1]


@pytest.fixture
def runs():
    """Ten right backends, and then one with a single broken family, the last by name."""
    passes = [passing(f"{family}/{name}") for family in FAMILIES for name in "ab"]
    failures = [failure(case=f"{BROKEN}/{name}") for name in "xy"]
    right = [report(*passes, backend=f"right-{n}") for n in range(10)]
    return [*right, report(*passes, *failures, backend="broken")]


@pytest.mark.parametrize("size", [PHONE, DESKTOP])
def test_a_failing_family_is_on_the_first_screen(show, runs, size):
    page = show(*runs, size=size)
    line = page.locator("#scoreboard li", has_text="broken")
    expect(line).to_be_in_viewport(ratio=1)
    expect(line.locator(".cell")).to_have_text([f"{BROKEN} 2 failing"])
    expect(page.locator("#families tbody td").first).to_have_text("2/4 2 failing")


def test_every_family_failing_still_fits_a_phone(show):
    page = show(report(*(failure(case=f"{family}/a") for family in FAMILIES)), size=PHONE)
    expect(page.locator("#scoreboard .blocking")).to_have_count(len(FAMILIES))
    expect(page.locator("#scoreboard")).to_be_in_viewport(ratio=0.99)


def test_the_names_stay_in_sight_when_the_table_scrolls(show, runs):
    page = show(*runs, size=PHONE, link="#at=families")
    page.locator(".scroll").evaluate("(box) => box.scrollTo(box.scrollWidth, box.scrollHeight)")
    expect(page.locator("tbody td").first).not_to_be_in_viewport()
    for last in "thead th", "tbody th", "tbody td":
        expect(page.locator(last).last).to_be_in_viewport(ratio=0.9)


def test_errors_are_not_called_failing(show):
    statuses = ["error", "error", "crash", "timeout"]
    results = [Result(f"gru/{n}", "float32", status) for n, status in enumerate(statuses)]
    mended = Result("lstm/mended", "float32", "pass", gate="unexpected")
    page = show(report(*results, failure(), mended))
    expect(page.locator("#scoreboard .cell")).to_have_text(
        ["gru 2 errors, 1 crash, 1 timeout", "lstm 1 unexpected pass, 1 failing"]
    )
    expect(page.locator("tbody td").first).to_have_text("0/4 2 errors 1 crash 1 timeout")


@pytest.mark.parametrize("size", [PHONE, DESKTOP])
@pytest.mark.parametrize("place", ["#scoreboard", "#families"])
def test_a_red_cell_brings_its_failures_into_view_with_the_focus(show, runs, place, size):
    page = show(*runs, size=size)
    for _ in range(2):  # The second time, the address does not change.
        page.click(f"{place} .blocking")
        expect_listed(page, [f"{BROKEN}/x", f"{BROKEN}/y"])
        expect(page.locator(".result").last).to_be_in_viewport(ratio=0.99)
        expect(page.locator(".result > summary").first).to_be_focused()


def test_the_table_works_by_keyboard(show):
    mine = report(failure(case="gru/a"), passing("lstm/a"), passing("rnn/a"))
    other = report(passing("gru/b"), Result("rnn/b", "float16", "crash"), backend="other")
    page = show(mine, other, link="#at=families")
    expect(page.locator("#families")).to_be_focused()
    for key in "Tab", "ArrowRight", "ArrowDown", "ArrowDown", "Enter":
        page.keyboard.press(key)
    expect(page.locator(".result > summary")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".account")).to_contain_text("backproof check other rnn/b")
    expect(page.locator("#families [tabindex='0']")).to_have_text("0/1 1 crash")


def test_unsupported_results_have_their_reasons_counted_and_lead_to_them(show):
    reasons = [f"reason {n}" for n in range(6)] + ["no halves"] * 3
    declined = [
        Result(f"gru/{n}", "float32", "unsupported", message=reason, uses=("gru",))
        for n, reason in enumerate(reasons)
    ]
    page = show(report(*declined, Result("gru/a", "float32", "pass", uses=("gru",))))
    expect(page.locator("#coverage h3")).to_contain_text(
        "ran 1 of 10 cases; 9 unsupported, for 7 reasons"
    )
    expect(page.locator(".reasons li")).to_have_text(
        ["3 no halves", *(f"1 {reason}" for reason in reasons[:6])]
    )
    expect(page.locator(".coverage pre")).to_have_text("gru 1/10")
    page.click(".reasons a")
    expect_listed(page, ["gru/6", "gru/7", "gru/8"])


def test_measured_coverage_names_the_faults_that_could_not_be_caught(show):
    missed = Uncaught("gru-biases-merged", reached=True, large=False, caught_by="gru/bias2")
    coverage = Coverage(obstacles=[], next_op=None, faults=9, uncaught=[missed])
    page = show(report(passing("gru/a"), coverage=coverage))
    page.get_by_text("could not catch 1 of the 9 known faults").click()
    expect(page.get_by_text("gru-biases-merged (gru/bias2 would)")).to_be_visible()
