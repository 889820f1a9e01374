"""Models that nntrainer's files can hold, and that show every fault that such files can show.

Each is a chain with the mean squared error and plain SGD or Keras's Adam, trained on one batch at
one rate. Unlike the classics, the recurrent ones have three or more time steps.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from backproof import Case
from backproof.generate.authoring import NodeDraft
from backproof.model.spec import Optimizer
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases.recurrent_y_only import OPEN, exact

SGD = optimizer("sgd")
HEAD = node("dense", units=2)


def cases() -> Iterator[Case]:
    yield from _time_steps()
    yield from _options()
    yield from _adam()


def _time_steps() -> Iterator[Case]:
    """With one bias and tanh, so that every dialect that has the cell can load them."""
    for op in ("rnn", "lstm", "gru"):
        yield _model(
            f"{op}-three-time-steps",
            "The gradient is carried through time twice, so a carry that adds up shows.",
            [node(op, units=5), HEAD],
            x=(2, 3, 4),
            label=Draw(low=2, high=4, bits=8),  # Far enough that an update shows in bfloat16.
        )
    yield _model(
        "lstm-stacked-last",
        "Two layers, of which the upper gets a gradient at its last time step alone.",
        [node("lstm", "lower", units=3), *_layer("lstm", return_sequences=False)],
    )
    yield _model(
        "lstm-equal-sizes",
        "As many samples as time steps, so swapping the two raises no error.",
        _layer("lstm"),
        x=(3, 3, 3),
    )
    yield _model(
        "lstm-growing-cell",
        "Open gates let the cell state add up, beyond any limit that a kernel might clip it to.",
        _layer("lstm"),
        x=(2, 8, 4),
        initial={"lstm/weight/bias_l0": OPEN},
    )


def _options() -> Iterator[Case]:
    why = "Two biases, and an activation that is not the default."
    yield _model("rnn-bias2-sigmoid", why, _layer("rnn", biases=2, activation="sigmoid"))
    why = "Both directions, each with two biases."
    yield _model("lstm-bidirectional", why, _layer("lstm", biases=2, direction="bidirectional"))
    why = "The reset gate reaches one of the candidate's two biases."
    yield _model("gru-bias2", why, _layer("gru", biases=2))
    why = "No bias initialises the buffer of the recurrent product."
    yield _model("gru-bias0", why, _layer("gru", biases=0))
    why = "The reset gate multiplies the state, before the product."
    yield _model("gru-resetbefore", why, _layer("gru", reset_after=False))


def _adam() -> Iterator[Case]:
    yield _model(
        "lstm-adam",
        "Low betas and a large epsilon, so that each bias correction and epsilon's place matter.",
        _layer("lstm"),
        rule=optimizer("adam", beta1=0.75, beta2=0.875, epsilon=1 / 32),
        updates=3,
    )
    yield _model(
        "dense-adam-long",
        "More updates than a bfloat16 can count, towards labels that stay out of reach.",
        [node("dense", units=1)],
        x=(1, 2),
        label=Draw(low=8, high=16, bits=8),
        rule=optimizer("adam", beta1=0.75, beta2=1 - 2**-10, epsilon=1 / 32),
        rate=1 / 128,
        updates=272,
    )


def _layer(op: str, **options: Any) -> list[NodeDraft]:
    return [node(op, units=3, **options), HEAD]


def _model(
    name: str,
    about: str,
    nodes: Sequence[NodeDraft],
    *,
    x: tuple[int, ...] = (4, 5, 2),
    label: Draw | None = None,
    initial: Mapping[str, Draw] | None = None,
    rule: Optimizer = SGD,
    rate: float = 0.25,
    updates: int = 2,
) -> Case:
    """Two updates by default, since a gradient that is not cleared shows only in the second."""
    batch = {f"{nodes[0].node.name}/input/x": exact(x), "label": label or exact()}
    return case(
        f"model/exportable-{name}",
        about,
        nodes=nodes,
        initial={"*/weight/*": exact(high=0.75), **(initial or {})},
        loss="mse",
        optimizer=rule,
        steps=[step(batch, learning_rate=rate, same_as=0)] * updates,
    )
