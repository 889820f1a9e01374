"""Optimizers that are given rows.

Frameworks have separate code for sparse gradients, so dense cases cannot vouch for a rule or for
a way of preparing its gradient.
"""

from collections.abc import Iterator, Mapping, Sequence

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof_gen import case, node, optimizer, step
from backproof_gen.cases import optimizers
from backproof_gen.cases.optimizers import (
    ADAM,
    ADAM_UNCORRECTED,
    DECAY,
    GLOBAL,
    GRADIENT,
    GUARD,
    L2,
    LAZY,
    MOMENTUM,
    RATES,
    SGD,
    Rule,
)

# The rows are unsorted and repeated. Row 1 is listed, left out and listed again.
LISTED = ([4, 1, 4, 0, 4], [2, 5, 2], [1, 5, 0, 1])


def cases() -> Iterator[Case]:
    yield from _rules()
    yield from _preparations()
    yield from _zero_rows()
    yield case(
        "embedding/sparse-momentum-distinct",
        "The rows are out of order but none repeats, so merging them is not what sorts them.",
        nodes=[node("embedding", rows=5, units=3, sparse=True)],
        optimizer=optimizer(**MOMENTUM),
        steps=[
            step(
                {"embedding/input/indices": rows, "embedding/upstream/y": GRADIENT},
                learning_rate=rate,
            )
            for rows, rate in zip(([3, 1], [4, 0, 2]), RATES, strict=False)
        ],
    )


def _row(
    name: str,
    about: str,
    rule: Rule,
    *,
    values: Sequence[Data] = (GRADIENT,) * 3,
    dense: Mapping[str, Data] = {},
) -> Case:
    return case(
        f"optimizer/sparse-{name}",
        about,
        optimizer=optimizer(**rule),
        initial={"params/weight/table": (7, 6), **dense},
        steps=[
            step({"params/rows/table": rows, "params/grad/table": given}, learning_rate=rate)
            for rows, given, rate in zip(LISTED, values, RATES, strict=False)
        ],
    )


def _rules() -> Iterator[Case]:
    summed = "The entries for a row are summed before they are squared."
    moving = "Rows that are not listed still move on their velocity."
    decaying = "The moments of rows that are not listed still decay."
    for name, about, rule in (
        ("sgd", "Each entry for a row adds to its step.", SGD),
        ("momentum", moving, MOMENTUM),
        ("nesterov", moving, optimizers.NESTEROV),
        ("adagrad", summed, optimizers.ADAGRAD),
        ("rmsprop", summed, optimizers.RMSPROP_INSIDE),
        ("adadelta", summed, optimizers.ADADELTA),
        ("adam", decaying, ADAM),
        ("amsgrad", decaying, ADAM | {"amsgrad": "raw"}),
        ("adamax", decaying, optimizers.ADAMAX),
        ("nadam", decaying, optimizers.NADAM),
        ("lamb", "The trust ratio is that of the whole table.", optimizers.LAMB),
        ("lion", "Rows that are not listed follow the sign of their average.", optimizers.LION),
        ("adam-lazy-corrected", "Unlisted rows stay, as with Paddle's `lazy_mode`.", ADAM | LAZY),
        (
            "adam-lazy-uncorrected",
            "Unlisted rows stay, as in PyTorch's SparseAdam.",
            ADAM_UNCORRECTED | LAZY,
        ),
    ):
        yield _row(name, about, rule)


def _preparations() -> Iterator[Case]:
    """A dense gradient goes beside the sparse one, as in a model with an embedding."""
    norm = SGD | {"clip_norm": 1.5}
    for name, about, rule in (
        ("momentum-rescale", "The rows are scaled first.", MOMENTUM | {"rescale": 1.75}),
        ("sgd-clip-value", "A row is clipped once it is summed.", SGD | {"clip_value": 0.5625}),
        ("sgd-clip-tensor-norm", "The norm is that of the summed rows.", norm),
        ("sgd-clip-global-norm", "One norm covers summed rows and a dense tensor.", norm | GLOBAL),
        ("sgd-clip-guard", "The global norm, with PyTorch's guard.", norm | GUARD),
        ("momentum-l2", "Every row gets the L2 term, once.", MOMENTUM | L2),
        ("adamw", "Rows that are not listed decay too.", ADAM | DECAY),
        ("adamw-lazy", "Rows that are not listed do not decay.", ADAM | DECAY | LAZY),
    ):
        yield _row(name, about, rule, dense={"params/weight/vector": (5,)})


def _zero_rows() -> Iterator[Case]:
    last = draw(GRADIENT, (4, 6), seed_of("zero rows"))
    last[1], last[3] = 0, -last[0]
    for name, rule in (("corrected", ADAM), ("uncorrected", ADAM_UNCORRECTED)):
        yield _row(
            f"adam-lazy-{name}-zero-rows",
            "A listed row moves on its momentum, even if its gradient is zero or sums to zero.",
            rule | LAZY,
            values=(GRADIENT, GRADIENT, last),
        )
