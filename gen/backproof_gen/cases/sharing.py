"""An output that its op's backward pass reads, given to a loss or layer that may work in place."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from backproof import Case
from backproof.generate.authoring import NodeDraft
from backproof.generate.filling import Data
from backproof.ops import LOSSES
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases.views import LOSS_NAMES

X = Draw((2, 3, 4), high=2)
SAVERS = {
    "tanh": node("dense", "saver", units=5, activation="tanh"),
    "sigmoid": node("dense", "saver", units=5, activation="sigmoid"),
    "attention": node("attention", "saver"),
    "rnn": node("rnn", "saver", units=3),
    "lstm": node("lstm", "saver", units=3),
    "gru": node("gru", "saver", units=3, biases=2),
}


def cases() -> Iterator[Case]:
    for (name, saver), loss in product(SAVERS.items(), LOSSES):
        about = f"The loss gets the very output that the backward pass of {name} reads."
        if saver.node.op == "attention":  # It has no weights, so a layer before it does.
            sources = {"query": "query/output/y"}
            nodes = [node("dense", "query", units=4), node("attention", "saver", sources=sources)]
            given = {"query/input/x": X, "saver/input/key": X, "saver/input/value": X}
        else:
            nodes, given = [saver], {"saver/input/x": X}
        yield _model(f"shared-{name}-into-{LOSS_NAMES[loss]}", about, nodes, given, loss)
    for loss in LOSSES:
        yield _model(
            f"tanh-into-{LOSS_NAMES[loss]}",
            "The loss follows a tanh, for a backend that walks the graph and names no feature.",
            [SAVERS["tanh"]],
            {"saver/input/x": X},
            loss,
            shared=False,
        )
    yield _model(
        "shared-tanh-into-layers",
        "Each op that can work in place gets an output that a backward pass reads.",
        [
            node("dense", "first", units=4, activation="tanh"),
            node("dropout", rate=0.25),
            node("dense", "second", units=4, activation="sigmoid"),
            node("positional_encoding"),
            node("dense", "third", units=4, activation="tanh"),
            node("add"),
        ],
        {"first/input/x": X, "add/input/other": (2, 3, 4)},
    )
    yield _model(
        "shared-residual",
        "Two nodes read one output, and a sum hands one gradient to both of its terms.",
        [
            node("dense", "stem", units=4, activation="tanh"),
            node("dense", "branch", units=4, activation="tanh"),
            node("add", sources={"x": "branch/output/y", "other": "stem/output/y"}),
        ],
        {"stem/input/x": X},
    )


def _model(
    name: str,
    about: str,
    nodes: Sequence[NodeDraft],
    given: Mapping[str, Data],
    loss: str = "mse",
    shared: bool = True,
) -> Case:
    steps = [step(given, learning_rate=4)]
    rule = optimizer("sgd")
    return case(
        f"model/{name}", about, nodes=nodes, loss=loss, optimizer=rule, steps=steps, shared=shared
    )
