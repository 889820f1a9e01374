"""The multi-tensor momentum contract: four tensors updated together from given velocities.

A kernel that takes them all in one call must agree with one call for each.
"""

from collections.abc import Iterator
from itertools import combinations

from backproof import Case
from backproof_gen import Draw, case, optimizer, step

SHAPES = {"a": (3, 4), "b": (2, 7), "c": (5, 6), "d": (7, 8)}
RATES = (0.25, 0.125, 0.375)

PHRASES = {
    "nesterov": "Nesterov",
    "l2": "an L2 coefficient of 2",
    "rescale": "gradients rescaled by 0.01",
    "masters": "float32 master weights",
    "mixed": "float32 tensors before and between the 16-bit ones",
}


def cases() -> Iterator[Case]:
    for count in range(5):
        for words in combinations(("nesterov", "l2", "rescale", "masters"), count):
            yield _update(*words)
    yield _update("masters", "mixed")
    yield _update("nesterov", "l2", "masters", "mixed")


def _update(*words: str) -> Case:
    # A master is judged as float32, so what feeds it must lose nothing in 16 bits.
    bits = 8 if "masters" in words else 24
    weights = {f"params/weight/{k}": Draw(v, low=0.125, bits=bits) for k, v in SHAPES.items()}
    velocities = {f"params/slot/{k}.velocity": Draw() for k in SHAPES}
    gradients = {f"params/grad/{k}": Draw(low=0.125, bits=bits) for k in SHAPES}
    return case(
        f"optimizer/multi-momentum-{'-'.join(words) or 'plain'}",
        ", ".join(["Four tensors with momentum 0.9", *(PHRASES[word] for word in words)]) + ".",
        optimizer=optimizer(
            "sgd",
            momentum=0.9,
            rate_placement="outside",
            nesterov="nesterov" in words,
            l2=2.0 if "l2" in words else 0.0,
            rescale=0.01 if "rescale" in words else 1.0,
        ),
        initial=weights | velocities,
        steps=[step(gradients, learning_rate=rate) for rate in RATES],
        float32=["params/weight/a", "params/weight/c"] if "mixed" in words else [],
        masters="masters" in words,
    )
