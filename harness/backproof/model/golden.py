"""A case together with the values that a right backend gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from backproof.model.case import Case
from backproof.model.plan import StepPlan, Survey, survey
from backproof.model.recipe import Recipe
from backproof.tensors.arrays import Array, Tensors

SHARES = 2.0 ** ((np.arange(256) - 128) / 4)
"""An element's scale over its tensor's, for each byte that can stand for it: quarter octaves."""


def encode_scales(scales: Array, whole: float) -> Array:
    """Round up to the next of `SHARES`, and return its index."""
    with np.errstate(divide="ignore"):
        quarters = np.log2(scales / (whole or 1))
    quarters *= 4
    return np.asarray(np.clip(np.ceil(quarters) + 128, 0, 255), np.uint8)


@dataclass(frozen=True, eq=False)
class Golden:
    case: Case
    expected: Mapping[int, Tensors]
    """For each checked step, its tensors in the order of their computation."""
    scales: Mapping[int, dict[str, float]]
    """For each expected tensor, the size that its tolerance is measured against."""
    dtypes: tuple[str, ...]
    """The dtypes in which the case is sharp and stable."""
    provenance: dict[str, str] = field(default_factory=dict)
    element_scales: Mapping[str, dict[int, Tensors]] = field(default_factory=dict)
    """For each dtype, step and tensor, flat, as `encode_scales` gives them. Format 1 has none."""
    float32_as: str = "float32"
    """The dtype whose tolerance a float32 run gets. It is not stored."""
    recipe: Recipe | None = None
    """What a large case is drawn from. Its mappings compute their values on first use."""

    def judged_in(self, tensor: str, dtype: str) -> str:
        """The dtype whose tolerance a tensor gets in a run."""
        if dtype == "float32":
            return self.float32_as
        # A model's masters and slots are float32, but as inexact as the gradients that move them.
        return dtype if self.case.nodes else self.case.dtype_of(tensor, dtype)

    @cached_property
    def survey(self) -> Survey:
        return survey(self.case)

    @property
    def plans(self) -> list[StepPlan]:
        return self.survey.plans
