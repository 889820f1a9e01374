"""Print which goldens and option values the frameworks other than TensorFlow confirm.

The figures come from the baselines. CI holds each backend to its own, so a result that is not
listed there is a pass.
"""

from collections import defaultdict
from pathlib import Path

from backproof.gate.baseline import read_baseline
from backproof.ops import OPS, OPTIMIZERS
from backproof.ops.declaration import declared
from backproof.store.suite import Suite

BASELINES = Path(__file__).parents[1] / "baselines"


def option_values(case):
    if all(step.mode == "infer" for step in case.steps):
        return set()  # ignoring a dropout mask confirms nothing about it
    used = [(node.op, node.options) for node in case.nodes]
    used += [(case.optimizer.kind, case.optimizer.options)] if case.optimizer else []
    return {
        (kind, t.phrase)
        for kind, options in used
        for t in declared(OPS | OPTIMIZERS, kind, options).traits()
    } | {(kind, "") for kind, _ in used}


def table():
    suite = Suite()
    cases = {id: suite.load(id).case for id in suite.ids}
    lines = ["| Backend | Scope | Passes | Shows a fault | Unsupported |", "|---|---|---|---|---|"]
    confirmed = defaultdict(set)
    for path in sorted(BASELINES.glob("*.toml"), key=lambda path: path.stem):
        baseline = read_baseline(path)
        listed = {
            id: {
                s
                for entry, _ in baseline.entries
                if entry.covers(id, "float32")
                for s in entry.status
            }
            for id in cases
        }
        passed = {id for id, statuses in listed.items() if not statuses}
        faults = sum(bool(statuses - {"unsupported"}) for statuses in listed.values())
        counts = f"{len(passed)} | {faults} | {len(cases) - len(passed) - faults}"
        lines.append(f"| `{path.stem}` | {baseline.scope} | {counts} |")
        if path.stem != "keras":
            confirmed[baseline.scope] |= passed

    whole, forward = confirmed["training"], confirmed["forward"] - confirmed["training"]
    lines += [
        "",
        f"Outside TensorFlow, {len(whole)} of the {len(cases)} goldens "
        f"({len(whole) / len(cases):.0%}) "
        f"are confirmed whole, and {len(forward)} more ({len(forward) / len(cases):.0%}) in their "
        "forward pass only.",
        "",
        "| Op or optimizer | Confirmed in the forward pass only | Confirmed by nobody else |",
        "|---|---|---|",
    ]
    every, strong, weak = (
        {value for id in ids for value in option_values(cases[id])}
        for ids in (cases, whole, forward)
    )
    for kind in sorted({kind for kind, _ in every - strong}):
        cells = [
            sorted(p for k, p in values if k == kind)
            for values in (weak - strong, every - strong - weak)
        ]
        texts = ["all of it" if "" in cell else ", ".join(f"`{p}`" for p in cell) for cell in cells]
        lines.append(f"| `{kind}` | {texts[0]} | {texts[1]} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(table(), end="")
