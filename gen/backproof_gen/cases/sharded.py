"""Layers, models and optimizers on a mesh of up to four ranks. The goldens are the unsharded ones.

Most splits are even, since some frameworks refuse the others. Optimizers keep to PyTorch's
conventions.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from backproof import Case
from backproof.generate.filling import Data
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.cases import models, optimizers
from backproof_gen.cases.models import MSE, OPTIMIZERS, SOFTMAX

Splits: TypeAlias = Mapping[str, Sequence[str | None]]

GRID = {"data": 2, "model": 2}
ROWS, COLUMNS = ("model", None), (None, "model")
BATCH = ("data", None, None)


def cases() -> Iterator[Case]:
    yield from _dense()
    yield from _data_parallel()
    yield from _recurrent_operands()
    yield from _tensor_parallel()
    yield from _embedding()
    yield from _optimizers()
    yield from _sparse_gradient()
    yield from _tensor_norms()


def _dense() -> Iterator[Case]:
    """An input of [2, 4, 8] and a weight of [8, 8], unless the row gives others."""
    x, kernel, bias = "dense/input/x", "dense/weight/kernel", "dense/weight/bias"
    rows: list[tuple[str, str, dict[str, int], Splits]] = [
        ("replicated", "Nothing is split, so no gradient may be summed twice.", {"model": 2}, {}),
        (
            "rows",
            "The weight is [4, 8] on each rank; the bias joins the partial sums once.",
            {"model": 2},
            {kernel: ROWS},
        ),
        (
            "columns",
            "The weight is [8, 4] on each rank; dx is the sum of the ranks' parts.",
            {"model": 2},
            {kernel: COLUMNS, bias: ("model",)},
        ),
        (
            "features",
            "The input arrives split like the weight's rows, so each rank has its own part of dx.",
            {"model": 2},
            {x: (None, None, "model"), kernel: ROWS},
        ),
        ("batch", "Each rank has one sample, and the gradients add up.", {"data": 2}, {x: BATCH}),
        (
            "sequence",
            "Each of four ranks has one time step.",
            {"time": 4},
            {x: (None, "time", None)},
        ),
        (
            "grid",
            "The mesh's second axis splits the weight's first, and the reverse.",
            GRID,
            {x: BATCH, kernel: ("model", "data")},
        ),
    ]
    for name, about, mesh, splits in rows:
        yield _dense_row(name, about, mesh, splits, (2, 4, 8), 8)
    about = "Five columns on four ranks: 2, 2, 1 and none."
    splits = {kernel: COLUMNS, bias: ("model",)}
    yield _dense_row("empty-shard", about, {"model": 4}, splits, (3, 6), 5)


def _dense_row(
    name: str, about: str, mesh: dict[str, int], splits: Splits, x: Data, units: int
) -> Case:
    return case(
        f"sharded/dense-{name}",
        about,
        nodes=[node("dense", units=units)],
        mesh=mesh,
        placements=splits,
        steps=[step({"dense/input/x": x, "dense/upstream/y": Draw()})] * 2,
    )


def _data_parallel() -> Iterator[Case]:
    """The loss is the mean over the whole batch, not over each rank's share."""
    for name, about, ranks, batch, loss, rule in (
        ("lstm", "Two ranks train one LSTM on half of the batch each.", 2, 4, MSE, "momentum"),
        ("gru", "Three ranks, whose samples differ in length.", 3, 6, SOFTMAX, "adam"),
        ("rnn-uneven", "Shares of 3 and 2 samples weigh unequally.", 2, 5, MSE, "clipped"),
    ):
        op = name.partition("-")[0]
        given: dict[str, Data] = {f"{op}/input/x": (batch, 4, 2)}
        splits: dict[str, Sequence[str | None]] = {f"{op}/input/x": BATCH}
        if op == "gru":
            given["gru/input/lengths"] = [4, 1, 2, 3, 1, 2]
            splits["gru/input/lengths"] = ("data",)
        yield case(
            f"sharded/data-parallel-{name}",
            about,
            nodes=[node(op, units=3, biases=2), node("dense", units=5)],
            loss=loss,
            optimizer=OPTIMIZERS[rule],
            mesh={"data": ranks},
            placements=splits,
            steps=[step(given, learning_rate=rate) for rate in models.RATES[:2]],
        )


