"""The HTML report, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from backproof.reports.html import to_html
from backproof.results.case import Divergence, Result
from backproof.results.run import Report

pytestmark = pytest.mark.slow

HOSTILE = "</script><!--<script><img src=x onerror=alert(1)> \"'> ]]> &lt; {{ 7*7 }} \x00\x1b\u202e"
SPELT_OUT = HOSTILE.replace("\x00\x1b\u202e", r"\x00\x1b\u202e")


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Open some reports, or page.html as it is. Any error or further request fails the test."""
    path = tmp_path / "page.html"
    page = browser.new_page()
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda sent: sent.url == path.as_uri() or trouble.append(sent.url))

    def run(*reports):
        if reports:
            path.write_text(to_html(reports), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield run
    page.close()
    assert not trouble


def report(*results, **fields):
    return Report(**{"backend": "mine", "scope": "training", **fields}, results=list(results))


def failure(heat=((2.0,),), growth=((0, 2.0),), case="lstm/a", tensor="y", **fields):
    found = Divergence(0, tensor, (0,), None, 1.0, 0.1, 1, (1,), heat, growth)
    return Result(case, "float32", "fail", divergence=found, **fields)


def opened(page):
    page.locator("summary").first.click()
    expect(page.locator(".account")).to_be_visible()
    return page


def listed(page):
    return page.locator(".case").all_text_contents()


@pytest.fixture
def two_backends(show):
    mine = report(
        Result("gru/a", "float32", "pass"),
        Result("gru/b", "float16", "unsupported", message="No Halves"),
        failure(case="lstm/known", gate="expected"),
        Result("lstm/mended", "float32", "pass", gate="unexpected"),
    )
    other = report(
        Result("gru/c", "float32", "pass"), Result("lstm/d", "float16", "crash"), backend="other"
    )
    return show(mine, other)


def test_a_wrong_backend_from_the_command_to_the_page(cli, write, show):
    write(
        "wrong.py",
        """
        import backproof

        class Wrong(backproof.Backend):
            def run(self, case, dtype):
                print("kernel <v2>")
                for step in backproof.load_backend("numpy").run(case, dtype):
                    yield {name: value * 1.01 for name, value in step.items()}
        """,
    )
    assert cli("check", "wrong.py:Wrong", "lstm/basic", "--html", "page.html").returncode == 1
    page = opened(show())
    expect(page.locator("#verdicts")).to_contain_text("does not conform: 1 fail")
    for text in "elements are off", "kernel <v2>", "check wrong.py:Wrong lstm/basic":
        expect(page.locator(".account")).to_contain_text(text)
    expect(page.locator(".heat")).to_be_visible()
    expect(page.locator(".growth .beyond").first).to_be_visible()


def test_filters(two_backends):
    page = two_backends
    everything = ["lstm/mended", "lstm/d", "lstm/known", "gru/b", "gru/a", "gru/c"]
    for choices, cases in [
        ({"backend": "other"}, ["lstm/d", "gru/c"]),
        ({"family": "gru"}, ["gru/b", "gru/a", "gru/c"]),
        ({"dtype": "float16", "family": "lstm"}, ["lstm/d"]),
        ({"status": "pass"}, ["lstm/mended", "gru/a", "gru/c"]),
        ({"status": "fails the run"}, ["lstm/mended", "lstm/d"]),
        ({"status": "expected to fail"}, ["lstm/known"]),
    ]:
        assert listed(page) == everything
        for name, label in choices.items():
            page.select_option(f"[name={name}]", label=label)
        assert listed(page) == cases
        page.click("#clear")
    page.fill("[name=text]", "halves GRU")
    page.keyboard.press("Enter")
    assert listed(page) == ["gru/b"]


def test_the_scoreboard_filters_by_keyboard(two_backends):
    page = two_backends
    for key in "Tab", "ArrowDown", "ArrowRight", "Enter":
        page.keyboard.press(key)
    assert listed(page) == ["lstm/d"]
    expect(page.locator("[aria-pressed=true]")).to_have_text("0/1 1 failing")
    for key in ["Tab"] * 7 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".account")).to_contain_text("backproof check other lstm/d")
    page.click("[aria-pressed=true]")
    assert len(listed(page)) == 6


