"""How many of the cases for its own ops a backend ran."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from backproof.ops import LOSSES, OPS, RULES
from backproof.ops.cross_entropy import CrossEntropy
from backproof.ops.pointwise_losses import PointwiseLoss
from backproof.results.case import Result


class Share(NamedTuple):
    ran: int
    of: int


class Reach(NamedTuple):
    """Here an optimizer or a loss is an op too, and a case counts once for each dtype."""

    ops: frozenset[str]
    """Those that the backend names, or ran a case of."""
    own: list[Result]
    """The results of the cases that need no other op, in the dtypes in which anything ran."""
    by_op: dict[str, Share]
    """How many of those ran, the smallest share first."""
    declined: bool
    """Whether any case was, for whatever reason."""
    absent: list[str]
    """What was asked for and never ran: `loss`, `optimizer`, or a dtype."""


def needed(uses: Iterable[str], scope: str) -> set[str]:
    """A backend that does not train runs a model without its loss and optimizer."""
    trains = scope == "training"
    return {op for op in uses if trains or not (op in RULES or op in LOSSES)}


def reach_of(results: Sequence[Result], named: Iterable[str], scope: str) -> Reach:
    ran = [result for result in results if result.status != "unsupported"]
    tried = needed((op for result in ran for op in result.uses), scope)
    ops = frozenset(tried | needed(named, scope))
    asked = dict.fromkeys(result.dtype for result in results)
    dtypes = {result.dtype for result in ran} or set(asked)
    own, done, total = [], Counter[str](), Counter[str]()
    for result in results:
        if result.dtype in dtypes and (uses := needed(result.uses, scope)) and uses <= ops:
            own.append(result)
            total.update(uses)
            done.update(uses if result.status != "unsupported" else ())
    order = sorted(total, key=lambda op: (done[op] / total[op], -total[op], op))
    offered = needed({op for result in results for op in result.uses}, scope)
    absent = sorted(set(map(_kind, offered)) - set(map(_kind, tried)) - {"layer"}) if ran else []
    absent += [dtype for dtype in asked if dtype not in dtypes]
    by_op = {op: Share(done[op], total[op]) for op in order}
    return Reach(ops, own, by_op, len(ran) < len(results), absent)


def _kind(op: str) -> str:
    if op in LOSSES or (op in OPS and issubclass(OPS[op], CrossEntropy | PointwiseLoss)):
        return "loss"
    return "optimizer" if op in RULES else "layer"
