"""Record a large case with Keras, and keep samples of it."""

from dataclasses import replace

from backproof.backends.numpy import NumpyBackend
from backproof.generate.calibration import Refused
from backproof.generate.noise import noisy_replay
from backproof.generate.recipes import build, digest_of
from backproof.generate.reference import Reference
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.judge.sharpness import role_sharpness
from backproof.model.golden import Golden
from backproof.model.recipe import Recipe
from backproof.store.large import Contents, Sampled, sample
from backproof.tensors.dtypes import HALF
from backproof_gen.recorder import Recorder


def record_large(recorder: Recorder, recipe: Recipe) -> Sampled:
    """Raises `Refused` unless the reference gives every one of Keras's elements."""
    case = build(recipe)
    expected, reference = recorder.expected(case), Reference(case)
    golden = replace(reference.golden(), expected=expected)
    for dtype in ("float64", "float32"):
        if reason := _unsuitable(golden, dtype):
            raise Refused(f"in {dtype}, {reason}")
    dtypes = ("float32", "float64", *(d for d in HALF if not _unsuitable(golden, d)))
    contents = Contents(dtypes, recorder.provenance(case), digest_of(case))
    return sample(recipe, reference, expected, contents)


def _unsuitable(golden: Golden, dtype: str) -> str | None:
    plain = judge(golden, replay(NumpyBackend(), golden.case, dtype), dtype)
    if plain.status != "pass":
        return f"the NumPy backend disagrees with Keras: {plain.message}"
    if dtype == "float64":  # It shares its scales with float32.
        return None
    noisy = judge(golden, noisy_replay(golden.case, dtype, 0), dtype)
    if noisy.status != "pass":
        return f"a run with rounding errors fails: {noisy.message}"
    blunt = [role for role, sharpness in role_sharpness(golden, dtype).items() if sharpness <= 1]
    return f"a backend could skip every {blunt[0]} tensor and pass" if blunt else None
