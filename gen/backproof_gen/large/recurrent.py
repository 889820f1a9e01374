"""Recurrent layers that are wide, long, or have very many samples."""

from collections.abc import Iterator

from backproof.model.recipe import Recipe
from backproof_gen.large.authoring import edges, layer


def recipes() -> Iterator[Recipe]:
    for op in ("lstm", "gru"):
        yield layer(
            f"{op}/big-2x256x100",
            "Two layers of 256 units over 100 time steps, with cuDNN's two biases.",
            {"x": (16, 100, 256), "h0": (2, 16, 256)},
            {"upstream/y": edges(1)},
            units=256,
            layers=2,
            biases=2,
        )
    yield layer(
        "lstm/big-bidirectional-lengths",
        "A tagger's batch of sentences of any length up to 129.",
        {"x": (33, 129, 100), "lengths": (33,)},
        units=64,
        direction="bidirectional",
    )
    yield layer(
        "gru/big-lengths-515",
        "Lengths that 8 bits do not hold.",
        {"x": (7, 515, 8), "lengths": (7,)},
        units=16,
    )
    yield layer(
        "lstm/big-1027-units",
        "More units than a block has threads.",
        {"x": (5, 4, 67)},
        units=1027,
    )
    yield layer(
        "rnn/big-1025-time-steps",
        "A sequence past 1,024 time steps.",
        {"x": (1025, 3, 32)},
        {"upstream/y": edges(0)},
        units=48,
        time_major=True,
    )
    for op, batch in (("lstm", 32769), ("gru", 65537)):
        yield layer(
            f"{op}/big-batch-{batch}",
            f"{batch:,} samples, whose gradients are summed.",
            {"x": (batch, 2, 3)},
            {"upstream/y": edges(0)},
            units=4,
        )
