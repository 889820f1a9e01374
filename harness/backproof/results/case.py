"""The result of one case in one dtype."""

from typing import Literal, TypeAlias, get_args

from msgspec import Struct

from backproof.tensors.names import family_of

Status: TypeAlias = Literal["pass", "fail", "unsupported", "error", "crash", "timeout"]
STATUSES: tuple[Status, ...] = get_args(Status)
FAILING = ("fail", "error", "crash", "timeout")


class Axis(Struct, frozen=True):
    """One axis of a wrong tensor. Of n blocks, each but the last has ceil(size / n) indices."""

    name: str
    blocks: int
    """How many it has in the heat map."""
    profile: list[float | None]
    """The largest error over tolerance at each index or, on a long axis, in each block."""
    gates: str = ""
    """If it holds several gates, a letter for each."""


class Divergence(Struct, frozen=True):
    """The worst element of the first tensor that is out of tolerance.

    In JSON, a number that is not finite is null.
    """

    step: int
    tensor: str
    index: tuple[int, ...]
    actual: float | None
    expected: float
    tolerance: float
    wrong: int
    """How many elements are out of tolerance."""
    shape: tuple[int, ...]
    heat: list[list[float | None]]
    """Error over tolerance, the last axis across; a cell of a large tensor is a block's worst."""
    growth: list[tuple[int, float | None]]
    """For each checked step, its largest error over tolerance."""
    axes: tuple[Axis, ...] = ()
    """If given, the rows of `heat` count through the blocks of the leading ones, row-major."""
    worst_tensors: tuple[str, ...] = ()
    """The tensor that has each error of `growth`."""
    tensor_growth: list[tuple[int, float | None]] = []
    """As `growth`, for `tensor` alone."""


class Extent(Struct, frozen=True):
    """How badly a case fails. A baseline keeps this, to notice when it gets worse."""

    step: int
    """The first step that has one of `errors`."""
    errors: dict[str, tuple[float | None, int]]
    """Each tensor that uses over half its tolerance, in computation order: its largest error over
    tolerance, and how many elements use that much. Null if not finite, missing or misshapen."""
    steps_off: int = 0
    """The steps that the backend yielded, less those that the case has."""


class Result(Struct, frozen=True):
    case: str
    dtype: str
    status: Status
    worst: float | None = None
    """The largest error as a fraction of its tolerance; null if there is no finite one."""
    message: str = ""
    diagnosis: str | None = None
    divergence: Divergence | None = None
    output: str = ""
    """What the backend printed during this case, and the traceback if it raised."""
    gate: Literal["expected", "unexpected"] | None = None
    """With a baseline: whether it lists this result or forbids it. Null for a plain pass."""
    reason: str = ""
    """The baseline's reason for an expected result, or why the result is unexpected."""
    uses: tuple[str, ...] = ()
    """The case's ops, loss and optimizer."""
    extent: Extent | None = None
    gradients: Literal["compared", "inference", "absent"] | None = None
    """For a case with layers: `absent` if it trains them, but its golden holds no gradient."""
    dump: str | None = None
    """The file that holds this failure's tensors, if one was asked for."""

    @property
    def key(self) -> tuple[str, str]:
        return self.case, self.dtype

    @property
    def family(self) -> str:
        return family_of(self.case)

    @property
    def compared(self) -> bool:
        return self.status in ("pass", "fail")

    @property
    def blocks(self) -> bool:
        """Whether this result fails the run."""
        return self.gate == "unexpected" if self.gate else self.status in FAILING


class Finding(Struct, frozen=True, kw_only=True):
    """Failures that seem to have one cause. A text is empty where nothing is known."""

    title: str
    faults: tuple[str, ...] = ()
    """The catalogued fault that reproduces the numbers, or all those that do so equally."""
    where: str = ""
    what: str = ""
    hint: str = ""
    who: str = ""
    when: str = ""
    why: str = ""
    """For a bug that is not catalogued, a change to the NumPy reference that gives its numbers."""
    results: list[tuple[str, str]]
    """Cases and dtypes, the smallest first. `where` and `who` describe that one."""
