"""Updates that do not happen: a weight has no gradient, or a loss scaler finds an overflow."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof_gen import Draw, case, optimizer, step
from backproof_gen.cases import matrix_optimizers, optimizers
from backproof_gen.cases.optimizers import ADAM, DECAY, GUARD, L2, LEVEL, MOMENTUM, SHORT, Rule

WEIGHTS = {"first": Draw((2, 3), high=0.5), "second": Draw((5,), high=0.5)}
MATRICES = WEIGHTS | {"second": Draw((5, 2), high=0.5)}
RATES = (0.53125, 0.25, 0.375, 0.1875, 0.3125, 0.4375, 0.28125, 0.34375, 0.21875)
BY_WEIGHT = {"step_count": "weight"}
SCALE, INTERVAL = 64.0, 2
# An overflow interrupts the first interval; the scale then grows, and grows again.
OVERFLOWS = {1: ("second", np.inf)}


def cases() -> Iterator[Case]:
    yield from _absent_gradients()
    yield from _loss_scales()


def _absent_gradients() -> Iterator[Case]:
    # These rules differ only in their counts, which a slow beta2 and a small epsilon bring out.
    slow = {"beta2": 0.96875, "epsilon": 0.03125}
    for rule in (
        ADAM | DECAY | slow,
        optimizers.ADAMAX,
        optimizers.NADAM | slow,
        optimizers.LAMB | slow | {"trust_decay": 2.5},
        matrix_optimizers.ADAFACTOR,
    ):
        kind = rule["kind"]
        floor = {"epsilon_placement": "floor"} if kind == "adafactor" else {}
        about = "A weight without a gradient stays, and its own count waits."
        yield _absent(f"{kind}-no-grad-weight-count", about, rule | BY_WEIGHT | floor)
        about = "A weight without a gradient stays, and the one count goes on."
        unscheduled = {"momentum_decay": 0.0} if kind == "nadam" else {}
        yield _absent(f"{kind}-no-grad-optimizer-count", about, rule | unscheduled)
    yield _absent(
        "adam-uncorrected-no-grad-mixed",
        "Each count also sets its weight's epsilon. In 16 bits, the second weight is float32.",
        optimizers.ADAM_UNCORRECTED | BY_WEIGHT,
        float32=["params/weight/second"],
    )
    yield _absent(
        "adamw-no-grad-masters",
        "The master of a weight without a gradient does not decay.",
        ADAM | DECAY | BY_WEIGHT,
        masters=True,
        rates=RATES[:1],
    )
    yield _absent(
        "adafactor-no-grad-relative-step",
        "Rates above 1 / sqrt(t), so that each weight's own count limits its step.",
        matrix_optimizers.ADAFACTOR | BY_WEIGHT | {"epsilon_placement": "floor"},
        rates=(0.875,) * 3,
    )
    yield _absent(
        "momentum-no-grad",
        "No gradient is not a gradient of zero: no velocity moves the weight, and no L2 term.",
        MOMENTUM | L2 | GUARD | {"clip_norm": 1.25},
    )


def _absent(
    name: str,
    about: str,
    rule: Rule,
    float32: Sequence[str] = (),
    *,
    masters: bool = False,
    rates: Sequence[float] = RATES,
) -> Case:
    """The first weight starts late, and the second pauses once it has slots."""
    return case(
        f"optimizer/{name}",
        about,
        optimizer=optimizer(**rule),
        initial={f"params/weight/{key}": data for key, data in WEIGHTS.items()},
        float32=float32,
        masters=masters,
        steps=[
            step(
                {f"params/grad/{key}": SHORT for key in WEIGHTS if key != absent},
                learning_rate=rate,
                no_grad=[f"params/weight/{absent}"] if absent else [],
            )
            for absent, rate in zip(("first", "first", None, "second", None), rates, strict=False)
        ],
    )


def _loss_scales() -> Iterator[Case]:
    about = "An overflow in one tensor skips the step for all, and halves the scale, which regrows."
    for rule in (
        MOMENTUM | L2,
        ADAM | DECAY,
        optimizers.ADAMAX,
        optimizers.NADAM,
        optimizers.LAMB,
        optimizers.LION,
        optimizers.RMSPROP,
        optimizers.ADAGRAD,
        optimizers.ADADELTA,
        matrix_optimizers.MUON,
        matrix_optimizers.ADAFACTOR_TORCH,
    ):
        kind = rule["kind"]
        weights = MATRICES if kind == "muon" else WEIGHTS
        yield _scaled(f"{kind}-loss-scale", about, rule, OVERFLOWS, weights, steps=5, masters=True)
    yield _scaled(
        "sgd-loss-scale-nan",
        "NaN, then minus infinity in a vector's tail. The scale then doubles twice.",
        optimizers.SGD,
        {1: ("first", np.nan), 2: ("second", -np.inf)},
        WEIGHTS | {"second": Draw((67,))},
        steps=9,
    )
    about = "A skipped step advances no weight's own count."
    rule = ADAM | BY_WEIGHT
    yield _scaled("adam-loss-scale-weight-count", about, rule, {0: ("second", np.inf)}, steps=2)
    about, rule = "The scale has no floor at 1.", optimizers.SGD
    yield _scaled("sgd-loss-scale-below-1", about, rule, {0: ("first", np.inf)}, steps=2, first=1)
    about = "The scale grows past 65,536."
    yield _scaled("sgd-loss-scale-above-65536", about, rule, {}, steps=3, first=2**16)
    for name, rule in (
        ("momentum", MOMENTUM),
        ("adam", optimizers.ADAM_UNCORRECTED),
        ("adagrad", optimizers.ADAGRAD | {"initial_accumulator": 0.6875}),
    ):
        about = "The very first step overflows, as it usually does, before there are any slots."
        yield _scaled(f"{name}-loss-scale-first-step", about, rule, {0: ("first", np.inf)}, steps=3)
    for name, about, options in (
        ("value", "Clipping would make the infinity finite.", {"clip_value": 0.5625}),
        ("guard", "The limit is on the unscaled norm.", GUARD | {"clip_norm": 1.75}),
    ):
        rule = MOMENTUM | options | {"rescale": 0.5 if name == "value" else 1.0}
        yield _scaled(f"momentum-loss-scale-clip-{name}", about, rule, OVERFLOWS, masters=True)


def _scaled(
    name: str,
    about: str,
    rule: Rule,
    overflows: Mapping[int, tuple[str, float]],
    weights: Mapping[str, Draw] = WEIGHTS,
    *,
    steps: int = 4,
    masters: bool = False,
    first: float = SCALE,
) -> Case:
    """`overflows` gives, for a step, the gradient whose last element overflows, and to what."""
    size = replace(LEVEL, bits=8) if rule["kind"] == "lion" else SHORT
    drafts, scale, streak = [], first, 0
    for number, rate in enumerate(RATES[:steps]):
        given: dict[str, Data] = {}
        for key, weight in weights.items():
            values = scale * draw(size, weight.shape or (), seed_of(name, number, key))
            if number in overflows and overflows[number][0] == key:
                values.flat[-1] = overflows[number][1]
            given[f"params/grad/{key}"] = values
        drafts.append(step(given, learning_rate=rate))
        scale, streak = (scale / 2, 0) if number in overflows else (scale, streak + 1)
        scale, streak = (scale * 2, 0) if streak == INTERVAL else (scale, streak)
    return case(
        f"optimizer/{name}",
        about,
        optimizer=optimizer(**rule, loss_scale=float(first), growth_interval=INTERVAL),
        initial={f"params/weight/{key}": data for key, data in weights.items()},
        steps=drafts,
        masters=masters,
    )
