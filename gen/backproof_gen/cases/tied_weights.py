"""Weights with several uses, whose gradient is the sum over them and which are updated once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from backproof import Case
from backproof.generate.authoring import NodeDraft
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, optimizer, step

TABLE = "embedding/weight/table"
HEAD = {"head/weight/kernel": f"{TABLE}.T"}
TOKENS: dict[str, Data] = {"embedding/input/indices": [[1, 4, 1], [0, 5, 4]]}
MOMENTUM = optimizer("sgd", momentum=0.5, rate_placement="outside")
ADAMW = optimizer(
    "adam", beta1=0.5, beta2=0.75, epsilon=0.125, epsilon_placement="corrected", weight_decay=0.25
)


def language_model(rows: int = 7, units: int = 4, **options: Any) -> list[NodeDraft]:
    return [
        node("embedding", rows=rows, units=units, **options),
        node("dense", "hidden", units=units, activation="tanh"),
        node("dense", "head", units=rows, bias=False),
    ]


def same(user: str, owner: str, *weights: str) -> dict[str, str]:
    return {f"{user}/weight/{name}": f"{owner}/weight/{name}" for name in weights}


def cases() -> Iterator[Case]:
    yield _passes(
        "embedding",
        "The table is also the transposed kernel of the last layer. Some rows are never looked up.",
        language_model(),
        HEAD,
        TOKENS,
    )
    yield _passes(
        "embedding-square",
        "A square table, whose shape does not show whether it or its gradient was transposed.",
        language_model(6, 6),
        HEAD,
        TOKENS,
    )
    yield _passes(
        "embedding-padding",
        "The padding row gets no gradient from its look-ups, but does from the last layer.",
        language_model(padding_index=4),
        HEAD,
        TOKENS,
    )
    yield _passes(
        "dense-thrice",
        "One layer is applied three times, so its gradient has a term in the middle.",
        [node("dense", name, units=5, activation="tanh") for name in ("a", "b", "c")],
        same("b", "a", "kernel", "bias") | same("c", "a", "kernel", "bias"),
        {"a/input/x": (3, 5)},
    )
    yield _passes(
        "conv-two-inputs",
        "One convolution is applied to two inputs of different sizes, and must save each.",
        [
            node("conv", name, sources={}, filters=3, kernel_size=(2,), activation="tanh")
            for name in ("left", "right")
        ],
        same("right", "left", "kernel", "bias"),
        {"left/input/x": (2, 5, 4), "right/input/x": (3, 4, 4), "left/upstream/y": Draw()},
    )
    yield _passes(
        "lstm-twice",
        "One LSTM is applied twice.",
        [node("lstm", name, units=3) for name in ("a", "b")],
        same("b", "a", "kernel_l0", "recurrent_kernel_l0", "bias_l0"),
        {"a/input/x": (2, 4, 3)},
    )
    yield case(
        "model/tied-embedding-adamw",
        "A tied table has one pair of moments, and is decayed and updated once in a step.",
        nodes=language_model(),
        tied=HEAD,
        loss="softmax_cross_entropy",
        optimizer=ADAMW,
        steps=[step(TOKENS, learning_rate=rate) for rate in (0.5, 0.25, 0.375)],
    )
    yield case(
        "model/tied-autoencoder-momentum",
        "The decoder's kernel is the encoder's, transposed. Each has its own bias.",
        nodes=[
            node("dense", "encoder", units=3, activation="tanh"),
            node("dense", "decoder", units=5),
        ],
        tied={"decoder/weight/kernel": "encoder/weight/kernel.T"},
        loss="mse",
        optimizer=MOMENTUM,
        steps=[step({"encoder/input/x": (4, 5)}, learning_rate=rate) for rate in (1, 0.5)],
    )
    yield case(
        "model/tied-dense-twice-clipped",
        "A layer that is used twice counts once in the global norm, with its summed gradient.",
        nodes=[node("dense", name, units=4, activation="tanh") for name in ("a", "b")],
        tied=same("b", "a", "kernel", "bias"),
        loss="mse",
        optimizer=optimizer("sgd", clip_norm=0.125, clip_scope="global", clip_guard=True),
        steps=[step({"a/input/x": (3, 4)}, learning_rate=rate) for rate in (4, 2)],
    )


def _passes(
    name: str,
    about: str,
    nodes: Sequence[NodeDraft],
    tied: Mapping[str, str],
    given: Mapping[str, Data],
) -> Case:
    """Two steps without a loss or an optimizer. The second shows a sum that is not reset."""
    seeded = step({**given, f"{nodes[-1].node.name}/upstream/y": Draw()})
    return case(f"model/tied-{name}", about, nodes=nodes, tied=tied, steps=[seeded] * 2)
