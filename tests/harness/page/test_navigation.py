"""Filters, links between findings and failures, and the address that holds them."""

import pytest
from pages import expect_listed, failure, opened, passing, report
from playwright.sync_api import expect

from backproof.results.case import Finding, Result

pytestmark = pytest.mark.slow

EVERYTHING = ["lstm/a", "lstm/a", "lstm/b", "lstm/mended", "lstm/d", "lstm/known"]
EVERYTHING += ["gru/b", "gru/a", "gru/c"]


@pytest.fixture
def runs():
    brain, half, large = failure(dtype="bfloat16"), failure(dtype="float16"), failure(case="lstm/b")
    mine = report(
        passing("gru/a"),
        Result("gru/b", "float16", "unsupported", message="No Halves"),
        brain,
        half,
        large,
        failure(case="lstm/known", gate="expected"),
        Result("lstm/mended", "float32", "pass", gate="unexpected"),
        findings=[
            Finding(title="rounding", what="too coarse", results=[brain.key]),
            Finding(title="gates swapped", what="i is f", results=[half.key, large.key]),
        ],
    )
    return mine, report(passing("gru/c"), Result("lstm/d", "float16", "crash"), backend="other")


def test_filters(show, runs):
    page = show(*runs)
    for choices, cases in [
        ({"backend": "other"}, ["lstm/d", "gru/c"]),
        ({"family": "gru"}, ["gru/b", "gru/a", "gru/c"]),
        ({"dtype": "float16", "family": "lstm"}, ["lstm/a", "lstm/d"]),
        ({"status": "pass"}, ["lstm/mended", "gru/a", "gru/c"]),
        ({"status": "fails the run"}, EVERYTHING[:5]),
        ({"status": "expected to fail"}, ["lstm/known"]),
    ]:
        expect_listed(page, EVERYTHING)
        for name, label in choices.items():
            page.select_option(f"[name={name}]", label=label)
        expect_listed(page, cases)
        page.click("#clear")


def test_the_text_filter_knows_dtypes_backends_and_findings(show, runs):
    page = show(*runs)
    for text, cases in [
        ("halves GRU", ["gru/b"]),
        ("bfloat16", ["lstm/a"]),
        ("other", ["lstm/d", "gru/c"]),
        ("swapped", ["lstm/a", "lstm/b"]),
        *((line, ["lstm/a"]) for line in page.locator(".smallest").all_text_contents()),
        ("nothing", []),
    ]:
        page.fill("[name=text]", text)
        page.keyboard.press("Enter")
        expect_listed(page, cases)
    expect(page.locator("#notes")).to_have_text("No result matches.")


def test_filters_survive_a_reload_and_back_undoes_each(show, runs):
    page = show(*runs)
    page.select_option("[name=family]", "gru")
    page.locator("[name=text]").press_sequentially("no halves")
    assert page.url.endswith("#family=gru&text=no+halves")
    page.reload()
    expect_listed(page, ["gru/b"])
    expect(page.locator("[name=text]")).to_have_value("no halves")
    page.go_back()
    expect_listed(page, ["gru/b", "gru/a", "gru/c"])
    expect(page.locator("[name=text]")).to_have_value("")
    page.go_back()
    expect_listed(page, EVERYTHING)
    page.go_forward()
    expect(page.locator("[name=family]")).to_have_value("gru")


def test_an_open_failure_is_in_the_address(show, runs):
    page = opened(show(*runs))
    assert page.url.endswith("#at=lstm/a,bfloat16,mine")
    page.reload()
    expect(page.locator("[open] .heat")).to_be_in_viewport()
    page.go_back()
    expect(page.locator(".result[open]")).to_have_count(0)
    opened(page).click(".result[open] > summary")
    assert "at=" not in page.url


def test_a_link_reaches_a_failure_far_down_and_back_keeps_the_place(show):
    page = show(report(*(failure(case=f"lstm/{n}") for n in range(300))))
    page.click("#more")
    row = page.locator(".result").nth(170)
    row.locator("summary").click()
    link = row.get_by_text("Link to this result").get_attribute("href")
    page.go_back()
    expect(row).not_to_have_attribute("open", "")
    expect(row).to_be_in_viewport()
    show(link=link)
    expect(row.locator("summary")).to_be_focused()
    expect(row.locator(".heat")).to_be_in_viewport()


def test_a_finding_and_its_failures_lead_to_each_other(show, runs):
    page = show(*runs)
    finding = page.locator("#finding-2")
    finding.locator("summary").click()
    assert page.url.endswith("#at=finding-2")
    finding.get_by_text("List its 2 results").click()
    expect_listed(page, ["lstm/a", "lstm/b"])
    expect(page.locator("#notes")).to_contain_text("gates swapped")

    page.click(".result:last-child > summary")
    page.get_by_role("link", name="gates swapped").click()
    page.reload()
    expect(finding.get_by_text("i is f")).to_be_in_viewport()
    expect(finding.locator("summary")).to_be_focused()
    page.go_back()
    expect(page.locator(".result[open] .case")).to_have_text("lstm/b")

    finding.locator(".smallest").click()
    expect(page.locator(".result[open] > summary")).to_contain_text("lstm/afloat16")
    page.get_by_text("Drop this filter").click()
    expect_listed(page, EVERYTHING)


@pytest.mark.parametrize(
    ("link", "note"),
    [
        ("#at=lstm/gone,float32,mine", "lstm/gone,float32,mine is not here."),
        ("#backend=gone", "No result matches."),
        ("#finding=99&text=%zz", "No result matches."),
    ],
)
def test_a_link_from_another_run_says_so(show, runs, link, note):
    page = show(*runs, link=link)
    expect(page.get_by_text(note)).to_be_in_viewport()
    page.click("#clear")
    expect_listed(page, EVERYTHING)
