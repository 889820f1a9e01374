"""Batch normalisation, whose running statistics pass from step to step."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, step
from backproof_gen.cases.normalization import LARGE_MEAN, PLAIN, SCALE, around, having
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.trials import trials

KERAS: dict[str, Any] = {"momentum": 0.75}
TORCH: dict[str, Any] = {"momentum": 0.375, "momentum_of": "batch", "unbiased": True}
FIRST: dict[str, Any] = {"channels_first": True}
RUNNING = {
    "batch_norm/input/running_mean": Draw(),
    "batch_norm/input/running_variance": Draw(low=0.125, high=0.5, kind="positive"),
}


def _row(
    name: str,
    about: str,
    train: Sequence[Data],
    infer: Sequence[Data] = (),
    *,
    forward_only: int = 0,
    **options: Any,
) -> Case:
    """A step for each input. Only the first is given the running statistics.

    The first `forward_only` steps have no backward pass.
    """
    given = [{"batch_norm/input/x": x} for x in (*train, *infer)]
    for tensors in given[forward_only : len(train)]:
        tensors["batch_norm/upstream/y"] = Draw()
    given[0] |= RUNNING
    return case(
        f"batch_norm/{name}",
        about,
        nodes=[node("batch_norm", **options)],
        initial={"*/scale": SCALE} if options.get("scale", True) else {},
        steps=[step(g, mode="train" if n < len(train) else "infer") for n, g in enumerate(given)],
    )


def cases() -> Iterator[Case]:
    image = {"batch": (2,), "...": (3, 2), "channels": (4,)}
    yield from trials(Specimen("batch_norm", image, TORCH | FIRST), empty=False)

    about = "Keras's conventions. Two batches of different sizes, and inference on one sample."
    yield _row("basic", about, [(4, 3), (6, 3)], [(1, 3)], **KERAS)
    about = "PyTorch's conventions, on so few samples that the variance's correction is large."
    wide = [Draw((samples, 5), high=4) for samples in (3, 4)]
    yield _row("unbiased", about, wide, [(1, 5)], **TORCH)
    about = "PyTorch's conventions on an image that is as wide as it has channels, then on 67."
    shapes = [(2, 3, 2, 3), (1, 3, 1, 67)]
    yield _row("channels-first", about, shapes, shapes[:1], **TORCH, **FIRST)
    about = "67 channels, last. The correction with Keras's momentum, and no bias."
    yield _row("tail-67", about, [(2, 2, 1, 67)], unbiased=True, bias=False, **KERAS)
    about = "Three spatial axes, no weights, and an epsilon as large as the variance."
    volume = [(2, 2, 3, 1, 2)]
    yield _row("no-weights", about, volume, volume, epsilon=0.25, **KERAS, **FIRST, **PLAIN)
    about = "A momentum of 0 is not an absent one: the batch's statistics replace the running ones."
    yield _row("momentum-0", about, [(4, 3)], momentum=0.0)
    about = "Inference alone, which leaves the statistics as they are."
    yield _row("inference", about, [], [(2, 4, 3), (1, 4, 5)], epsilon=0.125, **TORCH, **FIRST)
    about = "Training on the running statistics, through which no gradient flows."
    yield _row("running-stats", about, [(2, 3, 4)] * 2, use_running_stats=True, **KERAS)
    about = "A channel of one value and a channel of zeros, with the default momentum."
    constant = having((8, 4), (np.s_[:, 1], 0.75), (np.s_[:, 2], 0))
    yield _row("constant-channels", about, [constant], [constant])
    yield _row("large-mean", LARGE_MEAN, [around(1000, (4, 3, 4))], **TORCH, **FIRST)
    about = "First one value in each channel, with no variance to correct and no gradient."
    yield _row("size-1-batch", about, [(1, 3), (4, 3)], forward_only=1, epsilon=0.25, **TORCH)
