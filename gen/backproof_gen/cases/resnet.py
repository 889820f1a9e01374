"""A small ResNet: a stem, an identity block, a block that halves the image, and a classifier."""

from collections.abc import Iterator

import numpy as np

from backproof import Case
from backproof.generate.authoring import NodeDraft
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases.models import MOMENTUM, RATES
from backproof_gen.cases.transformers import SCALES

BATCH, CLASSES = 3, 5
IMAGES: dict[str, Data] = {"stem/input/x": (BATCH, 7, 6, 2)}
BATCHES: dict[str, Data] = IMAGES | {
    "loss/input/target": Draw((BATCH,), high=CLASSES, kind="integer"),
    "loss/upstream/y": np.array(1.0),
}


def cases() -> Iterator[Case]:
    nodes = _nodes()
    norms = [draft.node.name for draft in nodes if draft.node.op == "batch_norm"]
    first: dict[str, Data] = BATCHES | {f"{name}/input/running_mean": Draw() for name in norms}
    positive = Draw(low=0.5, high=1.5, kind="positive")
    first |= {f"{name}/input/running_variance": positive for name in norms}
    rates = [rate / 4 for rate in RATES]
    yield case(
        "model/resnet",
        "A ResNet trained with momentum for three steps, then evaluated on its running statistics.",
        nodes=nodes,
        initial=SCALES,
        optimizer=optimizer("sgd", **MOMENTUM),
        steps=[
            step(first, learning_rate=rates[0], checked=False),
            step(BATCHES, learning_rate=rates[1], checked=False),
            step(BATCHES, learning_rate=rates[2]),
            step(IMAGES | {"loss/input/target": BATCHES["loss/input/target"]}, mode="infer"),
        ],
    )
    about = "A ResNet, with its loss and gradients only."
    yield case("model/resnet-gradients", about, nodes=nodes, initial=SCALES, steps=[step(first)])


def _normalized(
    name: str, source: str | None, filters: int, size: int = 3, stride: int = 1
) -> list[NodeDraft]:
    """A convolution and its norm, as torchvision has them. The norm would cancel a bias."""
    return [
        node(
            "conv",
            name,
            filters=filters,
            kernel_size=(size, size),
            strides=(stride, stride),
            padding=((size // 2, size // 2),) * 2,
            bias=False,
            sources={"x": f"{source}/output/y"} if source else {},
        ),
        node("batch_norm", f"{name}_norm", momentum=0.25, momentum_of="batch", unbiased=True),
    ]


def _relu(name: str) -> NodeDraft:
    return node("activation", name, function="relu")


def _block(name: str, source: str, filters: int, stride: int) -> list[NodeDraft]:
    projection = _normalized(f"{name}_skip", source, filters, 1, stride) if stride > 1 else []
    skip = f"{name}_skip_norm" if projection else source
    return [
        *projection,
        *_normalized(f"{name}_a", source, filters, stride=stride),
        _relu(f"{name}_relu"),
        *_normalized(f"{name}_b", f"{name}_relu", filters),
        node(
            "add",
            f"{name}_sum",
            sources={"x": f"{name}_b_norm/output/y", "other": f"{skip}/output/y"},
        ),
        _relu(name),
    ]


def _nodes() -> list[NodeDraft]:
    return [
        *_normalized("stem", None, 3),
        _relu("stem_relu"),
        node("pool", kernel_size=(3, 3), strides=(2, 2), padding=((1, 1), (1, 1))),
        *_block("first", "pool", 3, 1),
        *_block("second", "first", 4, 2),
        node("pool", "average", mode="average"),
        node("reshape", shape=(BATCH, 4)),
        node("dense", "head", units=CLASSES),
        node("cross_entropy", "loss"),
    ]
