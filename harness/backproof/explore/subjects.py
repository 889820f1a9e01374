"""What a search is about: its ops, dtypes and limits, checked before any backend starts."""

from collections.abc import Iterable

from backproof.explore.choices import Choice
from backproof.explore.dice import Dice
from backproof.explore.drafts import Subject, draw
from backproof.explore.limits import Limits, split
from backproof.explore.options import SUBJECTS
from backproof.results.run import Search
from backproof.system.errors import BackproofError
from backproof.system.suggestions import did_you_mean

SAMPLES = 60


def subjects_of(search: Search) -> list[Subject]:
    """Every op comes once before any comes in its second dtype."""
    for kind in search.ops:
        if kind not in SUBJECTS:
            hint = did_you_mean(kind, SUBJECTS) or f" Known: {', '.join(SUBJECTS)}."
            raise BackproofError(f"{kind!r} is no op or optimizer.{hint}")
    kinds, dtypes = list(dict.fromkeys(search.ops or SUBJECTS)), search.dtypes
    limits = _limits(search.where, kinds) if search.where else Limits()
    subjects = [
        Subject(kind, dtypes[(place + turn) % len(dtypes)], limits)
        for turn in range(len(dtypes))
        for place, kind in enumerate(kinds)
    ]
    for subject in subjects[: len(kinds)] if search.where else ():
        draw(subject, Dice())  # which raises if the limits allow no case
    return subjects


def choices_of(kinds: Iterable[str]) -> dict[str, Choice]:
    """Those of the op itself and of its case. Some are only offered after others."""
    drafts = (
        draw(Subject(kind, "float16", Limits()), Dice(n)) for kind in kinds for n in range(SAMPLES)
    )
    return {name: choice for draft in drafts for name, choice in draft.offered.items()}


def _limits(texts: Iterable[str], kinds: list[str]) -> Limits:
    offered = choices_of(kinds)
    for name, _ in map(split, texts):
        if name not in offered:
            own = (name for name in offered if "." not in name)
            hint = did_you_mean(name, offered)
            raise BackproofError(
                f"--where names {name}, which is no choice of {', '.join(kinds[:3])}"
                f"{' or the others' * bool(kinds[3:])}.{hint} Known: {', '.join(own)}."
            )
    numbers = {k for k, v in offered.items() if v.is_size or type(v.draw(Dice())) is int}
    return Limits.parsed(texts, numbers.__contains__)
