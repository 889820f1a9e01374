"""The ops that pick rows by index."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from backproof import Case
from backproof.generate.filling import Data
from backproof.model.spec import Optimizer
from backproof.tensors.names import family_of
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases.optimizers import (
    ADAGRAD,
    ADAM,
    ADAM_UNCORRECTED,
    GRADIENT,
    LAZY,
    RATES,
    SGD,
)
from backproof_gen.cases.single import single

# For a table of 9 rows. Every batch repeats rows. Row 1 is used, left out and used again, which
# tells a lazy optimizer from an eager one; row 8 is never used.
TOKENS = (
    [[1, 4, 0, 4], [7, 2, 4, 1], [2, 6, 0, 2]],
    [[3, 3, 5, 2], [0, 6, 3, 5], [5, 2, 7, 0]],
    [[6, 1, 1, 2], [4, 0, 6, 3], [2, 2, 1, 4]],
)

# A tree of 6 classes whose root is the last node: the nodes and the bits on the way to each class.
LOPSIDED = (
    ([4], [0]),
    ([4, 2, 0], [1, 0, 0]),
    ([4, 2, 0], [1, 0, 1]),
    ([4, 2, 3], [1, 1, 0]),
    ([4, 2, 3, 1], [1, 1, 1, 0]),
    ([4, 2, 3, 1], [1, 1, 1, 1]),
)
# A full tree of 4 classes, numbered unlike the default one.
FULL = (([1, 2], [1, 0]), ([1, 2], [1, 1]), ([1, 0], [0, 1]), ([1, 0], [0, 0]))


def cases() -> Iterator[Case]:
    yield from _embedding()
    yield from _embedding_training()
    yield from _default_trees()
    yield from _custom_trees()


def _embedding() -> Iterator[Case]:
    first, second = ({"indices": tokens} for tokens in TOKENS[:2])
    pretrained = [[(7 * row + 11 * unit) % 47 / 16 - 1.5 for unit in range(5)] for row in range(9)]
    rows: list[tuple[str, str, dict[str, Any]]] = [
        ("repeated", "A row that is used several times gets the sum of the gradients.", {}),
        ("pretrained", "The table is given, not drawn.", {"weights": {"table": pretrained}}),
        ("padding-stored", "The padding row is output but has no gradient.", {"padding_index": 2}),
        (
            "padding-zeros",
            "The padding row gives zeros, whatever it holds. Its index is 0, which is not `None`.",
            {"padding_index": 0, "padding_output": "zeros"},
        ),
        (
            "sparse-padding",
            "The gradient is computed as rows, and the padding row still has none.",
            {"padding_index": 2, "sparse": True},
        ),
        (
            "sparse-padding-zeros",
            "The gradient is computed as rows, and a padding row that outputs zeros has none.",
            {"padding_index": 2, "padding_output": "zeros", "sparse": True},
        ),
    ]
    for name, about, more in rows:
        yield single(f"embedding/{name}", about, first, then=second, rows=9, units=5, **more)
    yield single(
        "embedding/unit-tail",
        "Rows of 67 leave a vector tail. The indices have one axis, and then three.",
        {"indices": [4, 0, 4]},
        then={"indices": [[[1, 3]], [[3, 4]]]},
        rows=5,
        units=67,
    )
    yield single(
        "embedding/large-indices",
        "Indices that neither a byte nor a 16-bit floating-point type holds.",
        {"indices": [257, 2049, 3, 2051]},
        rows=2053,
        units=1,
    )
    yield case(
        "embedding/load-exact",
        "A table of 10,000 elements is loaded and comes back bit for bit.",
        nodes=[node("embedding", rows=100, units=100)],
        initial={"embedding/weight/table": Draw()},
        exact=["embedding/output/y"],
        steps=[step({"embedding/input/indices": list(range(100))}, mode="infer")],
    )


def _embedding_training() -> Iterator[Case]:
    for name, about, rule, sparse in (
        ("sparse-sgd", "Each use of a row adds to its step.", SGD, True),
        ("sparse-adagrad", "The uses of a row are summed before they are squared.", ADAGRAD, True),
        ("sparse-adam", "Rows that a step leaves out still move on their momentum.", ADAM, True),
        ("sparse-adam-lazy", "Rows that a step leaves out stay.", ADAM_UNCORRECTED | LAZY, True),
        ("dense-adam-lazy", "A dense gradient lists every row, so all move.", ADAM | LAZY, False),
    ):
        yield _trained(
            f"embedding/{name}",
            about,
            [{"indices": tokens} for tokens in TOKENS],
            optimizer(**rule),
            rows=9,
            units=5,
            sparse=sparse,
        )


def _default_trees() -> Iterator[Case]:
    """With n classes and p the next power of two, targets below p - n have a shorter path."""
    large = {"kernel": Draw(low=16, high=48)}
    rows: list[tuple[str, str, int, list[int], dict[str, Any]]] = [
        ("full-tree", "8 classes, so all paths are equally long.", 8, [5, 0, 7, 2, 5, 3], {}),
        ("two-classes", "One node, which is a plain logistic loss.", 2, [1, 0, 0, 1, 0], {}),
        ("short-paths", "6 classes, of which 0 and 1 have a shorter path.", 6, [0, 5, 1, 3, 0], {}),
        ("long-paths-only", "6 classes, but no target has a short path.", 6, [2, 5, 4, 3, 5], {}),
        ("deep", "37 classes, with paths of 5 and 6 nodes.", 37, [0, 36, 26, 27, 13, 30], {}),
        ("no-bias", "A full tree without a bias.", 16, [9, 0, 15, 6, 9], {"bias": False}),
        (
            "large-logits",
            "Logits beyond 40, on both sides.",
            8,
            [6, 1, 4, 7, 0, 3],
            {"weights": large},
        ),
    ]
    for name, about, classes, targets, more in rows:
        yield single(
            f"hsigmoid/{name}",
            about,
            {"x": (len(targets), 4), "target": targets},
            then={"x": (3, 4), "target": targets[:0:-1][:3]},
            classes=classes,
            **more,
        )
    yield single(
        "hsigmoid/feature-tail",
        "One sample, whose 67 features leave a vector tail.",
        {"x": (1, 67), "target": [2]},
        then={"target": [1]},
        classes=4,
    )
    yield _trained(
        "hsigmoid/sgd",
        "Two updates of a full tree.",
        [{"x": (5, 4), "target": targets} for targets in ([5, 0, 7, 5, 1], [2, 6, 3, 2, 4])],
        optimizer(**SGD),
        classes=8,
    )


def _custom_trees() -> Iterator[Case]:
    rows: list[tuple[str, str, Any, dict[str, Any]]] = [
        ("custom-full", "Given paths of one length, with no -1.", FULL, {}),
        ("custom-ragged", "Given paths of 1 to 4 nodes, ended by -1.", LOPSIDED, {}),
        ("custom-full-sparse", "The kernel's gradient is rows.", FULL, {"sparse": True}),
        (
            "custom-ragged-sparse-no-bias",
            "The gradient is rows, of which -1 is none, and there is no bias.",
            LOPSIDED,
            {"sparse": True, "bias": False},
        ),
    ]
    for name, about, tree, more in rows:
        yield single(
            f"hsigmoid/{name}",
            about,
            _paths(tree, [3, 0, -1, 1, 2]),
            then=_paths(tree, [-2, 1, 0]),
            classes=len(tree),
            tree="custom",
            **more,
        )
    yield _trained(
        "hsigmoid/custom-sparse-sgd",
        "Two updates from rows. Every sample lists the root, and the second batch misses a node.",
        [_paths(FULL, targets) for targets in ([3, 0, 1, 2, 0], [1, 0, 1])],
        optimizer(**SGD),
        classes=4,
        tree="custom",
        sparse=True,
    )
    for name, about, sparse in (
        ("sparse", "The kernel's row for a node that the second batch misses stays.", True),
        ("dense", "A dense gradient lists every row, so the missed node moves too.", False),
    ):
        yield _trained(
            f"hsigmoid/custom-{name}-adam-lazy",
            about,
            [_paths(FULL, targets) for targets in ([3, 0, 1, 2, 0], [1, 0, 1])],
            optimizer(**ADAM_UNCORRECTED, lazy=True),
            classes=4,
            tree="custom",
            sparse=sparse,
        )
    yield single(
        "hsigmoid/custom-nodes-after-end",
        "A path ends at its first -1, though nodes follow it, as in a reused buffer.",
        {
            "x": (3, 7),
            "path": [[4, -1, 0, 1], [4, 2, 3, 1], [4, 2, -1, 3]],
            "codes": [[0, 1, 1, 0], [1, 1, 1, 0], [1, 0, 1, 1]],
        },
        classes=6,
        tree="custom",
    )


def _paths(tree: Sequence[tuple[list[int], list[int]]], targets: Sequence[int]) -> dict[str, Data]:
    """The codes past a path's end are 1, so that reading them shows."""
    depth = max(len(nodes) for nodes, _ in tree)
    chosen = [tree[target] for target in targets]
    return {
        "x": (len(targets), 7),
        "path": [nodes + [-1] * (depth - len(nodes)) for nodes, _ in chosen],
        "codes": [bits + [1] * (depth - len(bits)) for _, bits in chosen],
    }


def _trained(
    id: str, about: str, batches: Sequence[Mapping[str, Data]], rule: Optimizer, **options: Any
) -> Case:
    op = family_of(id)
    steps = [
        step(
            {f"{op}/input/{port}": data for port, data in batch.items()}
            | {f"{op}/upstream/y": GRADIENT},
            learning_rate=rate,
        )
        for batch, rate in zip(batches, RATES, strict=False)
    ]
    return case(id, about, nodes=[node(op, **options)], optimizer=rule, steps=steps)
