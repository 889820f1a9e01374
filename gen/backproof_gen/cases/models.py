"""Whole training steps: recurrent layers, a dense head, a loss and an optimizer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, optimizer, step

MSE, SIGMOID, SOFTMAX = "mse", "sigmoid_cross_entropy", "softmax_cross_entropy"

# A model's gradients come near zero. A large epsilon keeps the step from amplifying their rounding.
BETAS = {"beta1": 0.75, "beta2": 0.875, "epsilon": 1 / 32}
ROOT = {"epsilon": 1 / 32, "epsilon_placement": "outside"}
ADAM = {**BETAS, "epsilon_placement": "corrected"}
MOMENTUM = {"momentum": 0.625, "rate_placement": "outside"}
OPTIMIZERS = {
    "sgd": optimizer("sgd"),
    "momentum": optimizer("sgd", **MOMENTUM),
    "nesterov": optimizer("sgd", momentum=0.625, nesterov=True),
    "clipped": optimizer("sgd", clip_norm=0.1875, clip_scope="global", clip_guard=True, **MOMENTUM),
    "adam": optimizer("adam", **ADAM),
    "adam-uncorrected": optimizer("adam", **BETAS),
    "adamw": optimizer("adam", weight_decay=0.3125, **ADAM),
    "amsgrad": optimizer("adam", amsgrad="raw", **ADAM),
    "adamax": optimizer("adamax", epsilon_placement="gradient", **BETAS),
    "nadam": optimizer("nadam", momentum_decay=0.004, **BETAS),
    "lamb": optimizer("lamb", trust_decay=0.3125, **BETAS),
    "lion": optimizer("lion", beta1=0.75, beta2=0.5),
    "rmsprop": optimizer("rmsprop", rho=0.75, **ROOT),
    "adagrad": optimizer("adagrad", **ROOT),
    "adadelta": optimizer("adadelta", rho=0.75, epsilon=1 / 32),
}
RATES = (0.375, 0.25, 0.1875, 0.125, 0.125, 0.09375, 0.09375, 0.0625, 0.0625, 0.03125)


def cases() -> Iterator[Case]:
    yield from _classics()
    yield from _losses()
    yield from _softmax()
    yield from _architectures()
    yield from _schedules()


def _classics() -> Iterator[Case]:
    """The small models that trainers' own test suites start from."""
    for op in ("rnn", "lstm"):
        last = [node(op, units=2, return_sequences=False)]
        sequence = [node(op, units=2)]
        stacked = [node(op, "lower", units=2), node(op, "upper", units=2, return_sequences=False)]
        for name, about, layers, x, count in (
            ("single", "One sample of one time step", last, (1, 1, 1), 1),
            ("sequence", "One sample, with an output at both time steps", sequence, (1, 2, 1), 1),
            ("batch", "Two samples, with an output at both time steps", sequence, (2, 2, 1), 1),
            ("batch-twice", "Two updates on one batch of sequences", sequence, (2, 2, 1), 2),
            ("stacked", "Two layers on one sample", stacked, (1, 2, 1), 1),
            (
                "stacked-batch-twice",
                "Two updates of two layers on one batch",
                stacked,
                (2, 2, 1),
                2,
            ),
        ):
            inputs = {f"{layers[0].node.name}/input/x": Draw(x, low=0.25)}
            yield case(
                f"model/{op}-classic-{name}",
                f"{about}, then Dense(1), MSE and SGD at 0.1.",
                nodes=[*layers, node("dense", units=1)],
                loss=MSE,
                optimizer=optimizer("sgd"),
                steps=[step(inputs, learning_rate=0.1, same_as=0)] * count,
            )


def _losses() -> Iterator[Case]:
    """Each cell with each loss, on the last output and on every time step."""
    for op, loss, sequences, rule, count in (
        ("rnn", MSE, True, "momentum", 10),
        ("rnn", SIGMOID, False, "adagrad", 3),
        ("rnn", SOFTMAX, True, "rmsprop", 5),
        ("rnn", SOFTMAX, False, "adam-uncorrected", 3),
        ("lstm", MSE, False, "adamw", 3),
        ("lstm", SIGMOID, True, "nesterov", 5),
        ("lstm", SOFTMAX, True, "adam", 10),
        ("lstm", SOFTMAX, False, "lamb", 3),
        ("gru", MSE, True, "adadelta", 3),
        ("gru", MSE, False, "lion", 3),
        ("gru", SIGMOID, True, "amsgrad", 10),
        ("gru", SIGMOID, False, "adamax", 3),
        ("gru", SOFTMAX, False, "nadam", 5),
    ):
        where = "every time step" if sequences else "the last output"
        yield _train(
            f"{op}-{loss.partition('_')[0]}-{rule}",
            f"{count} updates, with the loss on {where}.",
            [node(op, units=3, biases=2, return_sequences=sequences), node("dense", units=6)],
            loss,
            rule,
            count=count,
        )


def _softmax() -> Iterator[Case]:
    smoothed = np.full((3, 67), 1 / 128)
    smoothed[range(3), [65, 2, 40]] = 62 / 128
    yield _train(
        "dense-softmax-smoothed",
        "Labels that are not one-hot, over 67 classes, which leave a vector tail.",
        [node("dense", units=67)],
        SOFTMAX,
        "sgd",
        count=1,
        x=Draw((3, 2), high=2),
        given={"label": smoothed},
    )
    x, kernel = draw(Draw(), (3, 4), seed_of("x")), draw(Draw(), (4, 5), seed_of("kernel"))
    x[:, 0], kernel[0] = (-8, 0.5, 8), 8
    yield _train(
        "dense-softmax-rows-apart",
        "The samples' logits lie 128 apart, so each needs its own maximum taken out.",
        [node("dense", units=5)],
        SOFTMAX,
        "sgd",
        count=1,
        given={"dense/input/x": x},
        initial={"dense/weight/kernel": kernel},
    )


