"""A change to the reference that the cases bear out, and how a finding words it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from backproof.diagnosis.evidence import Failure
from backproof.diagnosis.search.change import Hypothesis
from backproof.system.text import plural


@dataclass(eq=False)
class Explanation:
    hypothesis: Hypothesis
    failures: list[Failure]
    """Those whose numbers it reproduces."""
    left: int = 0
    """How many others, in the same pass and op, it does not."""
    exact: bool = True
    """Whether it is right in every failure that it shows in, and in every pass."""
    agreeing: int = 0
    against: int = 0
    """How many of the passing cases that were tried it leaves right, and makes wrong."""
    consistent: bool = True
    """Whether `condition` accounts for those that it makes wrong."""
    condition: str = ""
    equal: Sequence[str] = ()
    """What the change's constant equals in all of its failures."""
    tiles: Sequence[int] = ()
    """Other sizes than the change's tile that fit as well."""
    presumed: list[Failure] = field(default_factory=list)
    """Similar failures that there was no time to check, or that are too blurred to tell."""

    @property
    def complete(self) -> bool:
        return self.exact and not self.left

    def describe(self) -> str:
        change = self.hypothesis.change
        first, _, rest = change.describe().partition("\n")
        site = getattr(change, "site", None)
        if self.hypothesis.phase == "backward" and (site.shared if site else change.in_forward):
            first = f"in the backward pass only, {first}"
        if change.tile and self.tiles:
            sizes = " or ".join(map(str, sorted([change.tile[0], *self.tiles])))
            first += f" (the tile may be {sizes}: these cases cannot tell)"
        checks = [f"reproduces {plural(len(self.failures), 'failure')}"]
        checks += [f"agrees with {plural(self.agreeing, 'passing case')}"] * bool(self.agreeing)
        notes = [f"This change to the NumPy reference {' and '.join(checks)}."]
        notes += [self.condition] * bool(self.condition)
        if self.equal:
            shown = " and ".join(f"`{formula}`" for formula in self.equal)
            notes.append(f"In these cases, the constant equals {shown}.")
        if self.presumed:
            notes.append(f"It is not confirmed on {len(self.presumed)} more.")
        return "\n".join(filter(None, [first, rest, " ".join(notes)]))
