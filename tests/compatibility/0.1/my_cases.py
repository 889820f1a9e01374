"""A case script as a user of release 0.1 wrote it."""

from backproof_gen import Draw, case, node, optimizer, step


def cases():
    batch = {"rnn/input/x": (2, 3, 4), "rnn/input/h0": Draw(), "rnn/input/lengths": [3, 2]}
    yield case(
        "mine/regression",
        "An RNN and a dense layer, trained for two steps.",
        nodes=[node("rnn", units=3), node("dense", "head", units=2)],
        initial={"head/weight/bias": Draw(low=0.25, bits=8)},
        loss="mse",
        optimizer=optimizer("sgd", momentum=0.75),
        steps=[step(batch, learning_rate=0.5, checked=False), step(batch, learning_rate=0.25)],
    )
