"""Axes of size 0, as an expert without tokens or a rank past the end of the data meets them.

A sum over nothing is zero. Each empty step follows a full one, so a gradient that is left as it
was shows.
"""

from collections.abc import Iterator

from backproof import Case
from backproof.generate.filling import Data
from backproof.tensors.arrays import Shape
from backproof_gen import Draw, case, optimizer, step
from backproof_gen.cases import optimizers
from backproof_gen.cases.optimizers import ADAM, GLOBAL, GRADIENT, GUARD, LAZY, LEVEL, RATES, row
from backproof_gen.cases.specimens import RULES, SPECIMENS, Specimen

NONE = (0,)


def cases() -> Iterator[Case]:
    yield from _layers()
    yield from _optimizers()


def empty_batch(specimen: Specimen) -> Case:
    sizes = specimen.sizes
    empty = {"batch": NONE} if "batch" in sizes else {"...": (0, *sizes["..."][1:])}
    steps = [specimen.tensors(), specimen.but(empty).tensors()]
    return specimen.case("empty-batch", "The second batch has no samples.", steps)


def _layers() -> Iterator[Case]:
    yield from (empty_batch(one) for one in SPECIMENS.values() if one.op != "reshape")

    rows: list[tuple[str, str, str, list[dict[str, Shape]]]] = [
        ("dense", "empty-sequence", "Samples without a position.", [{"...": (2, 0)}]),
        ("attention", "empty-queries", "No query gives a key a gradient.", [{"queries": NONE}]),
        ("biaffine", "empty-side", "Either side has no position.", [{"t": NONE}, {"s": NONE}]),
        ("positional_encoding", "empty-sequence", "No time step.", [{"time": NONE}]),
        (
            "concat",
            "empty-side",
            "Either side has no feature.",
            [{"features": NONE}, {"others": NONE}],
        ),
    ]
    for op, name, about, changes in rows:
        steps = [SPECIMENS[op].but(sizes).tensors() for sizes in ({}, *changes)]
        yield SPECIMENS[op].case(name, about, steps)

    featureless = SPECIMENS["dense"].but({"features": NONE})
    yield featureless.case("empty-features", "The output is the bias.", [featureless.tensors()])

    sparse = SPECIMENS["embedding"].but(sparse=True)
    yield sparse.case(
        "empty-sparse",
        "A step without look-ups hands the optimizer a sparse gradient without rows.",
        [sparse.but({"...": (count,)}).tensors() for count in (4, 0, 3)],
        0.5,
        optimizer=optimizer("sgd"),
    )


def _optimizers() -> Iterator[Case]:
    weights = {"empty": Draw((0, 3)), "vector": Draw((5,))}
    clipping = {
        "sgd-clip-tensor": optimizers.SGD | {"clip_norm": 0.75},
        "sgd-clip-global": optimizers.SGD | GLOBAL | {"clip_norm": 0.75},
        "sgd-clip-guard": optimizers.SGD | GUARD | {"clip_norm": 0.75},
    }
    for name, rule in (RULES | clipping).items():
        yield row(
            f"{name}-empty-weight",
            "A weight without elements, as a rank's shard can be, comes before another.",
            rule,
            weights=weights,
            gradient=LEVEL if name == "lion" else GRADIENT,
            rates=RATES[:2],
        )
    for name, rule in (
        ("momentum", optimizers.MOMENTUM),
        ("adam", ADAM),
        ("lazy-adam", optimizers.ADAM_UNCORRECTED | LAZY),
        ("adagrad", optimizers.ADAGRAD),
    ):
        given: list[dict[str, Data]] = [
            {"params/rows/table": listed, "params/grad/table": GRADIENT}
            for listed in ([3, 1, 3], [], [1, 0])
        ]
        yield case(
            f"optimizer/sparse-{name}-empty",
            "The second gradient has no rows. It is zero, and its step counts.",
            optimizer=optimizer(**rule),
            initial={"params/weight/table": (4, 3)},
            steps=[step(g, learning_rate=rate) for g, rate in zip(given, RATES, strict=False)],
        )
