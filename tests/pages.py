"""Small reports for the tests of the HTML page, and ways to read one in a browser."""

from playwright.sync_api import expect

from backproof.results.case import Divergence, Result
from backproof.results.run import Report

PHONE = {"width": 390, "height": 844}
DESKTOP = {"width": 1280, "height": 720}


def report(*results, **fields):
    return Report(**{"backend": "mine", "scope": "training", **fields}, results=list(results))


def passing(case, dtype="float32"):
    return Result(case, dtype, "pass", 0.1)


def failure(heat=((2.0,),), growth=((0, 2.0),), case="lstm/a", dtype="float32", tensor="y", **rest):
    """A failure as the first release stored it, without named axes."""
    shape = (len(heat), len(heat[0])) if heat else ()
    found = Divergence(0, tensor, (0, 0), None, 1.0, 0.1, 1, shape, heat, growth)
    return Result(case, dtype, "fail", divergence=found, **rest)


def opened(page):
    page.locator(".result > summary").first.click()
    expect(page.locator(".account")).to_be_visible()
    return page


def expect_listed(page, cases):
    expect(page.locator(".case")).to_have_text(cases)
