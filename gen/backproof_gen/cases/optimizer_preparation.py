"""Each update rule with each way of preparing a gradient: rescaling, clipping and the L2 term.

A fused kernel has its own copy of that preparation, so one rule cannot vouch for another.
`optimizers.py` covers SGD, and the L2 term of the other rules.
"""

from collections.abc import Iterator
from dataclasses import replace

from backproof import Case
from backproof_gen import Draw
from backproof_gen.cases import optimizers
from backproof_gen.cases.optimizers import GLOBAL, GUARD, L2, RATES, TINY, row

RULES = (
    optimizers.ADAM,
    optimizers.ADAMAX,
    optimizers.NADAM,
    optimizers.LAMB,
    optimizers.LION,
    optimizers.RMSPROP,
    optimizers.ADAGRAD,
    optimizers.ADADELTA,
)


def cases() -> Iterator[Case]:
    for rule in RULES:
        kind = rule["kind"]
        yield row(
            f"{kind}-rescale-clip-value",
            "The slots see the gradient rescaled and then clipped.",
            rule | {"rescale": 1 / 64, "clip_value": 0.5625},
            weights=TINY,
            scales=(64,) * 3,
            rates=RATES[:3],
        )
        # Epsilon shrinks with the gradients, or with their squares. So do Adadelta's steps.
        epsilon, size = (1e-13, 1e-6) if kind == "adadelta" else (2e-7, 1.0)
        yield row(
            f"{kind}-clip-guard-tiny-gradients",
            "Clipping by a global norm near 1e-6, to which 1e-6 is added.",
            rule | GUARD | {"clip_norm": 1.5e-6} | ({} if kind == "lion" else {"epsilon": epsilon}),
            weights={key: replace(draw, high=size) for key, draw in TINY.items()},
            gradient=Draw(low=1.25e-7, high=5e-7),
            scales=(1, 4, 0.75),
            rates=RATES[:3],
        )
    yield row(
        "lion-clip-global-norm",
        "The average sees the gradient clipped by the global norm, without a guard.",
        optimizers.LION | GLOBAL | {"clip_norm": 1.5},
        weights=TINY,
        scales=(1, 16, 0.25, 1),
    )
    yield row("lamb-l2", "The L2 term enters both moments.", optimizers.LAMB | L2, weights=TINY)
    yield row(
        "lion-l2",
        "The L2 term is large enough to decide the sign.",
        optimizers.LION | {"l2": 2.5},
        weights=TINY,
    )
