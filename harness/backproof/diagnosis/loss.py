"""Tell a wrong gradient of the loss from a wrong backward pass of the layer before it.

No golden holds the loss's gradient, so its error first shows in the last node.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from backproof.backends.numpy import NumpyBackend
from backproof.diagnosis.evidence import Failure, evenly
from backproof.interface.replay import Replay
from backproof.judge.finite_difference import isolate
from backproof.model.case import Case, passed_on
from backproof.results.case import Finding
from backproof.tensors.arrays import Tensors
from backproof.tensors.names import role, with_role

SAMPLED = 3
Rerun = Callable[[Case, str], Replay]


def blame_loss(finding: Finding, failures: Sequence[Failure], rerun: Rerun) -> Finding:
    """Retitle an unnamed finding if its failures go away with the loss. Never raises."""
    if finding.faults or not all(f.golden.case.loss and f.phase == "backward" for f in failures):
        return finding
    try:
        if not all(_only_with_the_loss(failure, rerun) for failure in evenly(failures, SAMPLED)):
            return finding
    except Exception:  # The finding stands as it was.
        return finding
    losses = " and ".join(sorted({str(failure.golden.case.loss) for failure in failures}))
    return replace(
        finding,
        title=f"the backward pass is wrong in {losses}",
        who="the loss: with its right gradient given in its place, the layers' gradients are right",
    )


def _only_with_the_loss(failure: Failure, rerun: Rerun) -> bool:
    """The step is also rerun as it is, since a bug that needs earlier steps would vanish too."""
    assert failure.first is not None
    number = failure.first[0].step
    wanted = [t for t, _ in failure.given if t.step == number and role(t.name).phase == "backward"]

    def is_right(case: Case) -> bool:
        known = case.initial.keys() | case.steps[0].tensors.keys() | passed_on(case)
        case = replace(case, strides={k: v for k, v in case.strides.items() if k in known})
        found = rerun(case, failure.result.dtype).steps[0]
        return all(target.worst(found[target.name]) <= 1 for target in wanted)

    alone = isolate(failure.golden.case, failure.replay.steps, number)
    return is_right(_without_loss(alone, failure.golden.expected[number])) and not is_right(alone)


def _without_loss(case: Case, expected: Tensors) -> Case:
    y, tensors = f"{case.nodes[-1].name}/output/y", dict(case.steps[0].tensors)
    _, dy = NumpyBackend().make_loss(str(case.loss), "float64")(expected[y], tensors.pop("label"))
    upstream = with_role(y, "upstream")
    tensors[upstream] = tensors.get(upstream, 0) + dy
    return replace(case, loss=None, steps=(replace(case.steps[0], tensors=tensors),))
