"""A case together with the values that a right backend gives."""

from dataclasses import dataclass, field
from functools import cached_property

from backproof.model.case import Case
from backproof.model.plan import StepPlan, Survey, survey
from backproof.tensors.arrays import Tensors


@dataclass(frozen=True, eq=False)
class Golden:
    case: Case
    expected: dict[int, Tensors]
    """For each checked step, its tensors in the order of their computation."""
    scales: dict[int, dict[str, float]]
    """For each expected tensor, the size that its tolerance is measured against."""
    dtypes: tuple[str, ...]
    """The dtypes in which the case is sharp and stable."""
    provenance: dict[str, str] = field(default_factory=dict)

    @cached_property
    def survey(self) -> Survey:
        return survey(self.case)

    @property
    def plans(self) -> list[StepPlan]:
        return self.survey.plans
