"""A large golden: a recipe, and samples that vouch for what the reference computes from it."""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import msgspec
import numpy as np

from backproof.generate.drawing import seed_of
from backproof.generate.patterns import draw_indices
from backproof.generate.recipes import build, digest_of
from backproof.generate.reference import Reference
from backproof.model.golden import SHARES, Golden
from backproof.model.options import with_defaults
from backproof.model.recipe import Pattern, Recipe
from backproof.model.spec import Plain
from backproof.results.tolerance import STANDARD
from backproof.store.codec import read_json, read_numbers
from backproof.store.hdf5 import pack, unpack
from backproof.store.seal import FORMAT, Unreadable, seal_of, unseal
from backproof.system.errors import BackproofError, InvalidCase
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.dtypes import DTYPES, HALF

SAMPLES = 1024
"""For a whole golden. Each tensor has an equal share, and at least its first and last element."""
OCTAVE, STRAYS = 4, 0.1
"""This share of the sampled scales may be off by more than that many quarter octaves."""


class Contents(Plain, frozen=True):
    dtypes: tuple[str, ...]
    provenance: dict[str, str]
    inputs: str
    """The SHA-256 of the arrays that the recipe gives."""


@dataclass(frozen=True)
class Sampled:
    """Arrays run over the checked steps, and in each over its tensors in computation order."""

    recipe: Recipe
    contents: Contents
    scales: Array
    samples: Array
    sample_scales: Array
    """The samples' element scales: a row for float32 and float64, and one for 16 bits."""


class _Positions:
    """Which elements of which tensors are sampled."""

    def __init__(self, reference: Reference) -> None:
        plans, self.at = reference.plans, {}
        count = max(2, SAMPLES // sum(map(len, plans.values())))
        for step, name in ((step, name) for step, names in plans.items() for name in names):
            last, seed = int(np.prod(plans[step][name].shape)) - 1, seed_of("sample", step, name)
            self.at[step, name] = draw_indices(Pattern(), (count,), seed, 0, last)
        ends = pairwise([0, *accumulate(map(len, self.at.values()))])
        self.part = {place: slice(*pair) for place, pair in zip(self.at, ends, strict=True)}
        self.count = count * len(self.at)

    def take(self, steps: dict[int, Tensors]) -> Array:
        return np.concatenate([steps[n][name].flat[at] for (n, name), at in self.at.items()])

    def codes(self, reference: Reference, half: bool) -> Array:
        return np.concatenate([reference.codes(half, *place)[at] for place, at in self.at.items()])


def sample(
    recipe: Recipe, reference: Reference, expected: dict[int, Tensors], contents: Contents
) -> Sampled:
    """`expected` is what the recorder computed."""
    positions = _Positions(reference)
    scales = np.array([reference.scales[step][name] for step, name in positions.at])
    codes = np.stack([positions.codes(reference, half) for half in (False, True)])
    return Sampled(recipe, contents, scales, positions.take(expected), codes)


def encode(sampled: Sampled) -> bytes:
    texts = {"recipe": sampled.recipe, "contents": sampled.contents}
    arrays = {name: np.array(msgspec.json.encode(value)) for name, value in texts.items()}
    arrays |= {name: getattr(sampled, name) for name in ("scales", "samples", "sample_scales")}
    body = pack(arrays)
    return seal_of(body, FORMAT) + body


def read(data: bytes) -> Sampled:
    unseal(data)
    with unpack(data) as datasets:
        recipe = read_json(datasets, "recipe", Recipe)
        contents = read_json(datasets, "contents", Contents)
        arrays = [read_numbers(datasets, k) for k in ("scales", "samples", "sample_scales")]
    if not contents.dtypes or not set(contents.dtypes) <= set(DTYPES):
        raise Unreadable(f"its dtypes must be among {', '.join(DTYPES)}")
    return Sampled(recipe, contents, *arrays)


def decode(data: bytes) -> Golden:
    """Draw the inputs. The rest is computed, and checked against the samples, on first use."""
    sampled = read(data)
    try:
        recipe = msgspec.structs.replace(sampled.recipe, spec=with_defaults(sampled.recipe.spec))
        reference = Vouched(replace(sampled, recipe=recipe))
    except InvalidCase as error:
        raise Unreadable(f"invalid recipe: {error}") from None
    golden = reference.golden(sampled.contents.dtypes)
    return replace(golden, provenance=sampled.contents.provenance, recipe=recipe)


class Vouched(Reference):
    """Raises `BackproofError` rather than give numbers that are not the recorded ones."""

    def __init__(self, sampled: Sampled) -> None:
        super().__init__(build(sampled.recipe))
        self.sampled, self.positions = sampled, _Positions(self)
        count, places = self.positions.count, self.positions.at
        shapes = sampled.scales.shape, sampled.samples.shape, sampled.sample_scales.shape
        if shapes != ((len(places),), (count,), (2, count)) or sampled.sample_scales.dtype != "u1":
            raise Unreadable("its samples do not fit the tensors of its recipe")
        if digest_of(self.case) != sampled.contents.inputs:
            raise self._mismatch("the inputs that its seeds give here are not the recorded ones")
        self.scales = {step: {} for step in self.plans}
        for (step, name), scale in zip(places, sampled.scales.tolist(), strict=True):
            self.scales[step][name] = scale

    def compute(self) -> dict[int, Tensors]:
        expected = super().compute()
        errors = abs(self.positions.take(expected) - self.sampled.samples)
        for (step, name), part in self.positions.part.items():
            scales = self.scales[step][name] * SHARES[self.sampled.sample_scales[0, part]]
            if not (errors[part] <= STANDARD.absolute("float64", scales)).all():
                raise self._mismatch(
                    f"the reference's {name} in step {step} is not the recorded one"
                )
        return expected

    def element_scales(self, dtype: str) -> dict[int, Tensors]:
        half = dtype in HALF
        apart = self.positions.codes(self, half).astype(int) - self.sampled.sample_scales[int(half)]
        if np.mean(abs(apart) > OCTAVE) > STRAYS:
            raise self._mismatch(f"the scales for {dtype} are not the recorded ones")
        return super().element_scales(dtype)

    def _mismatch(self, what: str) -> BackproofError:
        return BackproofError(
            f"{self.case.id}: {what}, with NumPy {np.__version__}. "
            "That is no fault of the backend. Reinstall backproof and NumPy, or report it."
        )
