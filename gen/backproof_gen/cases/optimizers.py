"""Each update rule, on each side of each convention.

Unless a row says otherwise, its numbers are coarse: large and changing learning rates, a large
epsilon, decay rates that are exact in bfloat16, and gradients away from zero. Every term then
shows even in 16 bits. The `defaults` rows have the fine numbers that people train with.

A row keeps to the conventions of one framework, so that the framework can run it natively.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from backproof import Case
from backproof_gen import Draw, case, optimizer, step

Rule: TypeAlias = dict[str, Any]
"""`kind`, and the options of that optimizer."""

BETAS = {"beta1": 0.75, "beta2": 0.875, "epsilon": 0.15625}
USUAL_BETAS = {"beta1": 0.9, "beta2": 0.999}
# The largest decay rate that bfloat16 holds. Its bias correction still matters at step 600.
SLOW = {"beta2": 255 / 256}

SGD: Rule = {"kind": "sgd"}
MOMENTUM: Rule = {**SGD, "momentum": 0.625, "rate_placement": "outside"}
MOMENTUM_INSIDE: Rule = MOMENTUM | {"rate_placement": "inside"}
NESTEROV: Rule = MOMENTUM | {"nesterov": True}
ADAM: Rule = {"kind": "adam", **BETAS, "epsilon_placement": "corrected"}
ADAM_UNCORRECTED: Rule = ADAM | {"epsilon_placement": "uncorrected"}
ADAMAX: Rule = {"kind": "adamax", **BETAS, "epsilon_placement": "gradient"}
NADAM: Rule = {"kind": "nadam", **BETAS, "momentum_decay": 0.004}
LAMB: Rule = {"kind": "lamb", **BETAS}
LION: Rule = {"kind": "lion", "beta1": 0.75, "beta2": 0.5}
RMSPROP: Rule = {"kind": "rmsprop", "rho": 0.75, "epsilon": 0.15625, "epsilon_placement": "outside"}
RMSPROP_INSIDE: Rule = RMSPROP | {"epsilon_placement": "inside"}
ADAGRAD: Rule = {"kind": "adagrad", "epsilon": 0.15625, "epsilon_placement": "outside"}
ADAGRAD_INSIDE: Rule = ADAGRAD | {"epsilon_placement": "inside"}
ADADELTA: Rule = {"kind": "adadelta", "rho": 0.75, "epsilon": 0.15625}

L2 = {"l2": 0.3125}
DECAY = {"weight_decay": 0.4375}
LAZY = {"lazy": True}
CENTERED = {"centered": True}
VELOCITY = {"momentum": 0.625, "rate_placement": "outside"}
VELOCITY_INSIDE = {"momentum": 0.625, "rate_placement": "inside"}
GLOBAL = {"clip_scope": "global"}
GUARD = {"clip_scope": "global", "clip_guard": True}

# 67 elements fill the widest vector and leave a tail.
WEIGHTS = {"matrix": Draw((3, 5)), "vector": Draw((67,))}
THREE = WEIGHTS | {"cube": Draw((2, 3, 4))}
TINY = {"matrix": Draw((2, 3)), "vector": Draw((5,))}
RATES = (0.53125, 0.25, 0.375, 0.1875)
GRADIENT = Draw(low=0.25)
# With Lion's coarse betas, gradients of nearly one size keep the argument of `sign` from zero.
LEVEL = Draw(low=0.95)
# Exact in both 16-bit types, as whatever feeds a float32 master must be.
SHORT = Draw(low=0.25, bits=8)
SHRINKING = (2, 0.125, 0.125, 1)
SIGNED = Draw(high=0.5)
POSITIVE = Draw(low=0.375, kind="positive")


def cases() -> Iterator[Case]:
    yield from _sgd()
    yield from _adam()
    yield from _adam_relatives()
    yield from _root_scaled()
    yield from _defaults()
    yield from _clipping()
    yield from _resumed()
    yield from _long_runs()
    yield from _zeros()
    yield from _layouts()
    yield from _mixed_precision()


def _sgd() -> Iterator[Case]:
    yield row("sgd", "Plain gradient descent.", SGD)
    yield row("sgd-l2", "An L2 term in the gradient.", SGD | L2)
    yield row("sgd-decay", "Decoupled decay follows the changing rate.", SGD | DECAY)
    yield row("momentum-outside", "A new rate scales the whole velocity.", MOMENTUM)
    yield row("momentum-inside", "A new rate scales only new gradients.", MOMENTUM_INSIDE)
    yield row("momentum-l2", "The L2 term enters the velocity.", MOMENTUM | L2)
    yield row(
        "momentum-decay", "Decoupled decay stays out of the velocity.", MOMENTUM_INSIDE | DECAY
    )
    yield row("momentum-rescale", "The gradient is scaled first.", MOMENTUM | {"rescale": 1.75})
    yield row("nesterov-outside", "Look-ahead with the rate outside the velocity.", NESTEROV)
    yield row(
        "nesterov-inside",
        "Look-ahead with the rate inside the velocity.",
        MOMENTUM_INSIDE | {"nesterov": True},
    )
    yield row("nesterov-l2", "The L2 term is in the look-ahead too.", NESTEROV | L2)


def _adam() -> Iterator[Case]:
    yield row("adam-corrected", "Epsilon is added to the corrected root.", ADAM)
    yield row("adam-uncorrected", "Epsilon is added to the uncorrected root.", ADAM_UNCORRECTED)
    for side, rule in (("corrected", ADAM), ("uncorrected", ADAM_UNCORRECTED)):
        yield row(
            f"adam-{side}-tiny-gradients",
            "Gradients near an epsilon of 1e-8, where its placement decides the step.",
            rule | {"epsilon": 1e-8},
            gradient=Draw(high=3e-8),
        )
    yield row("adam-l2", "The L2 term enters both moments.", ADAM | L2)
    yield row("adamw-corrected", "Decoupled decay follows the changing rate.", ADAM | DECAY)
    yield row(
        "adamw-uncorrected", "Decoupled decay with Keras's epsilon.", ADAM_UNCORRECTED | DECAY
    )
    for name, about, rule in (
        ("raw", "The maximum of the raw v", ADAM | {"amsgrad": "raw"}),
        ("corrected", "The maximum of the corrected v", ADAM | {"amsgrad": "corrected"}),
        ("raw-uncorrected", "Keras's epsilon", ADAM_UNCORRECTED | {"amsgrad": "raw"}),
        ("raw-decay", "Decoupled decay", ADAM | DECAY | {"amsgrad": "raw"}),
    ):
        about += ", on shrinking gradients that make the maximum hold."
        yield row(f"amsgrad-{name}", about, rule | {"beta2": 0.5625}, scales=SHRINKING)


def _adam_relatives() -> Iterator[Case]:
    for side, where in (
        ("denominator", "in the denominator"),
        ("gradient", "added to the gradient's size"),
        ("decayed", "added to the decayed norm"),
    ):
        about = f"Epsilon {where}; each side of the maximum wins in turn."
        yield row(f"adamax-{side}", about, ADAMAX | {"epsilon_placement": side}, scales=SHRINKING)
    yield row("adamax-l2", "The L2 term enters the infinity norm.", ADAMAX | L2)
    yield row("adamax-decay", "Decoupled decay stays out of the infinity norm.", ADAMAX | DECAY)

    yield row("nadam-slow-schedule", "Momentum follows 0.96^(0.004 t).", NADAM)
    yield row("nadam-fast-schedule", "Momentum follows 0.96^t.", NADAM | {"momentum_decay": 1.0})
    yield row("nadam-no-schedule", "Momentum is constant.", NADAM | {"momentum_decay": 0.0})
    yield row("nadam-l2", "The L2 term enters the look-ahead.", NADAM | L2)
    yield row("nadam-decay", "Decoupled decay.", NADAM | DECAY)

    unequal = THREE | {"cube": Draw((2, 3, 4), high=4)}
    yield row("lamb", "Each tensor has its own trust ratio.", LAMB, weights=unequal)
    yield row(
        "lamb-trust-decay",
        "The decay is inside the trust ratio and outside the moments.",
        LAMB | {"trust_decay": 0.4375},
        weights=unequal,
    )
    yield row("lamb-decay", "The decay comes before the weight's norm is taken.", LAMB | DECAY)

    yield row("lion", "The momentum and the gradient each win the sign.", LION, gradient=LEVEL)
    yield row("lion-decay", "Decoupled decay.", LION | DECAY, gradient=LEVEL)


def _root_scaled() -> Iterator[Case]:
    for side, rule, velocity in (
        ("inside", RMSPROP_INSIDE, VELOCITY_INSIDE),
        ("outside", RMSPROP, VELOCITY),
    ):
        root = f"Epsilon {side} the root"
        rate = f"Epsilon and the rate {side} the root and the velocity"
        yield row(f"rmsprop-{side}", f"{root}.", rule)
        yield row(f"rmsprop-{side}-centered", f"{root} of the variance.", rule | CENTERED)
        yield row(f"rmsprop-{side}-momentum", f"{rate}.", rule | velocity)
        yield row(
            f"rmsprop-{side}-centered-momentum", f"{rate}, centered.", rule | CENTERED | velocity
        )
    yield row("rmsprop-l2", "The L2 term enters the mean square.", RMSPROP | L2)
    yield row(
        "rmsprop-decay", "Decoupled decay stays out of the mean square.", RMSPROP_INSIDE | DECAY
    )

    start = {"initial_accumulator": 0.6875}
    yield row("adagrad-inside", "Epsilon inside the root.", ADAGRAD_INSIDE)
    yield row("adagrad-outside", "Epsilon outside the root.", ADAGRAD)
    yield row("adagrad-inside-start", "The accumulator starts above zero.", ADAGRAD_INSIDE | start)
    yield row("adagrad-l2-start", "An L2 term, and a start above zero.", ADAGRAD | L2 | start)
    yield row("adagrad-decay", "Decoupled decay stays out of the sum.", ADAGRAD_INSIDE | DECAY)

    yield row("adadelta", "The rate scales the step but not its running average.", ADADELTA)
    yield row("adadelta-l2", "The L2 term enters both averages.", ADADELTA | L2)
    yield row("adadelta-decay", "Decoupled decay enters neither average.", ADADELTA | DECAY)


def _defaults() -> Iterator[Case]:
    torch = USUAL_BETAS | {"epsilon": 1e-8}
    keras = USUAL_BETAS | {"epsilon": 1e-7}
    for name, framework, rule, rate in (
        ("adam", "Keras", ADAM_UNCORRECTED | keras, 1e-3),
        ("adam", "PyTorch", ADAM | torch, 1e-3),
        ("adamw", "PyTorch", ADAM | torch | {"weight_decay": 0.01}, 1e-3),
        ("adamax", "PyTorch", ADAMAX | torch, 2e-3),
        ("nadam", "PyTorch", NADAM | torch, 2e-3),
        ("nadam", "Keras", NADAM | keras | {"momentum_decay": 1.0}, 1e-3),
        ("lamb", "optax", LAMB | USUAL_BETAS | {"epsilon": 1e-6}, 1e-3),
        ("lion", "Keras", LION | {"beta1": 0.9, "beta2": 0.99}, 1e-3),
        ("rmsprop", "Keras", RMSPROP_INSIDE | {"rho": 0.9, "epsilon": 1e-7}, 1e-3),
        ("rmsprop", "PyTorch", RMSPROP | {"rho": 0.99, "epsilon": 1e-8}, 1e-2),
        ("adagrad", "PyTorch", ADAGRAD | {"epsilon": 1e-10}, 1e-2),
        ("adagrad", "Keras", ADAGRAD_INSIDE | {"epsilon": 1e-7, "initial_accumulator": 0.1}, 1e-3),
        ("adadelta", "PyTorch", ADADELTA | {"rho": 0.9, "epsilon": 1e-6}, 1.0),
    ):
        # Small weights keep a small step large beside their rounding.
        yield row(
            f"{name}-defaults-{framework.lower()}",
            f"The default hyperparameters of {framework}, at a constant rate.",
            rule,
            weights={key: replace(draw, high=0.0625) for key, draw in WEIGHTS.items()},
            gradient=Draw(high=0.01),
            rates=[rate] * 3,
        )


def _clipping() -> Iterator[Case]:
    # At scale 1 the three gradients' norms are near 2.6, 5.4 and 3.2, and 6.8 together.
    for name, about, rule in (
        ("sgd-clip-value", "Each element is limited", SGD | {"clip_value": 0.5625}),
        ("sgd-clip-tensor-norm", "Each tensor's norm is limited", SGD | {"clip_norm": 4.25}),
        ("sgd-clip-global-norm", "One norm covers all tensors", SGD | GLOBAL | {"clip_norm": 3.5}),
        (
            "momentum-clip-value-l2",
            "Clipping comes before the L2 term",
            MOMENTUM | L2 | {"clip_value": 0.5625},
        ),
        (
            "adam-clip-tensor-norm",
            "The moments see the gradient clipped by tensor",
            ADAM_UNCORRECTED | {"clip_norm": 1.75},
        ),
        (
            "adamw-clip-global-norm",
            "The moments see the gradient clipped by the global norm",
            ADAM | DECAY | GLOBAL | {"clip_norm": 3.5},
        ),
        (
            "adam-clip-guard-l2",
            "The guarded norm leaves out the L2 term",
            ADAM | L2 | GUARD | {"clip_norm": 3.5},
        ),
    ):
        about += "; the second step stays under the limit."
        yield row(name, about, rule, weights=THREE, scales=(1, 0.25, 2), rates=RATES[:3])

    for name, options, guard in (("guard", GUARD, "1e-6"), ("no-guard", GLOBAL, "nothing")):
        yield row(
            f"sgd-clip-{name}-tiny-gradients",
            f"A norm near 3e-6, to which {guard} is added.",
            SGD | options | {"clip_norm": 1.5e-6},
            weights={key: replace(draw, high=1e-6) for key, draw in WEIGHTS.items()},
            gradient=Draw(high=5e-7),
        )
    yield row(
        "momentum-rescale-clip-value",
        "The limit applies to the rescaled gradient, as after loss scaling.",
        MOMENTUM | {"rescale": 1 / 64, "clip_value": 0.5625},
        scales=(64,) * 4,
    )


def _resumed() -> Iterator[Case]:
    moments = {"m": SIGNED, "v": POSITIVE}
    for name, rule, slots in (
        ("nesterov", MOMENTUM_INSIDE | {"nesterov": True}, {"velocity": SIGNED}),
        ("adam", ADAM, moments),
        ("amsgrad", ADAM | {"amsgrad": "raw"}, moments | {"v_max": POSITIVE}),
        ("adamax", ADAMAX, {"m": SIGNED, "u": POSITIVE}),
        ("nadam", NADAM, moments),
        ("lamb", LAMB, moments),
        ("lion", LION, {"m": Draw(low=0.475, high=0.5)}),
        (
            "rmsprop",
            RMSPROP | CENTERED | VELOCITY,
            {"v": POSITIVE, "mean": SIGNED, "velocity": SIGNED},
        ),
        ("adagrad", ADAGRAD, {"accumulator": POSITIVE}),
        ("adadelta", ADADELTA, {"v": POSITIVE, "u": POSITIVE}),
    ):
        yield row(
            f"{name}-resume",
            "Continues from given slots after three updates.",
            rule | {"initial_step": 3},
            slots=slots,
            gradient=LEVEL if name == "lion" else GRADIENT,
            rates=RATES[:2],
        )
    for side, rule in (("corrected", ADAM), ("uncorrected", ADAM_UNCORRECTED)):
        yield row(
            f"adam-{side}-resume-late",
            "Continues from step 600, which a bfloat16 counter never reaches.",
            rule | SLOW | {"initial_step": 600},
            slots=moments,
            rates=RATES[:2],
        )


def _long_runs() -> Iterator[Case]:
    count = 320
    rates = [0.03125 * (1 - number / (2 * count)) for number in range(count)]
    for name, rule in (
        ("momentum", MOMENTUM | {"momentum": 0.9, "l2": 0.01}),
        ("adam", ADAM_UNCORRECTED | SLOW),
        ("adamw", ADAM | SLOW | {"weight_decay": 0.05}),
        ("nadam", NADAM | SLOW),
        ("rmsprop-centered", RMSPROP_INSIDE | CENTERED | {"rho": 0.95}),
        ("adagrad", ADAGRAD),
        ("adadelta", ADADELTA | {"rho": 0.95}),
    ):
        about = f"{count} steps at a falling rate, in which small errors add up."
        checked = (0, 1, 99, 256, count - 1)
        yield row(f"{name}-long", about, rule, weights=TINY, rates=rates, checked=checked)


def _zeros() -> Iterator[Case]:
    for name, rule in (
        ("momentum", MOMENTUM),
        ("adamw", ADAM | DECAY),
        ("lamb", LAMB),
        ("rmsprop", RMSPROP),
        ("adamax", ADAMAX),
        ("adagrad", ADAGRAD_INSIDE),
        ("adadelta", ADADELTA),
    ):
        about = "Gradients are zero at first, and again once there is state to decay."
        yield row(f"{name}-zero-gradients", about, rule, scales=(0, 1, 0, 1))
    yield row(
        "lion-zero-gradients",
        "The sign of exactly zero is zero, so the first step moves nothing.",
        LION,
        gradient=LEVEL,
        scales=(0, 1, 0, 1),
    )
    yield row(
        "adamax-decayed-small-gradients",
        "The first gradients are below epsilon, so the norm's start at zero decides the step.",
        ADAMAX | {"epsilon_placement": "decayed"},
        scales=(0.125, 0.25, 1),
        rates=RATES[:3],
    )
    yield row(
        "lamb-zero-weights",
        "A tensor that starts at zero, as a bias does, has a trust ratio of 1.",
        LAMB,
        weights=WEIGHTS | {"vector": Draw((67,), high=0, kind="positive")},
    )
    yield row(
        "adamw-zero-rate",
        "A warm-up starts at rate 0, where the moments move and the weights do not.",
        ADAM | DECAY,
        rates=(0, 0.25, 0.5),
    )


def _layouts() -> Iterator[Case]:
    for name, rule in (("momentum", MOMENTUM), ("adam", ADAM)):
        for role, noun in (("weight", "weight"), ("grad", "gradient")):
            yield row(
                f"{name}-transposed-{noun}",
                f"The {noun} of the matrix is column-major, and nothing else is.",
                rule,
                strides={f"params/{role}/matrix": "transposed"},
                rates=RATES[:2],
            )
    yield row(
        "adam-ranks",
        "Tensors of one element, and of four axes.",
        ADAM,
        weights={"single": Draw((1,)), "column": Draw((7, 1)), "filters": Draw((2, 3, 4, 5))},
        rates=RATES[:3],
    )


def _mixed_precision() -> Iterator[Case]:
    short = {key: replace(draw, low=0.25, bits=8) for key, draw in THREE.items()}
    about = "A float32 tensor between 16-bit ones; each decays once."
    for name, rule in (("momentum-l2", MOMENTUM | L2), ("adamw", ADAM | DECAY)):
        yield row(f"{name}-mixed", about, rule, weights=THREE, float32=["vector"], rates=RATES[:3])

    yield row(
        "adamw-masters",
        "The masters hold digits that the 16-bit weights lack, and the decay acts on them.",
        ADAM | DECAY,
        gradient=SHORT,
        masters=True,
    )
    yield row(
        "adam-masters-mixed",
        "A float32 tensor comes first, and the 16-bit ones keep their masters.",
        ADAM,
        weights=short,
        gradient=SHORT,
        float32=["matrix"],
        masters=True,
        rates=RATES[:3],
    )
    # Between 1 and 2, half a float16 ulp is 2^-11. The matrix moves by far more, so that a
    # backend that updates nothing fails on the weights too.
    for name, rule in (("momentum", MOMENTUM), ("adam", ADAM | {"epsilon": 0.6875})):
        yield row(
            f"{name}-masters-small-updates",
            "The vector's updates are below half a 16-bit ulp, so only its master adds them up.",
            rule,
            weights={"matrix": short["matrix"], "vector": Draw((67,), low=1.25, high=1.75, bits=8)},
            gradient={
                "matrix": SHORT,
                "vector": Draw(low=2**-12, high=2**-11, kind="positive", bits=8),
            },
            masters=True,
        )


def row(
    name: str,
    about: str,
    rule: Rule,
    *,
    weights: Mapping[str, Draw] = WEIGHTS,
    slots: Mapping[str, Draw] | None = None,
    gradient: Draw | Mapping[str, Draw] = GRADIENT,
    rates: Sequence[float] = RATES,
    scales: Sequence[float] | None = None,
    checked: Sequence[int] | None = None,
    float32: Sequence[str] = (),
    strides: Mapping[str, Literal["transposed", "offset"]] | None = None,
    masters: bool = False,
) -> Case:
    """Build a case with one step for each rate. `scales` multiplies each step's gradients."""
    draws = dict.fromkeys(weights, gradient) if isinstance(gradient, Draw) else gradient
    initial = {f"params/weight/{key}": draw for key, draw in weights.items()}
    for slot, draw in (slots or {}).items():
        initial |= {f"params/slot/{key}.{slot}": draw for key in weights}
    steps = [
        step(
            {
                f"params/grad/{key}": replace(draw, low=draw.low * scale, high=draw.high * scale)
                for key, draw in draws.items()
            },
            learning_rate=rate,
            checked=checked is None or number in checked,
        )
        for number, (rate, scale) in enumerate(zip(rates, scales or [1] * len(rates), strict=True))
    ]
    return case(
        f"optimizer/{name}",
        about,
        optimizer=optimizer(**rule),
        initial=initial,
        steps=steps,
        float32=[f"params/weight/{key}" for key in float32],
        strides=strides,
        masters=masters,
    )
