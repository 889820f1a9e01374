"""Group a search's failures by their causes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from backproof.explore.causes import Cause
from backproof.explore.judging import Verdict
from backproof.explore.lanes import Trier


def by_symptom(failures: Iterable[Verdict]) -> list[list[Verdict]]:
    """Each list has the easiest to study first."""
    alike: dict[object, list[Verdict]] = defaultdict(list)
    for verdict in sorted(failures, key=lambda verdict: verdict.size):
        alike[verdict.symptom].append(verdict)
    return list(alike.values())


def causes_of(
    failures: Iterable[Verdict], trier: Trier, dtypes: Sequence[str], has_time: Callable[[], bool]
) -> list[Cause]:
    """Of failures with one symptom. Once the time is up, those of one op stay together."""
    causes: list[Cause] = []
    for verdict in failures:
        cause = Cause(verdict, trier, has_time)
        cause.isolate()
        known = next((one for one in causes if _explains(one, cause, has_time())), None)
        if not known:
            cause.shrink(to_float32="float32" in dtypes)
            known = next((one for one in causes if one.covers(cause.smallest)), None)
        if known:
            known.others.append(verdict)
        else:
            cause.describe()
            causes.append(cause)
    return causes


def _explains(known: Cause, new: Cause, has_time: bool) -> bool:
    """A failure has a known cause if it has what that needs, and passes without.

    An exception has it by its message.
    """
    if new.smallest.result.status == "error":
        return True
    if not has_time:
        return known.draft.subject.kind == new.draft.subject.kind
    without = {name: value for name, value in new.draft.values.items() if name not in known.needs}
    return known.covers(new.smallest) and not new.keep(without)
