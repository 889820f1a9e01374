"""Each update rule with each way of preparing its input: rescaling, clipping, the L2 term, masters.

A fused kernel has its own copy of that preparation, so one rule cannot vouch for another.
`optimizers.py` covers SGD, and the L2 term of the other rules.
"""

from collections.abc import Iterator
from dataclasses import replace

from backproof import Case
from backproof_gen import Draw
from backproof_gen.cases import optimizers
from backproof_gen.cases.optimizers import GLOBAL, GUARD, L2, RATES, SHORT, TINY, row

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
    yield from _each_alone()
    yield from _rescaled_first()
    yield from _long_norms()
    yield from _masters()


def _each_alone() -> Iterator[Case]:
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


def _rescaled_first() -> Iterator[Case]:
    """As after loss scaling."""
    momentum, adam, norm = optimizers.MOMENTUM, optimizers.ADAM, {"clip_norm": 1.25}
    limited = "The limit applies to the norm of the rescaled gradient."
    for name, about, rule in (
        *((f"{r['kind']}-rescale-l2", "The L2 term is not rescaled.", r | L2) for r in RULES),
        ("momentum-rescale-clip-global-norm", limited, momentum | norm | GLOBAL),
        ("momentum-rescale-clip-guard", limited, momentum | norm | GUARD),
        ("adam-rescale-clip-tensor-norm", limited, adam | norm),
        ("adam-rescale-clip-guard", limited, adam | norm | GUARD),
    ):
        scaled = rule | {"rescale": 1 / 64}
        yield row(name, about, scaled, weights=TINY, scales=(64, 16, 128), rates=RATES[:3])


def _long_norms() -> Iterator[Case]:
    clipped = optimizers.SGD | {"clip_norm": 12.0}
    for name, rule in (
        ("sgd-clip-tensor-norm", clipped),
        ("sgd-clip-guard", clipped | GUARD),
        ("lamb", optimizers.LAMB),
    ):
        about = "The norm of 1,155 elements is summed over more than one block."
        weights = {"matrix": Draw((33, 35))}
        yield row(f"{name}-blocks", about, rule, weights=weights, rates=RATES[:1])


def _masters() -> Iterator[Case]:
    for rule in (optimizers.SGD, *RULES):
        if rule is not optimizers.ADAM:
            yield row(
                f"{rule['kind']}-masters",
                "The rule reads the masters, which hold digits that the 16-bit weights lack.",
                rule,
                weights=TINY,
                gradient=SHORT,
                rates=RATES[:3],
                masters=True,
            )
