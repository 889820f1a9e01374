"""Weights and inputs that need no gradient. A kernel that is asked for fewer takes other paths."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from backproof import Case
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases.tied_weights import ADAMW, HEAD, MOMENTUM, TABLE, TOKENS, language_model


class Kernel(NamedTuple):
    op: str
    options: dict[str, Any]
    inputs: Mapping[str, Data]
    """Those with a gradient."""
    weights: Sequence[str] = ("kernel", "bias")
    constants: Mapping[str, Data] = {}


WINDOW = {"filters": 2, "kernel_size": (2, 2)}
NORM = ("scale", "bias")
KERNELS = (
    Kernel("dense", {"units": 3, "activation": "tanh"}, {"x": (2, 4)}),
    Kernel("conv", WINDOW, {"x": (2, 3, 4, 3)}),
    Kernel("conv_transpose", WINDOW, {"x": (2, 2, 2, 3)}),
    Kernel("lstm", {"units": 2}, {"x": (2, 3, 3)}, ("kernel_l0", "recurrent_kernel_l0", "bias_l0")),
    Kernel("attention", {}, dict.fromkeys(("query", "key", "value"), (2, 3, 4)), ()),
    Kernel("layer_norm", {}, {"x": (3, 5)}, NORM),
    Kernel("rms_norm", {}, {"x": (3, 5)}, ("scale",)),
    Kernel("group_norm", {"groups": 2}, {"x": (2, 3, 4)}, NORM),
    Kernel(
        "batch_norm",
        {},
        {"x": (5, 3)},
        NORM,
        {"running_mean": Draw(), "running_variance": Draw(kind="positive", low=0.5)},
    ),
    Kernel(
        "linear_cross_entropy",
        {"classes": 5, "bias": True},
        {"x": (3, 4)},
        constants={"target": [4, 0, 2]},
    ),
    # Every token goes to both experts, so no rounding changes a choice.
    Kernel("moe", {"experts": 2, "units": 2}, {"x": (3, 2)}, ("router",)),
)
STACK = [node("dense", name, units=4, activation="tanh") for name in ("first", "second", "third")]
BATCH: dict[str, Data] = {"first/input/x": (3, 5)}


def both(name: str) -> list[str]:
    return [f"{name}/weight/kernel", f"{name}/weight/bias"]


def cases() -> Iterator[Case]:
    yield from map(_partial, KERNELS)
    steps = [step(BATCH, learning_rate=rate) for rate in (0.5, 0.25)]
    yield case(
        "model/frozen-base-momentum",
        "Only the last layer is trained, so the backward pass ends there.",
        nodes=STACK,
        frozen=["first/input/x", *both("first"), *both("second")],
        loss="mse",
        optimizer=MOMENTUM,
        steps=steps,
    )
    yield case(
        "model/frozen-middle-adamw",
        "The gradient passes through a frozen layer, whose weights must not decay.",
        nodes=STACK,
        frozen=both("second"),
        loss="mse",
        optimizer=ADAMW,
        steps=steps,
    )
    yield case(
        "model/frozen-low-rank-adapter",
        "A low-rank product is trained beside a frozen layer, as in LoRA.",
        nodes=[
            node("dense", "first", units=4, activation="tanh"),
            node("dense", "base", units=6),
            node("dense", "down", sources={"x": "first/output/y"}, units=2, bias=False),
            node("dense", "up", units=6, bias=False),
            node("add", sources={"x": "base/output/y", "other": "up/output/y"}),
        ],
        frozen=["first/input/x", *both("first"), *both("base")],
        loss="softmax_cross_entropy",
        optimizer=ADAMW,
        steps=steps,
    )
    yield case(
        "model/frozen-tied-embedding",
        "A frozen table is frozen in both of its uses.",
        nodes=language_model(),
        tied=HEAD,
        frozen=[TABLE],
        loss="softmax_cross_entropy",
        optimizer=ADAMW,
        steps=[step(TOKENS, learning_rate=rate) for rate in (0.5, 0.25)],
    )
    absent: tuple[list[str], ...] = (both("first"), [], [*both("second"), "third/weight/bias"], [])
    adamw = optimizer("adam", **ADAMW.options, step_count="weight")
    for name, rule in (("momentum", MOMENTUM), ("adamw", adamw)):
        yield case(
            f"model/no-grad-{name}",
            "Weights have no gradient in some steps, in which they neither move nor decay.",
            nodes=STACK,
            loss="mse",
            optimizer=rule,
            steps=[step(BATCH, learning_rate=0.25, no_grad=names) for names in absent],
        )
    seeded = BATCH | {"third/upstream/y": Draw()}
    yield case(
        "model/no-grad-layers",
        "Which weights get a gradient changes from step to step. There is no optimizer.",
        nodes=STACK,
        steps=[step(seeded, no_grad=names) for names in absent],
    )


def _partial(kernel: Kernel) -> Case:
    """One node for each tensor that alone is frozen, and for each that alone is not."""
    tensors = dict.fromkeys(kernel.inputs, "input") | dict.fromkeys(kernel.weights, "weight")
    choices = {f"without_{name}": [name] for name in tensors}
    if len(tensors) > 2:
        choices |= {f"only_{name}": [k for k in tensors if k != name] for name in tensors}
    given: dict[str, Data] = {f"{name}/upstream/y": Draw(low=0.25) for name in choices}
    for name in choices:
        given |= {f"{name}/input/{k}": v for k, v in {**kernel.inputs, **kernel.constants}.items()}
    return case(
        f"model/frozen-{kernel.op.replace('_', '-')}",
        f"Each node asks {kernel.op} for only some of its gradients.",
        nodes=[node(kernel.op, name, sources={}, **kernel.options) for name in choices],
        frozen=[f"{name}/{tensors[k]}/{k}" for name, frozen in choices.items() for k in frozen],
        steps=[step(given)],
    )