def _recurrent_operands() -> Iterator[Case]:
    """The batch is another axis in each operand of a recurrent layer."""
    second = (None, "data", None)
    options: dict[str, Any] = {"layers": 2, "dropout": 0.375, "time_major": True}
    rows: list[tuple[str, str, dict[str, Any], dict[str, int], Splits]] = [
        (
            "lstm-states",
            "Time-major samples, their initial states and their dropout masks are split together.",
            options,
            {"data": 2},
            {"input/x": second, "input/h0": second, "input/c0": second},
        ),
        (
            "gru-last",
            "Six samples on four ranks leave one idle. The last output has its batch first.",
            options | {"return_sequences": False, "recurrent_dropout": 0.25},
            {"data": 4},
            {"input/x": second},
        ),
        (
            "rnn-gathered",
            "The time axis and a kernel are split, and the recurrence needs them whole.",
            {"time_major": True},
            GRID,
            {"input/x": ("data", None, None), "weight/kernel_l0": ROWS},
        ),
    ]
    for name, about, settings, mesh, splits in rows:
        op = name.partition("-")[0]
        drawn = ["input/h0", "upstream/y", "upstream/h_n"] + ["input/c0"] * (op == "lstm")
        given = {f"{op}/input/x": (4, 6, 2)} | {f"{op}/{key}": Draw() for key in drawn}
        yield case(
            f"sharded/{name}",
            about,
            nodes=[node(op, units=3, biases=2, **settings)],
            mesh=mesh,
            placements={f"{op}/{key}": split for key, split in splits.items()},
            steps=[step(given)] * 2,
        )


def _tensor_parallel() -> Iterator[Case]:
    """A column-parallel layer, then a row-parallel one whose bias is replicated."""
    for name, about, mesh, hidden, rule in (
        ("mlp", "The hidden units are split between two ranks.", {"model": 2}, 8, "sgd"),
        ("mlp-clipped", "One norm clips the shards of four ranks.", {"model": 4}, 8, "clipped"),
        ("mlp-grid", "The batch and the hidden units are both split.", GRID, 8, "adamw"),
        ("mlp-uneven", "Seven hidden units on three ranks: 3, 3, 1.", {"model": 3}, 7, "momentum"),
    ):
        splits: dict[str, Sequence[str | None]] = {
            "up/weight/kernel": COLUMNS,
            "up/weight/bias": ("model",),
            "down/weight/kernel": ROWS,
        }
        if "data" in mesh:
            splits["up/input/x"] = ("data", None)
        yield case(
            f"sharded/{name}",
            about,
            nodes=[
                node("dense", "up", units=hidden, activation="tanh"),
                node("dense", "down", units=3),
            ],
            loss=MSE,
            optimizer=OPTIMIZERS[rule],
            mesh=mesh,
            placements=splits,
            steps=[step({"up/input/x": (6, 5)}, learning_rate=rate) for rate in models.RATES[:2]],
        )
    yield case(
        "sharded/mlp-dropout",
        "A whole mask meets hidden units that are split, between the two parallel layers.",
        nodes=[
            node("dense", "up", units=8, activation="tanh"),
            node("dropout", rate=0.375),
            node("dense", "down", units=3),
        ],
        loss=MSE,
        optimizer=OPTIMIZERS["sgd"],
        mesh={"model": 2},
        placements={"up/weight/kernel": COLUMNS, "down/weight/kernel": ROWS},
        steps=[step({"up/input/x": (6, 5)}, learning_rate=rate) for rate in models.RATES[:2]],
    )


