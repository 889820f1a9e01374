"""A failure's heat map, profiles and growth."""

import math

import numpy as np
import pytest
from msgspec.structs import replace
from pages import PHONE, failure, opened, report
from playwright.sync_api import expect

from backproof.interface.replay import Replay
from backproof.judge.comparison import judge
from backproof.results.case import Axis

pytestmark = pytest.mark.slow

Y = "lstm/output/y"


@pytest.fixture
def spoilt(suite, show):
    """Open the failure of a case. Each error is a step, a tensor, an index and what is added."""

    def run(case, *errors, **options):
        golden = suite.load(case)
        steps = {n: {k: v.copy() for k, v in step.items()} for n, step in golden.expected.items()}
        for step, tensor, index, added in errors:
            steps[step][tensor][index] += added
        result = judge(golden, Replay(steps, len(golden.case.steps)), "float32")
        return opened(show(report(result), **options))

    return run


def wrong_cells(page):
    titles = page.locator(".cells rect:not(.level0, .level1) title").all_text_contents()
    return [title.partition(":")[0] for title in titles]


def profile(page, axis):
    bars = page.locator(".profile", has_text=f"{axis} →").locator(".within, .beyond")
    return bars.evaluate_all("(bars) => bars.map((bar) => bar.matches('.beyond'))")


def test_the_last_time_step_alone_looks_unlike_an_error_everywhere(spoilt):
    page = spoilt("lstm/tail-batch", (0, Y, np.s_[:, -1], 0.1))
    assert {cell.partition(", ")[2] for cell in wrong_cells(page)} == {"time = 3"}
    assert profile(page, "time") == [False, False, False, True]
    assert profile(page, "batch") == [True] * 67
    expect(page.locator(".heat .across text")).to_have_text(["0", "1", "2", "3", "time →"])
    expect(page.locator(".heat .down text")).to_contain_text(["0", "66", "batch ↓"])

    page = spoilt("lstm/tail-batch", (0, Y, ..., 0.1))
    assert len(wrong_cells(page)) == page.locator(".cells rect").count()
    assert profile(page, "time") == [True] * 4


def test_the_worst_element_is_framed_on_any_two_axes(spoilt):
    page = spoilt("lstm/tail-batch", (0, Y, (41, 2, 1), 0.1))
    expect(page.locator(".readout").first).to_contain_text(
        "batch = 41, time = 2, directions * units = 1 is "
    )
    for side, axis, cell in [
        ("down", 0, "batch = 40\N{EN DASH}41, time = 2"),
        ("across", 0, "time = 2, batch = 40\N{EN DASH}41"),
        ("across", 2, "time = 2, directions * units = 1"),
    ]:
        page.select_option(f".pickers [name={side}]", index=axis)
        assert wrong_cells(page) == [cell]
        wrong = page.locator(".cells rect:not(.level0)")
        for edge in "xy":
            assert page.get_attribute(".worst", edge) == wrong.get_attribute(edge)


def test_hovering_gives_a_value_and_its_gate(spoilt):
    page = spoilt("lstm/basic", (0, "lstm/grad/kernel_l0", (0, 5), 0.1))
    size = page.text_content(".size")
    in_map, in_profile, _ = page.locator(".readout").all()
    page.hover(".cells rect >> nth=5")
    expect(in_map).to_have_text(f"input features = 0, gates * units = 5 (gate c): {size}")
    page.hover(".cells rect >> nth=0")
    expect(in_map).to_contain_text("gates * units = 0 (gate i): 0")
    page.locator(".profile").last.locator(".hover").nth(5).hover()
    expect(in_profile).to_have_text(f"gates * units = 5 (gate c): {size}")


def test_the_charts_keep_their_type_size_on_a_phone(spoilt):
    page = spoilt("lstm/tail-batch", (0, Y, ..., 0.1), size=PHONE)
    for chart in page.locator("figure [role=img]").all():
        box = chart.bounding_box()
        assert box["x"] + box["width"] <= PHONE["width"]
        assert box["width"] == pytest.approx(float(chart.get_attribute("width")), rel=0.02)


def test_growth_names_its_tensor_and_a_worse_one(spoilt):
    bias = "lstm/grad/bias_l0"
    page = spoilt("lstm/c0", (0, Y, ..., 0.01), (1, bias, 0, 100))
    growth = page.locator("figure:has(.growth)")
    expect(growth.locator("figcaption")).to_contain_text(f"Growth of {Y} ")
    expect(growth.locator(".own title")).to_contain_text([f"step 0, {Y}: ", f"step 1, {Y}: 0"])
    expect(growth.locator(".readout")).to_contain_text(f"step 1, {bias}: ")


def test_nan_is_shown(spoilt):
    page = spoilt("lstm/basic", (0, Y, (0, 1, 0), math.nan))
    expect(page.locator(".size")).to_have_text("NaN or ∞")
    expect(page.locator(".cells .level8")).to_contain_text("NaN or ∞")
    for chart in ".profile", ".growth":
        expect(page.locator(f"{chart} .level8").first).to_be_visible()


def test_an_inexact_integer_is_not_called_nan(spoilt):
    page = spoilt("sharded/dense-empty-shard", (0, "dense/placement/kernel.shapes", (0, 0), 1))
    expect(page.locator(".size")).to_have_text("not exact")
    expect(page.locator(".account")).not_to_contain_text("NaN")


def test_colours_and_the_log_scale(show):
    growth = [(0, 0.0), (1, 0.1), (2, 10.0), (3, 1000.0), (4, None)]
    page = opened(show(report(failure([[0.0, 1.0], [1.5, None]], growth, gate="expected"))))
    expect(page.locator(".cells rect")).to_have_class(["level0", "level1", "level2", "level8"])
    zero, tenth, ten, thousand, nan = (
        float(dot.get_attribute("cy")) for dot in page.locator(".growth circle").all()
    )
    assert zero > tenth > ten > thousand > nan >= 0
    assert tenth - ten == pytest.approx(ten - thousand)
    assert float(page.get_attribute(".growth .limit", "y1")) == pytest.approx((tenth + ten) / 2)


def test_a_stored_map_without_axes_says_that_they_are_merged(show):
    old = failure([[0.0] * 3] * 22 + [[0.0, 5.0, 0.0]])
    found = replace(old.divergence, shape=(67, 4, 3), index=(66, 3, 1))
    page = opened(show(report(replace(old, divergence=found))))
    assert wrong_cells(page) == ["axes 0 to 1, merged = 264\N{EN DASH}267, axis 2 = 1"]
    assert page.get_attribute(".worst", "y") == page.get_attribute(".cells .level2", "y")


@pytest.mark.parametrize(
    ("fields", "figures"),
    [
        ({"heat": [], "growth": []}, 0),
        ({"heat": [[]], "growth": [(0, None)]}, 1),
        ({"heat": [[1.0], [], [-1.0, math.nan]], "growth": [(3, 0.0), (3, -1.0)]}, 1),
        ({"heat": [[1e308]], "growth": [(9, 1e308), (-2, 5e-324), (0, math.inf)]}, 2),
        ({"shape": (), "index": (), "expected": math.inf}, 1),
        ({"index": (7, -1), "worst_tensors": ("a", "b", "c")}, 1),
        ({"axes": (Axis("alone", 5, []),)}, 1),
    ],
)
def test_numbers_that_do_not_fit_leave_their_chart_out(show, fields, figures):
    odd = failure(worst=math.nan)
    page = opened(show(report(replace(odd, divergence=replace(odd.divergence, **fields)))))
    assert page.locator("figure").count() == figures
