"""The options, and values of options, that no other case shows in float16 and bfloat16.

A case is offered in a 16-bit dtype only if right backends agree on it there. Among a hundred
freely drawn arguments of a ReLU, one is usually within bfloat16's rounding error of zero. Its
slope may then be 0 or 1, and the whole case is left out. So the data here is exact in both 16-bit
types, and is built to keep every argument clear of the kinks at 0, ±2.5 and ±3.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.tensors.arrays import Array, Shape
from backproof_gen import Draw, case, node, step
from backproof_gen.cases import optimizers
from backproof_gen.cases.optimizers import GUARD, RATES, SHORT, row

KINKED = ("relu", "leaky_relu", "hard_sigmoid", "hard_sigmoid_fifth")
ACTIVATIONS = ("sigmoid", "softsign", *KINKED)
WINDOW = {"filters": 3, "kernel_size": (2,)}

# op: the shape of x, its options, and the activations that it needs a case for
FEEDFORWARD: dict[str, tuple[Shape, dict[str, Any], Sequence[str]]] = {
    "dense": ((6, 3), {"units": 5}, ("relu", "leaky_relu")),
    "weightnorm_dense": ((6, 4), {"units": 3}, ACTIVATIONS),
    "conv": ((2, 5, 2), WINDOW, ACTIVATIONS),
    "conv_transpose": ((2, 4, 2), WINDOW, ACTIVATIONS),
    "row_conv": ((2, 5, 3), {"context": 2}, ACTIVATIONS),
}

# op, activation, gate activation. Gates that leave [0, 1] are rare, and so share a case with a
# rare activation.
RECURRENT = (
    ("rnn", "hard_sigmoid", None),
    ("rnn", "hard_sigmoid_fifth", None),
    ("gru", "relu", None),
    ("lstm", "tanh", "hard_sigmoid_fifth"),
    *((op, "linear", "relu") for op in ("lstm", "gru")),
    *((op, "sigmoid", "linear") for op in ("lstm", "gru")),
    *((op, "hard_sigmoid", "tanh") for op in ("lstm", "gru")),
    *((op, "hard_sigmoid_fifth", "softsign") for op in ("lstm", "gru")),
)

# The other cases clip these rules by a norm near 1e-6, which float16 cannot hold, and never by
# each tensor's own.
CLIPPED = (
    optimizers.ADAMAX,
    optimizers.NADAM,
    optimizers.LAMB,
    optimizers.RMSPROP,
    optimizers.ADAGRAD,
    optimizers.ADADELTA,
)
WEIGHTS = {"matrix": Draw((3, 5), bits=8), "vector": Draw((4,), bits=8)}


def cases() -> Iterator[Case]:
    for op, (x, options, activations) in FEEDFORWARD.items():
        for activation in activations:
            yield _feedforward(op, x, options, activation)
    for op, activation, gates in RECURRENT:
        yield _recurrent(op, activation, gates)
    yield from _optimizers()


def _feedforward(op: str, shape: Shape, options: dict[str, Any], activation: str) -> Case:
    id = f"{op}/16-bit-{activation.replace('_', '-')}"
    options = options | {"activation": activation}
    if activation not in KINKED:
        about = f"The activation {activation}, on data that is exact in 16 bits."
        return _layer(id, about, options, [Draw(shape, bits=8)] * 2, {"*": Draw(bits=8)})

    # Each argument is one odd multiple of 1/4 plus multiples of 1/2, so 1/4 or more from a kink.
    halves, quarters = (0.5, 1), (0.25, 0.75)
    weights: dict[str, Data]
    if op == "row_conv":  # It has no bias, but every sum has a term from the kernel's first row.
        rows = [_signed(sizes, shape[-1:], id, sizes) for sizes in (quarters, halves)]
        weights = {"kernel": np.stack(rows)}
    else:
        weights = {"bias": _signed(quarters, (options.get("units") or options["filters"],), id)}
        if op == "weightnorm_dense":  # Four entries of one size are each half of their norm.
            weights |= {"direction": Draw(low=0.75, high=0.75), "gain": Draw(low=1, high=2, bits=1)}
        else:
            weights |= {"kernel": Draw(low=0.5, bits=1)}
    about = f"The activation {activation}, with every argument 1/4 or more from a kink."
    xs = [_signed((1, 1, 3), shape, id, number) for number in range(2)]
    return _layer(id, about, options, xs, weights)


def _recurrent(op: str, activation: str, gates: str | None) -> Case:
    """One input feature decides each argument. The state and the bias move it too little."""
    options: dict[str, Any] = {"units": 4, "activation": activation}
    id, about = f"{op}/16-bit-{activation}", f"The activation {activation}"
    if gates:
        options["gate_activation"] = gates
        id, about = f"{id}-{gates}-gates", f"{about} and {gates} gates"
    id = id.replace("_", "-")
    sizes = (1, 1.5, 4.5) if "hard" in id else (0.75, 1)
    xs = [_signed(sizes, (2, 3, 1), id, number) for number in range(2)]
    weights = {"*": Draw(high=0.1875, bits=8), "kernel_l0": Draw(low=0.8125, bits=8)}
    return _layer(id, f"{about}, with every argument clear of a kink.", options, xs, weights)


def _optimizers() -> Iterator[Case]:
    # At scale 1 the two gradients' norms are near 2.5 and 1.3.
    by_tensor = {"clip_norm": 0.875, "clip_guard": True}
    by_all = GUARD | {"clip_norm": 1.75}
    for scope, about, clipping, rules in (
        ("tensor", "Each tensor's norm is limited", by_tensor, (*CLIPPED, optimizers.LION)),
        ("global", "One norm covers both tensors", by_all, CLIPPED),
    ):
        for rule in rules:
            yield row(
                f"{rule['kind']}-16-bit-clip-{scope}-norm",
                f"{about}; the second step stays under the limit.",
                rule | clipping,
                weights=WEIGHTS,
                gradient=Draw(low=0.5, high=0.75, bits=8),
                scales=(1, 0.125),
                rates=RATES[:2],
            )
    yield row(
        "lion-16-bit-clip-value",
        "Clipped gradients are all of one size, which keeps the argument of sign from zero.",
        optimizers.LION | {"clip_value": 0.1875},
        weights=WEIGHTS,
        gradient=SHORT,
        rates=RATES[:3],
    )
    yield row(
        "lamb-16-bit-resume",
        "The trust ratio cancels the bias corrections, unless a decay is added to the step.",
        optimizers.LAMB | {"beta1": 0.875, "beta2": 0.5, "trust_decay": 0.4375, "initial_step": 9},
        weights=WEIGHTS,
        slots={"m": Draw(high=0.5, bits=8), "v": Draw(low=0.375, kind="positive", bits=8)},
        gradient=SHORT,
        rates=RATES[:2],
    )


def _layer(
    id: str, about: str, options: dict[str, Any], xs: Sequence[Data], weights: dict[str, Any]
) -> Case:
    """A forward and a backward pass on each `x`."""
    op = id.partition("/")[0]
    return case(
        id,
        about,
        nodes=[node(op, **options)],
        initial={f"{op}/weight/{name}": data for name, data in weights.items()},
        steps=[step({f"{op}/input/x": x, f"{op}/upstream/y": SHORT}) for x in xs],
    )


def _signed(sizes: Sequence[float], shape: Shape, *seed: object) -> Array:
    """Each of the sizes with each sign, as evenly as the shape allows, in a drawn order."""
    values = np.array([sign * size for size in sizes for sign in (1, -1)], np.float32)
    order = draw(Draw(), shape, seed_of(*seed)).argsort(axis=None, kind="stable")
    return values[order % len(values)].reshape(shape)