def _embedding() -> Iterator[Case]:
    """Split by rows, every shard has 4 or fewer: 5 and 9 sit where the padding row 1 does."""
    table, indices = "embedding/weight/table", "embedding/input/indices"
    tokens = ([[5, 1, 0, 7, 5], [3, 4, 1, 6, 3]], [[2, 5, 7, 1, 4], [0, 0, 6, 5, 2]])
    wider = ([[5, 1, 9, 7, 5], [3, 4, 1, 8, 3]], [[9, 5, 7, 1, 4], [0, 0, 6, 9, 2]])
    padded = {"padding_index": 1}
    rows: list[tuple[str, str, dict[str, int], Splits, dict[str, Any]]] = [
        ("rows", "Each rank holds half of the vocabulary.", {"model": 2}, {table: ROWS}, {}),
        (
            "rows-padding",
            "The padding index is global, so row 1 of the second shard still trains.",
            {"model": 2},
            {table: ROWS},
            padded,
        ),
        (
            "rows-padding-last-shard",
            "The padding row 5 is row 1 of the second shard, and row 1 of the first still trains.",
            {"model": 2},
            {table: ROWS},
            {"padding_index": 5},
        ),
        (
            "rows-sparse",
            "Each rank's sparse gradient names rows of its own shard.",
            {"model": 2},
            {table: ROWS},
            {"sparse": True},
        ),
        (
            "columns",
            "Each of three ranks holds a part of every row.",
            {"model": 3},
            {table: COLUMNS},
            {},
        ),
        (
            "grid",
            "The batch and the vocabulary are both split, with a padding index.",
            GRID,
            {table: ROWS, indices: ("data", None)},
            padded,
        ),
        (
            "uneven",
            "Ten rows on three ranks: 4, 4, 2. The last two shards hold no padding row.",
            {"model": 3},
            {table: ROWS},
            padded | {"rows": 10},
        ),
    ]
    for name, about, mesh, splits, options in rows:
        batches = wider if "rows" in options else tokens
        options = {"rows": 8, "units": 6} | options
        yield case(
            f"sharded/embedding-{name}",
            about,
            nodes=[node("embedding", **options)],
            optimizer=OPTIMIZERS["sgd"],
            mesh=mesh,
            placements=splits,
            steps=[
                step({indices: batch, "embedding/upstream/y": Draw()}, learning_rate=rate)
                for batch, rate in zip(batches, models.RATES, strict=False)
            ],
        )


def _optimizers() -> Iterator[Case]:
    """A sharded matrix and a replicated vector."""
    clipped = optimizers.MOMENTUM | optimizers.GUARD | {"clip_norm": 2.5}
    rows: list[tuple[str, str, optimizers.Rule, dict[str, int], int, Sequence[str | None]]] = [
        (
            "adamw-grid",
            "Each rank updates a quarter of the matrix and its moments.",
            optimizers.ADAM | optimizers.DECAY,
            GRID,
            4,
            ("data", "model"),
        ),
        (
            "clipped",
            "The global norm counts every shard, and the replicated vector once.",
            clipped,
            {"model": 2},
            4,
            ROWS,
        ),
        (
            "empty-shard",
            "Five rows on four ranks leave the last with nothing to update.",
            optimizers.ADAM,
            {"model": 4},
            5,
            ROWS,
        ),
    ]
    gradients = dict.fromkeys(("params/grad/matrix", "params/grad/vector"), optimizers.GRADIENT)
    for name, about, rule, mesh, height, split in rows:
        yield case(
            f"sharded/optimizer-{name}",
            about,
            optimizer=optimizer(**rule),
            initial={"params/weight/matrix": (height, 6), "params/weight/vector": (7,)},
            mesh=mesh,
            placements={"params/weight/matrix": split},
            steps=[step(gradients, learning_rate=rate) for rate in optimizers.RATES[:3]],
        )


def _sparse_gradient() -> Iterator[Case]:
    given: dict[str, Data] = {
        "params/rows/table": [4, 1, 4, 3],
        "params/grad/table": Draw((4, 5), low=0.25),
    }
    yield case(
        "sharded/optimizer-sparse",
        "The rows of a sparse gradient, one of them twice, go to the ranks that hold them.",
        optimizer=optimizer(**optimizers.SGD),
        initial={"params/weight/table": (6, 5)},
        mesh={"model": 2},
        placements={"params/weight/table": ROWS},
        steps=[step(given, learning_rate=rate) for rate in optimizers.RATES[:2]],
    )


def _tensor_norms() -> Iterator[Case]:
    yield case(
        "sharded/data-parallel-clip-tensor-norm",
        "Each gradient is clipped after the ranks' parts are added, not part by part.",
        nodes=[node("dense", units=3)],
        loss=MSE,
        optimizer=optimizer("sgd", clip_norm=0.125),
        mesh={"data": 2},
        placements={"dense/input/x": ("data", None)},
        steps=[step({"dense/input/x": (4, 5)}, learning_rate=rate) for rate in models.RATES[:2]],
    )
