"""Whole training steps of dense, convolutional and language models."""

from collections.abc import Iterator

from backproof import Case
from backproof.generate.authoring import StepDraft
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, step
from backproof_gen.cases.models import MSE, OPTIMIZERS, RATES, SOFTMAX


def cases() -> Iterator[Case]:
    yield case(
        "model/dense-basic",
        "The smallest whole training step: two linear layers, MSE and plain SGD.",
        nodes=[node("dense", "hidden", units=5), node("dense", "head", units=2)],
        loss=MSE,
        optimizer=OPTIMIZERS["sgd"],
        steps=_updates({"hidden/input/x": (4, 3)}, 2),
    )
    yield case(
        "model/conv-classifier",
        "A strided and a grouped convolution, flattened into a classifier.",
        nodes=[
            node(
                "conv",
                "lower",
                filters=4,
                kernel_size=(3, 3),
                strides=(2, 2),
                padding=((1, 1), (1, 1)),
                activation="relu",
            ),
            node("conv", "upper", filters=6, kernel_size=(2, 3), groups=2, activation="tanh"),
            node("reshape", shape=(3, 12)),
            node("dense", "head", units=5),
        ],
        loss=SOFTMAX,
        optimizer=OPTIMIZERS["momentum"],
        steps=_updates({"lower/input/x": (3, 6, 5, 2)}, 3),
    )
    yield _parser()
    yield _attention_block()


def _updates(given: dict[str, Data], count: int) -> list[StepDraft]:
    """Train on new data at each step. The golden stores the first two steps and the last."""
    return [
        step(given, learning_rate=rate, checked=number in (0, 1, count - 1))
        for number, rate in enumerate(RATES[:count])
    ]


def _parser() -> Case:
    """Two sentences of up to four words, each of up to three characters."""
    encoded = {"x": "encoder/output/y"}
    return case(
        "model/parser",
        "A biaffine dependency parser over words and their characters, trained for four steps.",
        nodes=[
            node("embedding", "words", rows=7, units=3, padding_index=0),
            node("embedding", "characters", rows=6, units=3),
            node("lstm", "spelling", units=2, biases=2, return_sequences=False),
            node("reshape", shape=(2, 4, 2)),
            node("concat", sources={"x": "words/output/y", "other": "reshape/output/y"}),
            node("dropout", rate=0.25, shared_axes=(1,)),
            node("lstm", "encoder", units=3, biases=2, layers=2, direction="bidirectional"),
            node("dense", "dependent", units=5, activation="tanh", sources=encoded),
            node("dense", "head", units=5, activation="tanh", sources=encoded),
            node(
                "biaffine",
                "arcs",
                other_bias=False,
                sources={"x": "dependent/output/y", "other": "head/output/y"},
            ),
        ],
        # Larger weights than the default keep the signal alive through so many layers.
        initial={
            "*/weight/table": Draw(high=1.5),
            "*/weight/kernel*": Draw(high=1.25),
        },
        loss=SOFTMAX,
        optimizer=OPTIMIZERS["adam"],
        steps=_updates(
            {
                "words/input/indices": [[3, 1, 6, 3], [5, 2, 4, 0]],
                "characters/input/indices": Draw((8, 3), high=6, kind="integer"),
                "spelling/input/lengths": [3, 1, 2, 3, 2, 3, 2, 1],
                "encoder/input/lengths": [4, 3],
            },
            4,
        ),
    )


def _attention_block() -> Case:
    encoded = {"x": "positions/output/y"}
    return case(
        "model/attention-block",
        "Causal attention with weight-normalised projections, positions and a residual sum.",
        nodes=[
            node("positional_encoding", "positions"),
            node("weightnorm_dense", "query", units=4, sources=encoded),
            # The softmax cancels a bias on the keys, whose gradient would be only rounding.
            node("weightnorm_dense", "key", units=4, bias=False, sources=encoded),
            node("weightnorm_dense", "value", units=4, sources=encoded),
            node(
                "attention",
                heads=2,
                causal=True,
                sources={port: f"{port}/output/y" for port in ("query", "key", "value")},
            ),
            node("weightnorm_dense", "mix", units=6),
            node("add", "residual", sources={"x": "mix/output/y", "other": encoded["x"]}),
        ],
        initial={"*/weight/gain": Draw(low=0.75, high=1.5)},
        loss=MSE,
        optimizer=OPTIMIZERS["adamw"],
        steps=_updates({"positions/input/x": (3, 5, 6), "attention/input/lengths": [5, 2, 4]}, 4),
    )
