"""Where an error sits: in which pass, and in which part of a tensor."""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

import numpy as np

from backproof.diagnosis.evidence import Failure
from backproof.model.options import op_of
from backproof.model.traits import VECTOR
from backproof.tensors.arrays import Array
from backproof.tensors.names import parse, role, role_of

PASSES = {
    "placement": "the placement",
    "forward": "the forward pass",
    "backward": "the backward pass",
    "update": "the update",
}
TENSORS_TRIED = 8


def where(failure: Failure) -> str:
    assert failure.first is not None
    first = failure.first[0]
    notes = [f"{PASSES[failure.phase]}, first in {first.name}"]
    if earlier := [step for step in failure.golden.expected if step < first.step]:
        notes.append(
            "from the second step on" if first.step == 1 else f"right up to step {earlier[-1]}"
        )
    # dx mixes all gates, so a pattern may show only in a later tensor of the same pass.
    for target, actual in islice(failure.wrong(), TENSORS_TRIED):
        same_pass = role(target.name).phase == failure.phase
        same_node = parse(target.name).node == parse(first.name).node
        if (
            same_pass
            and same_node
            and target.step == first.step
            and actual.shape == target.expected.shape
        ):
            wrong = target.ratios(actual) > 1
            # Where the right value is zero, many wrong kernels are right by accident.
            informative = wrong | (abs(target.expected) > target.tolerances())
            patterns = list(_patterns(wrong, informative, *_axes(failure, target.name)))
            if not patterns and failure.subject == "function":
                patterns = list(_spans(wrong, informative))
            if patterns:
                subject = "" if target is first else f"{target.name} is wrong "
                notes.append(subject + " and ".join(patterns))
                break
    return "; ".join(notes)


def _axes(failure: Failure, tensor: str) -> tuple[Sequence[str], str]:
    """A tensor's axes and gates. A placement is named after a tensor, but has none of its axes."""
    if failure.node is None or role_of(tensor) in ("loss", "placement"):
        return (), ""
    op, name = op_of(failure.node), parse(tensor).tensor
    return list(takewhile(lambda axis: axis != "...", op.axes(name))), op.blocks(name)


def _along(mask: Array, axis: int, blocks: int = 0) -> Array:
    """Whether anything is set at each position of an axis, or in each of its equal blocks."""
    return np.asarray(np.moveaxis(mask, axis, 0).reshape(blocks or mask.shape[axis], -1).any(1))


def _spans(wrong: Array, informative: Array) -> Iterator[str]:
    """For axes without names: those along which the wrong elements fill one short stretch."""
    for axis in range(wrong.ndim if wrong.sum() > 2 else 0):
        bad, seen = (_along(mask, axis) for mask in (wrong, informative))
        first, last = np.flatnonzero(bad)[[0, -1]]
        if bad[first : last + 1].all() and 2 * bad.sum() <= seen.sum():
            span = f"index {first}" if first == last else f"indices {first} to {last}"
            yield f"only at {span} of axis {axis}"


def _patterns(wrong: Array, informative: Array, axes: Sequence[str], gates: str) -> Iterator[str]:
    if not wrong.ndim:
        return
    if gates:
        bad, seen = (_along(mask, -1, len(gates)) for mask in (wrong, informative))
        if (seen & ~bad).any():
            names = " and ".join(gate for gate, off in zip(gates, bad, strict=True) if off)
            yield f"only in the block of gate {names}"
    if wrong.sum() < 2:
        return
    if "time" in axes:
        bad, seen = (_along(mask, axes.index("time")) for mask in (wrong, informative))
        first, last = np.flatnonzero(bad)[[0, -1]]
        if seen[:first].any() and (bad == seen)[first:].all():
            yield f"only at time steps from {first} on"
        elif seen[last + 1 :].any() and (bad == seen)[: last + 1].all():
            yield f"only at time steps up to {last}"
    if "batch" in axes:
        bad, seen = (_along(mask, axes.index("batch")) for mask in (wrong, informative))
        if seen[0] and not bad[0] and (bad == seen)[1:].all():
            yield "only in samples after the first"
    for unit, bad in (("element", wrong.ravel()), ("column", _along(wrong, -1))):
        edge = len(bad) // VECTOR * VECTOR
        if 0 < edge < len(bad):
            if not bad[:edge].any() and bad[edge:].mean() > 0.5:
                yield f"only in the tail past a multiple of {VECTOR}, from {unit} {edge} on"
                return
            if not bad[edge:].any() and bad[:edge].mean() > 0.9:
                yield f"only in whole blocks of {VECTOR}, before {unit} {edge}"
                return
