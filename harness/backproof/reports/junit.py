"""Reports as JUnit XML, in the attributes of the Jenkins schema (junit-10.xsd)."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from backproof.reports.account import account, outcome, standing
from backproof.reports.wording import conclusion, labels, title
from backproof.results.case import Result
from backproof.results.run import Report
from backproof.system.text import visible

_RAISED = ("error", "crash", "timeout")


def to_junit(reports: Sequence[Report]) -> str:
    root = Element("testsuites", name="backproof")
    root.extend(list(map(_suite, reports, labels(reports))))
    root.attrib |= _counts(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(report: Report, label: str) -> Element:
    suite = Element("testsuite", name=visible(title(report)))
    properties = SubElement(suite, "properties")
    for name, value in ("verdict", report.verdict), ("conclusion", conclusion(report)):
        SubElement(properties, "property", name=name, value=visible(value))
    for result in report.results:
        case = _case(suite, f"{label}.{result.family}", f"{result.case} [{result.dtype}]")
        if standing(result) != "pass":
            case.append(_finding(report, result))
    for number, problem in enumerate(report.problems, 1):
        case = _case(suite, f"{label}.gate", f"problem {number}")
        case.append(_note("failure", "problem", problem, problem))
    if report.verdict == "none":
        # Consumers show a suite of skipped tests, or of none, as a success.
        case = _case(suite, f"{label}.gate", "verdict")
        case.append(_note("error", "no verdict", conclusion(report), conclusion(report)))
    suite.attrib |= {**_counts(suite), "skipped": str(len(suite.findall("testcase/skipped")))}
    return suite


def _case(suite: Element, group: str, name: str) -> Element:
    return SubElement(suite, "testcase", classname=visible(group), name=visible(name), time="0")


def _finding(report: Report, result: Result) -> Element:
    tag = "skipped"
    if result.blocks:
        tag = "error" if result.status in _RAISED else "failure"
    summary = ": ".join(filter(None, [outcome(result), result.message or result.reason]))
    # Output goes here and not in <system-out>, where CI servers obey [[ATTACHMENT|path]].
    body = "\n\n".join(f"{name}:\n{text}" for name, text in account(report, result).items())
    return _note(tag, result.status, summary, body)


def _note(tag: str, kind: str, summary: str, body: str) -> Element:
    note = Element(tag, type=kind, message=visible(summary).partition("\n")[0])
    note.text = visible(body)
    return note


def _counts(parent: Element) -> dict[str, str]:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error"}
    return {name: str(len(parent.findall(f".//{tag}"))) for name, tag in tags.items()}
