"""Gradients that are summed over micro-batches, or over two losses, before an update."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.authoring import StepDraft
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases.tied_weights import ADAMW, HEAD, MOMENTUM, language_model

IGNORED = -100
MLP = [node("dense", "hidden", units=5, activation="tanh"), node("dense", "head", units=3)]
TOKEN_LOSS = node("cross_entropy", ignore_index=IGNORED)
# Tokens and their targets. The micro-batches count 5, 1 and 2 targets.
TEXTS = (
    ([[1, 4, 1], [0, 5, 4]], [[4, 1, 6], [5, 4, IGNORED]]),
    ([[2, 6, 3]], [[IGNORED, 3, IGNORED]]),
    ([[5, 1]], [[1, 0]]),
)


def update(batches: Sequence[Mapping[str, Data]], rate: float | None) -> list[StepDraft]:
    """One step for each micro-batch, of which the last updates the weights."""
    held = [step(batch, accumulate=True) for batch in batches[:-1]]
    return [*held, step(batches[-1], learning_rate=rate)]


def texts(*numbers: int, scale: float = 1.0) -> list[dict[str, Data]]:
    """Each mean counts with its share of the targets, so the sum is the mean over all of them."""
    counts = {n: np.sum(np.array(TEXTS[n][1]) != IGNORED) for n in numbers}
    return [
        {
            "embedding/input/indices": TEXTS[n][0],
            "cross_entropy/input/target": TEXTS[n][1],
            "cross_entropy/upstream/y": np.array(scale * count / sum(counts.values())),
        }
        for n, count in counts.items()
    ]


def cases() -> Iterator[Case]:
    yield from _micro_batches()
    yield from _two_losses()


def _micro_batches() -> Iterator[Case]:
    for op, port, shape, options in (
        ("dense", "x", (4,), {"units": 3}),
        ("conv", "x", (4, 2), {"filters": 3, "kernel_size": (2,)}),
        ("lstm", "x", (3, 2), {"units": 3}),
        ("layer_norm", "x", (5,), {}),
        ("embedding", "indices", (2,), {"rows": 5, "units": 3}),
    ):
        kind: dict[str, Any] = {"kind": "integer", "high": 5} if port == "indices" else {}
        given = [
            {f"{op}/input/{port}": Draw((rows, *shape), **kind), f"{op}/upstream/y": Draw()}
            for rows in (3, 1, 2)
        ]
        yield case(
            f"model/accumulate-{op.replace('_', '-')}",
            "The weights' gradients add up over three micro-batches, and then start from zero.",
            nodes=[node(op, **options)],
            steps=update(given, None) + update(given[:1], None),
        )
    rows = [{"hidden/input/x": (count, 4)} for count in (4, 1, 2)]
    yield case(
        "model/accumulate-momentum",
        "Two updates from micro-batches of unequal sizes. The optimizer sees only the sums.",
        nodes=MLP,
        loss="mse",
        optimizer=MOMENTUM,
        steps=update(rows, 0.25) + update(rows[1:], 0.125),
    )
    yield case(
        "model/accumulate-clipped",
        "The sum is halved and then clipped, not each micro-batch's gradient.",
        nodes=MLP,
        loss="softmax_cross_entropy",
        optimizer=optimizer(
            "sgd", rescale=0.5, clip_norm=0.25, clip_scope="global", clip_guard=True
        ),
        steps=update(rows[:2], 2) + update(rows[1:], 1),
    )
    yield case(
        "model/accumulate-tokens-adamw",
        "Each micro-batch's loss counts with its share of the targets. Adam counts the updates.",
        nodes=[*language_model(), TOKEN_LOSS],
        optimizer=ADAMW,
        steps=update(texts(0, 1, 2), 0.5) + update(texts(1, 0), 0.25),
    )
    yield case(
        "model/accumulate-tied-embedding",
        "A tied table's gradient is summed over its uses and over the micro-batches.",
        nodes=[*language_model(), TOKEN_LOSS],
        tied=HEAD,
        steps=update(texts(0, 1, 2), None),
    )
    chunk = {"lstm/input/x": (2, 3, 2)}
    yield case(
        "model/accumulate-carried-state",
        "Two chunks of one sequence make one update. No gradient flows between them.",
        nodes=[node("lstm", units=3), node("dense", units=2)],
        loss="mse",
        optimizer=MOMENTUM,
        steps=[step(chunk, accumulate=True), step(chunk, carry=True, learning_rate=1)],
    )


def _two_losses() -> Iterator[Case]:
    hidden, (tokens, targets) = {"x": "hidden/output/y"}, TEXTS[0]
    main: dict[str, Data] = {
        "embedding/input/indices": tokens,
        "cross_entropy/input/target": targets,
        "cross_entropy/upstream/y": np.array(1.0),
    }
    later: dict[str, Data] = main | {
        "later_loss/input/target": [[1, IGNORED, IGNORED], [4, IGNORED, IGNORED]],
        "later_loss/upstream/y": np.array(0.375),
    }
    two_heads = [
        *language_model(),
        TOKEN_LOSS,
        node("dense", "later", sources=hidden, units=7),
        node("cross_entropy", "later_loss", ignore_index=IGNORED),
    ]
    yield case(
        "model/two-losses-masks",
        "A second head predicts a later token. Each loss is a mean over its own targets, 5 and 2.",
        nodes=two_heads,
        steps=[step(later)],
    )
    yield case(
        "model/two-losses-adamw",
        "Two heads with their own losses and masks train one trunk.",
        nodes=two_heads,
        optimizer=ADAMW,
        steps=[step(later, learning_rate=rate) for rate in (0.5, 0.25)],
    )
    penalty: dict[str, Data] = {
        "penalty/input/target": Draw(),
        "penalty/upstream/y": np.array(0.75),
    }
    yield case(
        "model/two-losses-same-logits",
        "Two losses read the same logits, which neither may overwrite with its gradient.",
        nodes=[
            *language_model(),
            TOKEN_LOSS,
            node("regression_loss", "penalty", sources={"x": "head/output/y"}),
        ],
        shared=True,
        steps=[step(main | penalty)],
    )
