"""Weights that start out equal, which drawn ones never are.

Code that finds tensors by value merges them, and code that skips zeros or divides by a norm or a
range goes wrong on them. Each case trains, since the updates must then tell them apart.
"""

from collections.abc import Iterator

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.ops import OPS
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases.optimizers import GRADIENT, GUARD, LEVEL, RATES, SGD, row
from backproof_gen.cases.specimens import RULES, SPECIMENS, Specimen

ZERO = Draw(high=0, kind="positive")
CONSTANT = Draw(low=0.25, high=0.25, kind="positive")


def cases() -> Iterator[Case]:
    yield from _layers()
    yield from _optimizers()


def _trained(specimen: Specimen, name: str, about: str, **weights: Data) -> Case:
    initial = {f"{specimen.op}/weight/{key}": data for key, data in weights.items()}
    steps = [specimen.tensors()] * 2
    return specimen.case(name, about, steps, 0.25, optimizer=optimizer("sgd"), initial=initial)


def zero_weights(specimen: Specimen, **others: Data) -> Case:
    return _trained(specimen, "zero-weights", "The weights start at zero.", **{"*": ZERO}, **others)


def constant_weights(specimen: Specimen) -> Case:
    about = "All the weights start at one value."
    return _trained(specimen, "constant-weights", about, **{"*": CONSTANT})


def _layers() -> Iterator[Case]:
    for specimen in (s for s in SPECIMENS.values() if OPS[s.op].weights):
        # A direction of zeros has no unit vector.
        drawn = {"direction": Draw()} if specimen.op == "weightnorm_dense" else {}
        yield zero_weights(specimen, **drawn)
        if OPS[specimen.op].carries:  # Then the kernels have one shape too.
            specimen = specimen.but({"features": (specimen.options["units"],)})
        yield constant_weights(specimen)

    line = draw(Draw(low=0.25), (4,), seed_of("equal-lines"))
    about = "All units have the same weights."
    yield _trained(SPECIMENS["dense"], "equal-columns", about, kernel=np.tile(line[:, None], 5))
    about = "All rows have the same values, but only those that are looked up get a gradient."
    yield _trained(SPECIMENS["embedding"], "equal-rows", about, table=np.tile(line, (5, 1)))
    attention = SPECIMENS["attention"]
    yield attention.case(
        "equal-keys",
        "Every score ties for the maximum, as behind a projection that starts at zero.",
        [attention.tensors() | {"attention/input/key": np.tile(line, (2, 5, 1))}],
    )
    kernel = draw(Draw(), (4, 4), seed_of("cloned-layers"))
    yield case(
        "model/cloned-layers",
        "Two layers are copies of each other, and are trained apart.",
        nodes=[node("dense", name, units=4, activation="tanh") for name in ("first", "second")],
        initial={"*/kernel": kernel, "*/bias": line / 2},
        loss="mse",
        optimizer=optimizer(**RULES["momentum"]),
        steps=[step({"first/input/x": (5, 4)}, learning_rate=rate) for rate in (2, 1)],
    )


def _optimizers() -> Iterator[Case]:
    twin = draw(Draw(), (2, 3), seed_of("twin"))
    weights: dict[str, Data] = {"one": twin, "twin": twin, "zeros": np.zeros((2, 3))}
    for name, rule in RULES.items():
        gradients = {f"params/grad/{k}": LEVEL if name == "lion" else GRADIENT for k in weights}
        yield case(
            f"optimizer/{name}-equal-tensors",
            "Two tensors start out equal and one at zero. Each has its own gradients and slots.",
            optimizer=optimizer(**rule),
            initial={f"params/weight/{key}": data for key, data in weights.items()},
            steps=[step(gradients, learning_rate=rate) for rate in RATES[:2]],
        )
    for name, options in (("tensor", {}), ("guard", GUARD)):
        yield row(
            f"sgd-clip-{name}-zero-norm",
            "The first gradients have a norm of zero, by which clipping must not divide.",
            SGD | options | {"clip_norm": 1.25},
            weights={"matrix": Draw((2, 3)), "vector": Draw((5,))},
            scales=(0, 1),
            rates=RATES[:2],
        )
