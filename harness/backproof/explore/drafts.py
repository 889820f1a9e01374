"""Draw a whole case, or build one again with some of its choices changed."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from backproof.explore.choices import Choice, Picker, Values, listed
from backproof.explore.data import Filling, draw_filling, fill
from backproof.explore.dice import SMALL, Dice
from backproof.explore.graphs import draw_graph
from backproof.explore.leaves import leaves, with_leaf
from backproof.explore.limits import Limits
from backproof.explore.outline import Outline
from backproof.explore.updates import draw_update
from backproof.generate.drawing import seed_of
from backproof.model.case import Case
from backproof.model.plan import Survey, survey
from backproof.ops import OPS
from backproof.system.errors import BackproofError, InvalidCase
from backproof.tensors.dtypes import HALF

BUDGET, MOST = 50_000, 2**24
"""Elements of a case: what a draw aims at, and what pinned sizes may bring it to."""
ATTEMPTS = 300
DRAWN_ID = re.compile(r"\w+/drawn-[0-9a-f]{12}")


class Subject(NamedTuple):
    """An op or optimizer in one dtype, within the user's limits."""

    kind: str
    dtype: str
    limits: Limits


class Draft:
    """A case with the choices that made it. Raises `InvalidCase` if they make none."""

    def __init__(self, subject: Subject, picker: Picker, seed: int) -> None:
        draw = draw_graph if subject.kind in OPS else draw_update
        try:
            self.outline: Outline = draw(picker, subject.kind, subject.dtype in HALF)
        except ValueError as error:
            raise InvalidCase(str(error)) from None
        self._filling: Filling = draw_filling(picker, self.outline)
        self.subject, self.seed = subject, seed
        self.values: Values = picker.values
        self.picked: Values = picker.picked
        """Defaults included."""
        self.offered: dict[str, Choice] = picker.offered

    @cached_property
    def case(self) -> Case:
        about, (kind, dtype) = listed(self.values), (self.subject.kind, self.subject.dtype)
        id = f"{kind}/drawn-{seed_of(about, dtype, self.seed) >> 16:012x}"
        # Eight bits are exact in both 16-bit types, so that ties stay ties and no new ones arise.
        case = fill(self.outline, self._filling, id, self.seed, 8 if dtype in HALF else 24)
        return replace(case, about=f"Drawn in {dtype} with {about}.")

    @cached_property
    def survey(self) -> Survey:
        if self.outline.elements > MOST:
            raise InvalidCase(
                f"it has {self.outline.elements:,} elements, and the limit is {MOST:,}"
            )
        return survey(self.case)

    def with_values(
        self, values: Mapping[str, Any], seed: int | None = None, dtype: str | None = None
    ) -> "Draft | None":
        """Exactly these choices, if they are valid."""
        subject = self.subject._replace(dtype=dtype or self.subject.dtype)
        try:
            draft = Draft(subject, Picker(values, subject.limits, None), seed or self.seed)
            return draft if draft.survey else None
        except InvalidCase:
            return None


def draw(
    subject: Subject,
    dice: Dice,
    held: Mapping[str, Any] = {},
    *,
    plain: bool = False,
    attempts: int = ATTEMPTS,
) -> Draft:
    """The choices in `held` are kept. A `plain` draw makes no choice that has a default."""
    seed, reasons = dice.between(0, 2**48), []
    for _ in range(attempts):
        try:
            draft = Draft(subject, Picker(held, subject.limits, dice, plain=plain), seed)
            if (draft := within_budget(draft, dice, held)).survey:
                return draft
        except InvalidCase as error:
            reasons.append(str(error).partition("': ")[2] or str(error))
    reason = max(reasons, key=reasons.count)
    raise NothingValid(f"{attempts} draws gave no valid {subject.kind}. Most often: {reason}")


class NothingValid(BackproofError):
    """The limits contradict the declaration, or each other."""


def within_budget(draft: Draft, dice: Dice, held: Collection[str]) -> Draft:
    """Make sizes small, one at a time, so that the others stay as large as they were drawn."""
    for name, path in dice.shuffled(list(_reducible(draft, held))):
        if draft.outline.elements <= BUDGET:
            break
        for _ in range(4) if name in draft.values else ():
            values = draft.values | {name: with_leaf(draft.values[name], path, dice.small())}
            with suppress(InvalidCase):
                draft = Draft(draft.subject, Picker(values, draft.subject.limits, None), draft.seed)
                break
    limits = draft.subject.limits
    if draft.outline.elements > (most := MOST if held or limits.by_name else 4 * BUDGET):
        raise InvalidCase(f"it has over {most:,} elements")
    return draft


def _reducible(draft: Draft, held: Collection[str]) -> Iterator[tuple[str, tuple[int, ...]]]:
    for name, value in draft.values.items() if draft.outline.elements > BUDGET else ():
        sized = draft.offered[name].is_size or isinstance(value, tuple) or name == "steps"
        if sized and name not in held:
            yield from ((name, path) for path, size in leaves(value) if size > SMALL)
