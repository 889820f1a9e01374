"""Models whose 16-bit weights have float32 masters, and whose loss is scaled."""

from collections.abc import Iterator

import numpy as np

from backproof import Case
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases.accumulation import MLP, TOKEN_LOSS, texts, update
from backproof_gen.cases.tied_weights import ADAMW, HEAD, MOMENTUM, language_model

SCALE = 1024.0
CLIPPING = {"clip_norm": 0.25, "clip_scope": "global", "clip_guard": True}
PHASE = 48


def cases() -> Iterator[Case]:
    yield case(
        "model/masters-momentum",
        "Each forward pass uses the rounded masters of the update before it.",
        nodes=MLP,
        loss="mse",
        optimizer=MOMENTUM,
        masters=True,
        steps=[step({"hidden/input/x": (3, 4)}, learning_rate=r) for r in (0.5, 0.25, 0.375)],
    )
    yield _small_updates()
    yield case(
        "model/loss-scale-clipped",
        "The loss's gradient is 1,024. The optimizer takes that factor out before it clips.",
        nodes=[*language_model(), TOKEN_LOSS],
        optimizer=optimizer("sgd", rescale=1 / SCALE, **CLIPPING),
        steps=[step(texts(n, scale=SCALE)[0], learning_rate=2) for n in (0, 2)],
    )
    yield case(
        "model/loss-scale-masters-adamw",
        "A whole step in mixed precision: a tied table, micro-batches, a loss scale and clipping.",
        nodes=[*language_model(), TOKEN_LOSS],
        tied=HEAD,
        optimizer=optimizer("adam", **ADAMW.options, rescale=1 / SCALE, **CLIPPING),
        masters=True,
        steps=update(texts(0, 1, scale=SCALE), 0.5) + update(texts(2, 0, scale=SCALE), 0.25),
    )
    overflowed = texts(1)[0] | {"cross_entropy/upstream/y": np.array(np.inf)}
    yield case(
        "model/loss-scale-overflow",
        "Step 1 overflows and is skipped. Nothing of it is left in step 2, at half the scale.",
        nodes=[*language_model(), TOKEN_LOSS],
        optimizer=optimizer("adam", **ADAMW.options, loss_scale=SCALE),
        masters=True,
        steps=[
            step(texts(0, scale=SCALE)[0], learning_rate=0.5),
            step(overflowed, learning_rate=0.5, checked=False),
            step(texts(2, scale=SCALE / 2)[0], learning_rate=0.25),
        ],
    )
    batch: dict[str, Data] = {"dense/input/x": (2, 3), "dense/upstream/y": Draw(low=8, high=16)}
    infinite = batch | {"dense/upstream/y": np.full((2, 2), np.inf)}
    yield case(
        "model/loss-scale-overflow-accumulated",
        "Only the first of two micro-batches overflows. Their whole update is skipped.",
        nodes=[node("dense", units=2)],
        optimizer=optimizer("sgd", loss_scale=16.0),
        steps=[
            step(infinite, accumulate=True, checked=False),
            step(batch, learning_rate=0.5, checked=False),
            step(batch, learning_rate=0.25),
        ],
    )
    x = {"dense/input/x": (1, 2)}
    yield case(
        "model/loss-scale-overflow-one-unit",
        "In step 0 only one unit's gradient overflows. Nothing of that step is left in step 1.",
        nodes=[node("dense", units=2)],
        optimizer=optimizer("sgd", loss_scale=4.0),
        steps=[
            step(
                x | {"dense/upstream/y": np.array([[np.inf, 1]])}, learning_rate=0.5, checked=False
            ),
            step(x | {"dense/upstream/y": Draw()}, learning_rate=0.5),
        ],
    )


def _small_updates() -> Case:
    """With a steady gradient, Adam moves each weight by the rate. The weights are from 1/2 to 1,
    where half an ulp is 2^-12 in float16 and 2^-9 in bfloat16."""
    batch: dict[str, Data] = {
        "dense/input/x": Draw((2, 3), kind="positive", low=0.25, bits=8),
        "label": np.array([[-4, 8], [-6, 7]]),
    }
    # Equal updates would all round one way in float32, and that drift would widen the tolerance.
    rates = [half_ulp * 0.995**n for half_ulp in (2.0**-12, 2.0**-9) for n in range(1, PHASE + 1)]
    return case(
        "model/masters-small-updates",
        "Updates that a float16 weight, and then a bfloat16 one, would round away.",
        nodes=[node("dense", units=2)],
        initial={"*": Draw(kind="positive", low=0.625, high=0.875, bits=8)},
        loss="mse",
        optimizer=optimizer(
            "adam", beta1=0.5, beta2=0.75, epsilon=2.0**-10, epsilon_placement="corrected"
        ),
        masters=True,
        steps=[
            step(batch, learning_rate=rate, checked=number % PHASE == PHASE - 1, same_as=0)
            for number, rate in enumerate(rates)
        ],
    )
