"""Build the case of one op that is called on several sets of inputs in turn."""

from collections.abc import Mapping, Sequence
from typing import Any

from backproof import Case
from backproof.generate.filling import Data
from backproof.tensors.names import qualify
from backproof_gen import Draw, case, node, step

# Away from zero, so that each element's slope shows.
UPSTREAM = Draw(low=0.25)


def passes(
    id: str,
    about: str,
    op: str,
    inputs: Sequence[Mapping[str, Data]],
    *,
    upstream: Draw = UPSTREAM,
    **options: Any,
) -> Case:
    """A forward and a backward pass on each of the `inputs`."""
    steps = [step(qualify(one, op, "input") | {f"{op}/upstream/y": upstream}) for one in inputs]
    return case(id, about, nodes=[node(op, **options)], steps=steps)
