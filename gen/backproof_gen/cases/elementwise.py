"""Arithmetic, products, reductions, slices and transposes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.tensors.arrays import Array, Shape
from backproof_gen import Draw
from backproof_gen.cases.passes import passes
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.trials import trials

NONZERO, POSITIVE = Draw(low=0.25, high=2), Draw(low=0.25, high=4, kind="positive")
ZEROS = [[0.0, 0.5, -1.25], [1.5, -0.0, -0.75]]
SIZE_1 = "Each axis has the size 1 in turn."


def cases() -> Iterator[Case]:
    yield from _unary()
    yield from _binary()
    yield from _matmul()
    yield from _reduce()
    yield from _views()
    cube = {"...": (2, 3, 4)}
    for op, sizes, options in (
        ("unary", cube, {"function": "exp"}),
        ("binary", cube, {"function": "multiply"}),
        ("matmul", {"...": (2,), "rows": (3,), "inner": (4,), "columns": (5,)}, {}),
        ("reduce", {"...": (2, 3, 4, 2)}, {"function": "sum", "reduced_axes": (2,)}),
        ("slice", cube, {"start": 1}),
        ("transpose", cube, {"permutation": (1, 2, 0)}),
    ):
        yield from trials(Specimen(op, sizes, options, "elementwise"))


def _one(name: str, about: str, op: str, xs: Sequence[Data], **options: Any) -> Case:
    return passes(f"elementwise/{name}", about, op, [{"x": x} for x in xs], **options)


def _two(name: str, about: str, op: str, pairs: Sequence[Sequence[Data]], **options: Any) -> Case:
    inputs = [{"x": x, "other": other} for x, other in pairs]
    return passes(f"elementwise/{name}", about, op, inputs, **options)


def _unary() -> Iterator[Case]:
    small = Draw((2, 3), low=2**-10, high=2**-7, kind="positive")
    rows: list[tuple[str, str, Draw, list[Data]]] = [
        ("negate", "Then zeros.", NONZERO, [ZEROS]),
        ("abs", "Then small values.", NONZERO, [replace(small, kind="signed")]),
        ("reciprocal", "Then small values.", NONZERO, [replace(small, low=2**-7, high=2**-5)]),
        ("sqrt", "Then small values, where an epsilon shows.", POSITIVE, [small]),
        ("rsqrt", "Then small values, where an epsilon shows.", POSITIVE, [small]),
        ("log", "Then small values, where an epsilon shows.", POSITIVE, [small]),
        ("exp", "Then large and tiny results.", NONZERO, [[8.5, 9.25, 10], [-7.5, -8, -100]]),
        ("sin", "Then zeros, and many turns.", Draw(high=4), [ZEROS, [[50.5, -101, 200]]]),
        ("cos", "Then zeros, and many turns.", Draw(high=4), [ZEROS, [[50.5, -101, 200]]]),
        ("tan", "Then past the poles.", Draw(high=1.25), [Draw((2, 3), low=2, high=4.25)]),
    ]
    for name, then, first, later in rows:
        xs = [replace(first, shape=(67,)), *later]
        yield _one(name, f"A vector and its tail. {then}", "unary", xs, function=name)
    for side, slope in (("zero", 0), ("right", 1)):
        about = f"The slope at 0 and at -0 is {slope}."
        yield _one(f"abs-kink-{side}", about, "unary", [ZEROS], function="abs", slope_at_zero=side)
    signed: list[Data] = [replace(NONZERO, shape=(67,)), ZEROS]
    positive: list[Data] = [replace(POSITIVE, shape=(67,)), replace(POSITIVE, shape=(2, 3))]
    for name, about, xs, exponent in (
        ("square", "A base that is negative or 0 has no logarithm.", signed, 2.0),
        ("cube", "An odd power keeps the sign.", signed, 3.0),
        ("fractional-power", "An exponent that is negative and not whole.", positive, -0.75),
    ):
        yield _one(name, about, "unary", xs, function="power", exponent=exponent)
    yield _one("unary-size-1-inputs", SIZE_1, "unary", [(1, 4), (3, 1), (1,)], function="exp")


def _binary() -> Iterator[Case]:
    same = [((67,), (67,)), ((2, 3), (2, 3))]
    # A row, a column of a square, both at once with a missing axis, and a scalar on each side.
    stretched = [((3, 4), (4,)), ((3, 3), (3, 1)), ((3, 1), (2, 1, 4)), ((2, 3), ()), ((), (5,))]
    for name in ("add", "subtract", "multiply", "divide", "power"):
        x = replace(POSITIVE, high=2) if name == "power" else NONZERO
        for end, about, shapes in (
            ("", "Equal shapes: a vector and its tail, then a matrix.", same),
            ("-broadcasting", "A gradient is summed wherever its input repeats.", stretched),
        ):
            pairs = [(replace(x, shape=a), replace(NONZERO, shape=b)) for a, b in shapes]
            yield _two(name + end, about, "binary", pairs, function=name)
    about = "Where the base is 0, the exponent's gradient is 0, not 0 * log(0)."
    zeros = [(np.abs(ZEROS), [[2, 1.5, 3], [0.5, 2.5, -1]])]
    yield _two("power-zero-base", about, "binary", zeros, function="power")
    about = "Divisors whose squares overflow float16, and then ones whose squares underflow."
    far = [(Draw((4,), low=size, high=2 * size),) * 2 for size in (2.0**9, 2.0**-13)]
    yield _two("divide-far-from-1", about, "binary", far, function="divide")
    about = "The inputs have equally many elements, and still both are stretched."
    outer = [((3, 1), (1, 3))]
    yield _two("multiply-outer", about, "binary", outer, function="multiply")
    about = "The inputs hold one constant, and then the same values, yet each has its own gradient."
    equal: list[Sequence[Data]] = [(np.ones((2, 3)),) * 2, (ZEROS, ZEROS)]
    yield _two("add-equal-inputs", about, "binary", equal, function="add")
    ones = [((1, 4), (1, 4)), ((3, 1), (3, 1)), ((1,), (1, 1))]
    yield _two("binary-size-1-inputs", SIZE_1, "binary", ones, function="multiply")


def _matmul() -> Iterator[Case]:
    rows: list[tuple[str, str, list[tuple[Shape, Shape]]]] = [
        ("", "67 terms leave a tail. Then squares.", [((3, 67), (67, 5)), ((4, 4), (4, 4))]),
        ("-batched", "One leading axis, then two.", [((3, 2, 4), (3, 4, 5)), ((2,) * 4, (2,) * 4)]),
        (
            "-broadcasting",
            "One matrix serves a batch: on the right, on the left, and on both sides.",
            [((2, 3, 4), (4, 5)), ((3, 4), (2, 4, 5)), ((2, 1, 3, 4), (3, 4, 2))],
        ),
        (
            "-unequal-ranks",
            "Both are batches, and each in turn lacks the other's first axis.",
            [((2, 1, 2), (2, 2, 2, 1)), ((2, 2, 1, 2), (2, 2, 1))],
        ),
        (
            "-size-1-inputs",
            SIZE_1,
            [((1, 3, 4), (1, 4, 2)), ((1, 4), (4, 2)), ((3, 1), (1, 2)), ((3, 4), (4, 1))],
        ),
        (
            "-empty-axes",
            "After a full product, one without terms, rows or columns.",
            [((3, 4), (4, 2)), ((3, 0), (0, 2)), ((0, 4), (4, 2)), ((3, 4), (4, 0))],
        ),
    ]
    for end, about, pairs in rows:
        yield _two(f"matmul{end}", about, "matmul", pairs)


def _distinct(*shape: int) -> Array:
    """Between -1 and 1, and far enough apart that bfloat16 ranks them alike."""
    ranks = draw(Draw(), shape, seed_of("distinct", shape)).argsort(axis=None, kind="stable")
    return np.reshape(2 * (ranks + 0.5) / math.prod(shape) - 1, shape)


def _reduce() -> Iterator[Case]:
    def terms(*shape: int) -> Draw:
        return Draw(shape, low=0.25, kind="positive")

    last, outer = {"reduced_axes": (-1,)}, {"reduced_axes": (0, 2), "keepdims": True}
    tails: list[Data] = [terms(2, 67), (4, 4)]
    blocks = [terms(2, 3, 4), terms(3, 3, 3, 2)]
    peaks = [_distinct(67), _distinct(4, 4) - 1.25]
    ties: list[Data] = [
        [[[1, 0.5], [0, 0]], [[1, 1], [0, -1]]],
        [[[-1, 2], [1, 1]], [[2, 0], [1, 1]]],
    ]
    rows: list[tuple[str, str, Sequence[Data], dict[str, Any]]] = [
        ("sum", "The last axis: a vector and its tail, then a square.", tails, last),
        ("mean", "The last axis: a vector and its tail, then a square.", tails, last),
        ("max", "A vector and its tail, then negative rows.", peaks, last),
        ("sum-all", "Every axis, which leaves a scalar.", blocks, {}),
        ("mean-axes", "Two axes that are not neighbours, and stay.", blocks, outer),
        ("max-ties-shared", "Equal maxima share the gradient.", ties, outer),
        ("max-ties-first", "The first maximum takes all.", ties, outer | {"ties": "first"}),
        (
            "max-ties-unordered-axes",
            "The first maximum is the first in x, in whatever order the axes are named.",
            [[[0, 1], [1, 0.5]]],
            {"reduced_axes": (1, 0), "ties": "first"},
        ),
        ("max-tiny", "Values that are close do not tie.", [_distinct(2, 4) * 2**-24], last),
        ("max-first", "As max, with an index for the gradient.", peaks, last | {"ties": "first"}),
        ("sum-size-1-inputs", SIZE_1, [(1, 4), (3, 1), (1, 1, 2)], last),
        ("sum-empty-axis", "The second sum has no terms.", [terms(3, 4), (3, 0)], last),
    ]
    for name, about, xs, options in rows:
        yield _one(name, about, "reduce", xs, function=name.split("-")[0], **options)


def _views() -> Iterator[Case]:
    xs = [(2, 7, 3), (5, 5, 5)]
    slices: list[tuple[str, str, dict[str, Any]]] = [
        ("", "The gradient is zero outside the slice.", {"axis": 1, "start": 1, "stop": -2}),
        ("-step", "Every third, up to a stop past the end.", {"axis": -2, "stop": 9, "step": 3}),
        ("-stop-0", "A stop of 0 is not an absent one.", {"axis": 1, "stop": 0, "step": -1}),
        ("-backwards", "Every second, from the end.", {"axis": 1, "start": -2, "step": -2}),
    ]
    for end, about, options in slices:
        yield _one(f"slice{end}", about, "slice", xs, **options)
    yield _one("slice-size-1-inputs", SIZE_1, "slice", [(1, 4), (3, 1)], start=-1)
    orders: list[tuple[str, str, list[Shape], Shape]] = [
        ("", "A matrix with a vector tail, then a square.", [(3, 67), (4, 4)], (1, 0)),
        ("-cycle", "An order that is not its own inverse.", [(3, 3, 3), (2, 3, 4)], (2, 0, 1)),
        ("-heads", "Time and heads change places.", [(2, 3, 4, 2), (2, 2, 2, 2)], (0, 2, 1, 3)),
        ("-size-1-inputs", SIZE_1, [(1, 3, 4), (2, 1, 4), (2, 3, 1)], (1, 2, 0)),
    ]
    for end, about, shapes, order in orders:
        yield _one(f"transpose{end}", about, "transpose", shapes, permutation=order)