def _architectures() -> Iterator[Case]:
    head = node("dense", "head", units=6)
    lengths = [2, 5, 1, 3]
    yield _train(
        "lstm-one-bias",
        "One bias, which trains at half the pace of two.",
        [node("lstm", units=3), head],
        MSE,
        "sgd",
    )
    yield _train(
        "gru-no-bias",
        "No layer has a bias.",
        [node("gru", units=3, biases=0), node("dense", units=6, bias=False)],
        MSE,
        "momentum",
    )
    yield _train(
        "lstm-bidirectional-lengths",
        "A classifier of padded sequences that reads both final states.",
        [
            node("lstm", units=3, biases=2, direction="bidirectional", return_sequences=False),
            node("dense", units=7),
        ],
        SOFTMAX,
        "adam",
        given={"lstm/input/lengths": lengths},
    )
    yield _train(
        "gru-stacked-dropout",
        "Two layers in one node, with a new dropout mask at each update.",
        [node("gru", units=3, layers=2, biases=2, dropout=0.375), head],
        SIGMOID,
        "rmsprop",
    )
    yield _train(
        "rnn-timemajor-clipped",
        "Time comes first, and one norm clips the gradients of both layers.",
        [node("rnn", units=3, biases=2, time_major=True), head],
        MSE,
        "clipped",
    )
    yield _train(
        "mixed-cells",
        "The gradient passes through an LSTM, a GRU and an Elman layer.",
        [node("rnn", units=3), node("gru", units=2, biases=2), node("lstm", units=3), head],
        MSE,
        "sgd",
        count=2,
    )
    yield _train(
        "gru-between-dense",
        "A dense layer takes the recurrent layer's dx; the last has a sigmoid.",
        [
            node("dense", "projection", units=7, activation="tanh"),
            node("gru", units=3, biases=2),
            node("dense", "head", units=6, activation="sigmoid"),
        ],
        MSE,
        "adam",
    )
    yield _train(
        "dense-relu",
        "A perceptron with one hidden layer.",
        [node("dense", "hidden", units=5, activation="relu"), head],
        SOFTMAX,
        "momentum",
        x=Draw((4, 3)),
        count=2,
    )
    yield _train(
        "dense-rare-activations",
        "Softsign and both hard sigmoids, driven into their flat parts.",
        [
            node("dense", "sixth", units=7, activation="hard_sigmoid"),
            node("dense", "soft", units=2, activation="softsign"),
            node("dense", "fifth", units=5, activation="hard_sigmoid_fifth"),
        ],
        MSE,
        "sgd",
        x=Draw((4, 3), high=6),
        initial={"fifth/weight/kernel": Draw(low=3, high=6)},
    )
    for loss in (SIGMOID, SOFTMAX):
        yield _train(
            f"dense-{loss.partition('_')[0]}-large-logits",
            "Logits so large that a naive exp overflows in float32.",
            [head],
            loss,
            "sgd",
            x=Draw((4, 3), high=128),
            count=1,
        )


def _schedules() -> Iterator[Case]:
    x = Draw((4, 5, 2))
    for op, rule, loss in (("lstm", "adam", SOFTMAX), ("gru", "momentum", MSE)):
        inputs = {f"{op}/input/x": x}
        yield case(
            f"model/{op}-infer-between",
            "An inference step between updates sees the new weights and changes nothing.",
            nodes=[node(op, units=3, biases=2), node("dense", units=6)],
            loss=loss,
            optimizer=OPTIMIZERS[rule],
            steps=[
                step(inputs, learning_rate=RATES[0]),
                step({f"{op}/input/x": Draw((7, 4, 2))}, mode="infer"),
                step(inputs, learning_rate=RATES[1]),
            ],
        )
    for op, rule, loss in (("lstm", "clipped", SOFTMAX), ("rnn", "adagrad", MSE)):
        inputs = {f"{op}/input/x": x}
        yield case(
            f"model/{op}-carry",
            "Truncated backpropagation: the state carries over two updates, then starts afresh.",
            nodes=[node(op, units=3, biases=2), node("dense", units=6)],
            loss=loss,
            optimizer=OPTIMIZERS[rule],
            steps=[
                step(inputs, learning_rate=rate, carry=carry)
                for rate, carry in zip(RATES, (False, True, True, False), strict=False)
            ],
        )


def _train(
    name: str,
    about: str,
    nodes: Sequence[Any],
    loss: str,
    rule: str,
    *,
    count: int = 3,
    x: Draw | None = None,
    given: dict[str, Data] | None = None,
    initial: dict[str, Data] | None = None,
) -> Case:
    """Train on new data at each step. The golden stores the first two steps and the last."""
    inputs: dict[str, Data] = {f"{nodes[0].node.name}/input/x": x or Draw((4, 5, 2))}
    inputs |= given or {}
    return case(
        f"model/{name}",
        about,
        nodes=nodes,
        initial=initial,
        loss=loss,
        optimizer=OPTIMIZERS[rule],
        steps=[
            step(inputs, learning_rate=rate, checked=number in (0, 1, count - 1))
            for number, rate in enumerate(RATES[:count])
        ],
    )