def test_the_charts_of_an_expected_failure(show):
    growth = [(0, 0.0), (1, 0.1), (2, 10.0), (3, 1000.0), (4, None)]
    page = opened(show(report(failure([[0.0, 1.0], [1.5, None]], growth, gate="expected"))))
    drawn = {p.text_content(): p.get_attribute("d")[:4] for p in page.locator(".heat path").all()}
    assert drawn == {"≤ 0.1": "M0 0", "≤ 1": "M1 0", "≤ 10": "M0 1", "NaN or infinite": "M1 1"}
    expect(page.locator(".legend")).to_contain_text("NaN or infinite")

    zero, tenth, ten, thousand, nan = (
        float(dot.get_attribute("cy")) for dot in page.locator(".growth circle").all()
    )
    assert zero > tenth > ten > thousand > nan >= 0
    assert tenth - ten == pytest.approx(ten - thousand)
    assert float(page.get_attribute(".limit", "y1")) == pytest.approx((tenth + ten) / 2)


@pytest.mark.parametrize(
    ("heat", "growth", "figures"),
    [
        ([], [], 0),
        ([[]], [(0, None)], 1),
        ([[1.0], [], [-1.0, float("nan")]], [(3, 0.0), (3, -1.0)], 2),
        ([[1e308]], [(9, 1e308), (-2, 5e-324), (0, float("inf"))], 2),
    ],
)
def test_odd_charts(show, heat, growth, figures):
    page = opened(show(report(failure(heat, growth, worst=float("nan")))))
    assert page.locator("figure").count() == figures


def test_foreign_text_stays_text(show):
    def load(text):
        texts = dict.fromkeys(["message", "reason", "output", "diagnosis", "tensor"], text)
        failed = failure(case=f"a{text[2:]}/b", **texts)
        return opened(show(report(failed, backend=text, version=text, problems=[text])))

    elements = load("plain").locator("*").count()
    page = load(HOSTILE)
    assert page.locator("*").count() == elements
    assert page.locator("pre").all_text_contents()[:4] == [SPELT_OUT] * 4
    assert page.text_content(".problem") == page.text_content("tbody th") == SPELT_OUT
    page.click("#scoreboard button")
    assert len(listed(page)) == 1


def test_the_policy_blocks_any_other_script(browser):
    with browser.new_page() as page:
        added = "<script>document.title = 'ran'</script></body>"
        page.set_content(to_html([report(failure())]).replace("</body>", added))
        expect(page.locator(".case")).to_have_text("lstm/a")
        assert page.title() == "backproof: Failed"


@pytest.mark.parametrize("results", [[], [Result("lstm/a", "float32", "unsupported")]])
def test_no_verdict_is_not_green(show, results):
    page = show(report(*results))
    expect(page.locator("h1")).to_contain_text("No verdict")
    assert page.locator(".conforms, .pass").count() == 0


def test_the_page_follows_the_colour_scheme(show):
    page = show(report(failure()))
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_a_large_run_builds_only_what_is_shown(show, tmp_path):
    heat = [[1234.5] * 48] * 24
    results = [failure(heat, case=f"lstm/bad{n}") for n in range(100)]
    results += [Result(f"gru/good{n}", "float32", "pass", 0.1) for n in range(1900)]
    page = show(*(report(*results, backend=f"b{n}") for n in range(10)))
    assert (tmp_path / "page.html").stat().st_size < 6e6
    assert page.locator("*").count() < 1500
    expect(page.locator("#count")).to_have_text("20000 of 20000, first 100 shown")
    page.click("#more")
    expect(page.locator("summary").nth(100)).to_be_focused()
    page.fill("[name=text]", "good1899")
    assert listed(page) == ["gru/good1899"] * 10
    expect(page.locator("#more")).to_be_hidden()
