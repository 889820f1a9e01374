"""Muon and Adafactor under each framework's conventions. `optimizers.py` explains the numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases.optimizers import (
    DECAY,
    GLOBAL,
    GRADIENT,
    GUARD,
    POSITIVE,
    RATES,
    SHORT,
    SIGNED,
    Rule,
    row,
)

# Each Newton-Schulz step magnifies rounding errors, so two keep a case sharp in bfloat16.
MUON_KERAS: Rule = {"kind": "muon", "momentum": 0.625, "epsilon": 1e-7, "ns_steps": 2}
MUON: Rule = MUON_KERAS | {"momentum_form": "average", "shape_scale": "tall"}
MUON_TORCH: Rule = MUON | {"epsilon_placement": "floor"}
MUON_OPTAX: Rule = MUON | {"momentum_form": "corrected", "shape_scale": "wide"}
MATRICES = {"tall": Draw((7, 2), high=0.25), "wide": Draw((3, 8), high=0.25)}

ADAFACTOR_KERAS: Rule = {
    "kind": "adafactor",
    "epsilon": 0.15625,
    "decay_exponent": 0.5625,
    "min_scale": 0.3125,
}
ADAFACTOR: Rule = ADAFACTOR_KERAS | {"weight_scale": "undecayed"}
ADAFACTOR_TORCH: Rule = ADAFACTOR | {"epsilon_placement": "floor"}
ADAFACTOR_OPTAX: Rule = ADAFACTOR | {"relative_step": False, "factored_axes": "largest"}
# The vector is smaller than `min_scale`, and the matrix larger.
LARGE_EPSILON: Rule = {"epsilon": 1 / 32}
TENSORS = {"matrix": Draw((5, 3)), "vector": Draw((6,), high=0.25)}


def cases() -> Iterator[Case]:
    yield from _muon()
    yield from _adafactor()
    yield from _prepared("muon", MUON, MUON_TORCH, MATRICES)
    yield from _prepared("adafactor", ADAFACTOR, ADAFACTOR_TORCH, TENSORS)
    yield from _beside_others()


def _muon() -> Iterator[Case]:
    usual = {"momentum": 0.95, "ns_steps": 5}
    plain = {"nesterov": False}
    quintic = {"ns_a": 1.875, "ns_b": -1.25, "ns_c": 0.375, "ns_steps": 3}
    near = {"epsilon": 1.25}
    for name, about, rule in (
        ("sum", "Keras's momentum, and a step of AdamW's size.", MUON_KERAS | DECAY),
        ("sum-plain", "No look-ahead, no scale.", MUON_KERAS | plain | {"shape_scale": "none"}),
        ("average", "PyTorch's conventions. The decay is not scaled.", MUON_TORCH | DECAY),
        (
            "average-plain",
            "Without look-ahead, the momentum itself is orthogonalised, and must stay as it is.",
            MUON_TORCH | plain | {"shape_scale": "rms"},
        ),
        ("corrected", "optax's bias correction turns the look-ahead.", MUON_OPTAX | DECAY),
        ("corrected-plain", "The corrected norm is near epsilon.", MUON_OPTAX | plain | near),
        ("epsilon-floor", "The norm is on either side of its floor.", MUON_TORCH | near),
        ("coefficients", "The classical quintic, whose fixed point is 1.", MUON_TORCH | quintic),
        ("defaults-keras", "Five steps, which Keras takes in full precision.", MUON_KERAS | usual),
        ("defaults-pytorch", "Five steps, which PyTorch takes in bfloat16.", MUON_TORCH | usual),
    ):
        yield row(
            f"muon-{name}", about, rule, weights=MATRICES, scales=(1, 0.25, 2), rates=RATES[:3]
        )
    shapes = {"square": (4, 4), "row": (1, 5), "column": (3, 1), "long": (2, 67)}
    yield row(
        "muon-shapes",
        "A square, one row, one column, and rows with a tail. Their first gradients are zero.",
        MUON,
        weights={key: Draw(shape, high=0.25) for key, shape in shapes.items()},
        scales=(0, 1, 1),
        rates=RATES[:3],
    )
    yield row(
        "muon-resume",
        "Continues from a given momentum after three updates.",
        MUON_OPTAX | near | {"initial_step": 3},
        weights=MATRICES,
        slots={"m": SIGNED},
        rates=RATES[:2],
    )


def _adafactor() -> Iterator[Case]:
    ranks = TENSORS | {"cube": Draw((2, 3, 4)), "column": Draw((4, 1)), "long": Draw((2, 67))}
    # The third rate is above 1 / sqrt(3). Growing gradients make the clipping act.
    rates, scales = (0.53125, 0.25, 0.875), (0.25, 2, 1)
    decay = {"weight_decay": 0.75}
    for name, about, rule, weights in (
        ("added", "Keras's conventions.", ADAFACTOR_KERAS | {"clip_threshold": 0.75}, ranks),
        ("decayed", "The weight is measured after it decays.", ADAFACTOR_KERAS | decay, TENSORS),
        (
            "floor",
            "PyTorch's conventions. The first gradients are below both floors.",
            ADAFACTOR_TORCH | decay | {"epsilon": 0.21875, "clip_threshold": 1.125},
            ranks,
        ),
        (
            "largest-axes",
            "optax's conventions. Of two equal axes, the later one is factored.",
            ADAFACTOR_OPTAX | decay,
            TENSORS | {"cube": Draw((4, 2, 3)), "tie": Draw((3, 4, 3))},
        ),
        (
            "min-factored-size",
            "One matrix is too narrow to be factored, and one is just wide enough.",
            ADAFACTOR_OPTAX | {"min_factored_size": 3},
            TENSORS | {"narrow": Draw((2, 5))},
        ),
        (
            "unscaled",
            "The rate alone sets the step, whatever the weight's size.",
            ADAFACTOR | {"weight_scale": "off", "relative_step": False},
            {"matrix": Draw((3, 5), high=0.5), "cube": Draw((2, 3, 4), high=0.5)},
        ),
        ("last-axes", "The first axis is the largest.", ADAFACTOR_TORCH, {"cube": Draw((4, 2, 3))}),
    ):
        yield row(f"adafactor-{name}", about, rule, weights=weights, scales=scales, rates=rates)
    usual = {"decay_exponent": 0.8, "min_scale": 1e-3}
    for framework, rule in (
        ("Keras", ADAFACTOR_KERAS | usual | {"epsilon": 1e-30}),
        ("PyTorch", ADAFACTOR_TORCH | usual | {"epsilon": 2.0**-23}),
    ):
        yield row(
            f"adafactor-defaults-{framework.lower()}",
            f"The default hyperparameters of {framework}. A bias starts at zero.",
            rule,
            weights=TENSORS | {"vector": Draw((6,), high=0, kind="positive")},
            gradient=Draw(high=0.01),
            rates=[0.01] * 3,
        )
    slots = {"matrix.row": (5,), "matrix.column": (3,), "vector.v": (6,)}
    yield case(
        "optimizer/adafactor-resume",
        "Continues from given slots after three updates.",
        optimizer=optimizer(**ADAFACTOR_TORCH, initial_step=3),
        initial={f"params/weight/{key}": data for key, data in TENSORS.items()}
        | {f"params/slot/{key}": replace(POSITIVE, shape=shape) for key, shape in slots.items()},
        steps=[
            step({f"params/grad/{key}": GRADIENT for key in TENSORS}, learning_rate=rate)
            for rate in (0.75, 0.25)
        ],
    )


def _prepared(kind: str, rule: Rule, torch: Rule, weights: Mapping[str, Draw]) -> Iterator[Case]:
    """Both rules undo the size of a gradient, so its preparation shows as it changes."""
    scaled = {"rescale": 1 / 64}
    for name, about, options in (
        ("rescale-clip-value", "Rescaled, then clipped.", torch | {"clip_value": 0.5625}),
        ("rescale-l2", "The L2 term follows the clipping.", rule | {"clip_norm": 1.5, "l2": 2.5}),
        ("clip-global-norm", "One norm covers both tensors.", rule | GLOBAL | {"clip_norm": 1.5}),
    ):
        yield row(
            f"{kind}-{name}",
            about,
            options | scaled,
            weights=weights,
            scales=(64, 16, 128),
            rates=RATES[:3],
        )
    yield row(
        f"{kind}-clip-guard-tiny-gradients",
        "Clipping by a global norm near 1e-6, to which 1e-6 is added.",
        torch | GUARD | {"clip_norm": 1.5e-6, "epsilon": 1e-7 if kind == "muon" else 1e-16},
        weights=weights,
        gradient=Draw(low=6.25e-8, high=2.5e-7),
        scales=(1, 4, 0.75),
        rates=RATES[:3],
    )
    yield row(
        f"{kind}-masters",
        "The rule reads the masters, which hold digits that the 16-bit weights lack.",
        rule,
        weights=weights,
        gradient=SHORT,
        rates=RATES[:3],
        masters=True,
    )


def _beside_others() -> Iterator[Case]:
    twin = draw(Draw(high=0.5), (2, 3), seed_of("twin"))
    equal: dict[str, Data] = {"one": twin, "twin": twin, "zeros": np.zeros((2, 3))}
    for kind, rule in (("muon", MUON), ("adafactor", ADAFACTOR)):
        yield case(
            f"optimizer/{kind}-equal-tensors",
            "Two tensors start out equal and one at zero. Each has its own gradients and slots.",
            optimizer=optimizer(**rule),
            initial={f"params/weight/{key}": data for key, data in equal.items()},
            steps=[
                step({f"params/grad/{key}": GRADIENT for key in equal}, learning_rate=rate)
                for rate in RATES[:2]
            ],
        )
        yield row(
            f"{kind}-empty-weight",
            "A weight without elements, as a rank's shard can be, comes before another.",
            rule,
            weights={"empty": Draw((0, 3)), "matrix": Draw((2, 5), high=0.5)},
            rates=RATES[:2],
        )
        yield case(
            f"model/dense-{kind}",
            "Two layers are trained for three steps.",
            nodes=[
                node("dense", "first", units=7, activation="tanh", bias=kind != "muon"),
                node("dense", "second", units=2, bias=kind != "muon"),
            ],
            loss="mse",
            optimizer=optimizer(**rule | LARGE_EPSILON),
            steps=[step({"first/input/x": (9, 3)}, learning_rate=rate) for rate in RATES[1:]],
        )
    for rule in (MUON_TORCH, ADAFACTOR_TORCH):
        yield case(
            f"optimizer/sparse-{rule['kind']}",
            "The rule sees the whole table, with zeros in the rows that are not listed.",
            optimizer=optimizer(**rule),
            initial={"params/weight/table": Draw((7, 3), high=0.5)},
            steps=[
                step({"params/rows/table": rows, "params/grad/table": GRADIENT}, learning_rate=rate)
                for rows, rate in zip(([4, 1, 4, 0, 6], [2, 5, 2]), RATES, strict=False)
            ],
        )
