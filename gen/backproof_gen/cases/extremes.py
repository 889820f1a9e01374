"""Values far from 1, and a rate of zero in mid-run, where a shortcut in a kernel goes wrong."""

from collections.abc import Iterator

from backproof import Case
from backproof_gen import Draw, case, node, step
from backproof_gen.cases.optimizers import ADAM, DECAY, MOMENTUM, row
from backproof_gen.cases.single import single


def cases() -> Iterator[Case]:
    # One input feature, so that a large argument is no sum of terms that cancel.
    x = [[-250.0], [-110.0], [-50.0], [-0.75], [0.25], [1.5], [50.0], [110.0], [250.0]]
    for activation in ("tanh", "sigmoid"):
        yield single(
            f"dense/{activation}-overflow",
            "Arguments past 89, where a quotient of exponentials overflows in float32.",
            {"x": x},
            weights={"kernel": Draw(low=0.5)},
            units=4,
            activation=activation,
        )
    yield case(
        "dense/large-gradients",
        "Gradients in the hundreds, as under a loss scale, which no limit may clip.",
        nodes=[node("dense", units=5)],
        steps=[step({"dense/input/x": (4, 3), "dense/upstream/y": Draw(high=512)})],
    )
    for name, rule in (("momentum", MOMENTUM), ("adamw", ADAM | DECAY)):
        about = "A rate of 0 after another is a rate, not a missing one."
        yield row(f"{name}-rate-to-zero", about, rule, rates=(0.5, 0, 0.25))
