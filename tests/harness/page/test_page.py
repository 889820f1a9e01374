"""The page as a whole: from the command, with foreign text, at any width, and at full size."""

from pathlib import Path

import pytest
from msgspec.structs import replace
from pages import DESKTOP, PHONE, expect_listed, failure, opened, passing, report
from playwright.sync_api import expect

from backproof.reports.html import to_html
from backproof.reports.json_report import read_report
from backproof.results.case import Axis, Finding, Result

pytestmark = pytest.mark.slow

HOSTILE = (
    "</script><!--<script><img src=x onerror=alert(1)> \"'> ]]> &lt; {{ 7*7 }} #%+ \x00\x1b\u202e"
)
SPELT_OUT = HOSTILE.replace("\x00\x1b\u202e", r"\x00\x1b\u202e")

# For each visible text, its contrast by WCAG 2. A canvas blends the colours, whatever their syntax.
CONTRASTS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colour, alpha = 1) => {
    Object.assign(canvas, { fillStyle: colour, globalAlpha: alpha }).fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((x) => (x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const hasText = (node) => [...node.childNodes].some((it) => it.nodeType === 3 && it.data.trim());
  return [...document.querySelectorAll("main *")]
    .filter((node) => (hasText(node) || node.placeholder) && node.getClientRects().length)
    .map((node) => {
      const layers = [];
      for (let at = node; at; at = at.parentElement) layers.unshift(getComputedStyle(at));
      const behind = layers.map((style) => luminance(style.backgroundColor)).at(-1);
      const style = getComputedStyle(node, node.placeholder && "::placeholder");
      const alpha = layers.reduce((product, { opacity }) => product * opacity, 1);
      const text = luminance(node instanceof SVGElement ? style.fill : style.color, alpha);
      return [node.textContent, Math.max(text / behind, behind / text)];
    });
}"""


def everything(text, backend=None):
    """A report with `text` in each place that holds foreign text."""
    texts = dict.fromkeys(["message", "reason", "output", "diagnosis", "tensor"], text)
    failed = failure([[2.0, 0.0], [None, 0.5]], case=f"a{text[2:]}/b", **texts)
    axes = (Axis(text, 2, [2.0, None]),) * 2
    found = replace(failed.divergence, axes=axes, worst_tensors=(text + "x",))
    return report(
        replace(failed, divergence=found),
        failure(case="gru/known", gate="expected"),
        Result("moe/a", "float32", "unsupported", message=text, uses=("moe",)),
        passing("rope/a"),
        backend=backend or text,
        version=text,
        problems=[text],
        findings=[Finding(title=text, what=text, results=[failed.key])],
    )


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
    assert cli("check", "wrong.py:Wrong", "lstm/basic", "--json", "run.json").returncode == 1
    assert cli("report", "run.json", "--html", "page.html").returncode == 1
    page = opened(show())
    expect(page.locator("#verdicts")).to_contain_text("does not conform: 1 fail")
    for text in "elements are off", "kernel <v2>", "check wrong.py:Wrong lstm/basic":
        expect(page.locator(".account")).to_contain_text(text)
    expect(page.locator(".heat")).to_contain_text("time")
    expect(page.locator(".growth .beyond").first).to_be_visible()


def test_a_report_of_the_first_release(show):
    page = opened(show(read_report(Path(__file__).parents[2] / "compatibility/0.1/report.json")))
    expect(page.locator(".cells rect")).to_have_count(8)
    expect(page.locator(".readout").first).to_contain_text("[4] is 0.6112")
    expect(page.locator(".growth circle")).to_have_count(1)


def test_foreign_text_stays_text_and_its_links_work(show):
    elements = opened(show(everything("plain"))).locator("*").count()
    page = opened(show(everything(HOSTILE)))
    assert page.locator("*").count() == elements
    assert page.locator(".account pre").all_text_contents()[:4] == [SPELT_OUT] * 4
    for place in ".problem", "thead th:last-child", ".finding .title", ".reasons .title":
        assert page.text_content(place) == SPELT_OUT
    page.click("#scoreboard .blocking")
    expect_listed(page, [f"a{SPELT_OUT[2:]}/b"])
    page.click(".smallest")
    page.reload()
    expect(page.locator(".account")).to_be_in_viewport()


def test_the_policy_blocks_any_other_script(browser):
    with browser.new_page() as page:
        added = "<script>document.title = 'ran'</script></body>"
        page.set_content(to_html([report(failure())]).replace("</body>", added))
        expect_listed(page, ["lstm/a"])
        assert page.title() == "backproof: Failed"


@pytest.mark.parametrize("results", [[], [Result("lstm/a", "float32", "unsupported")]])
def test_no_verdict_is_not_green(show, results):
    page = show(report(*results))
    expect(page.locator("h1")).to_contain_text("No verdict")
    assert page.locator(".conforms, .pass").count() == 0


def test_all_text_has_enough_contrast_in_both_colour_schemes(show):
    others = report(passing("gru/a"), backend="right"), report(backend="idle")
    page = opened(show(everything("plain"), *others))
    backgrounds = set()
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        contrasts = page.evaluate(CONTRASTS)
        assert len(contrasts) > 100
        assert [(text, ratio) for text, ratio in contrasts if ratio < 4.5] == []
    assert len(backgrounds) == 2


@pytest.mark.parametrize("size", [PHONE, {"width": 820, "height": 1000}, DESKTOP])
def test_long_names_do_not_widen_the_page(show, size):
    runs = (everything("unbroken" * 20, f"{'a_long_folder' * 12}.py:B{n}") for n in range(2))
    page = opened(show(*runs, size=size, link="#finding=1"))
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    spilling = """(all) => all.filter((it) => it.scrollWidth > it.clientWidth + 1).length"""
    assert page.locator("li, th, h3, summary, label, dd").evaluate_all(spilling) == 0


def test_a_large_run_builds_only_what_is_shown(show, tmp_path):
    heat = [[1234.5] * 48] * 24
    results = [failure(heat, case=f"lstm/bad{n}") for n in range(100)]
    results += [passing(f"gru/good{n}") for n in range(1900)]
    page = show(*(report(*results, backend=f"b{n}") for n in range(10)))
    assert (tmp_path / "page.html").stat().st_size < 6e6
    assert page.locator("*").count() < 1500
    expect(page.locator("#count")).to_have_text("20000 of 20000, first 100 shown")
    page.click("#more")
    expect(page.locator(".result > summary").nth(100)).to_be_focused()
    page.fill("[name=text]", "good1899")
    expect_listed(page, ["gru/good1899"] * 10)
    expect(page.locator("#more")).to_be_hidden()
