"""Small cases on which a rule's conventions differ widely, derived from its declaration."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle
from typing import Any

import msgspec
from msgspec import inspect as types

from backproof.bases.constructor import DECAY, Constructor, Options
from backproof.generate.authoring import case, optimizer, step
from backproof.generate.drawing import Draw
from backproof.model.case import Case
from backproof.model.options import rule_of
from backproof.model.spec import Optimizer
from backproof.system.errors import InvalidCase

SHAPES = {"wide": (3, 5), "tall": (7, 2), "vector": (11,), "cube": (5, 2, 3)}
# The rate changes, and passes 1 / sqrt(t). The gradients shrink, so that a maximum holds.
RATES = (0.53125, 0.25, 0.75, 0.375)
SIZES = (2, 0.125, 0.125, 1)
FRACTIONS = (0.75, 0.5625, 0.625)
SMALL = (0.15625, 0.3125, 0.4375)


def probes(constructor: Constructor) -> Iterator[Case]:
    """The plain rule, each further argument by itself, all of them, and unusual gradients."""
    values = dict(_coarse_values(constructor))
    plain = {k: v for k, v in values.items() if constructor.defaults[k] is msgspec.NODEFAULT}
    extras = {k: v for k, v in values.items() if k not in plain}
    yield _probe(constructor.kind, "", plain)
    for option, value in extras.items():
        with suppress(InvalidCase):  # One option may need another.
            about = f"with {constructor.taken[option]}"
            yield _probe(constructor.kind, about, plain | {option: value})
    if len(extras) > 1:
        about = f"with {' and '.join(constructor.taken[option] for option in extras)}"
        yield _probe(constructor.kind, about, values)
    yield _probe(constructor.kind, "with small gradients", plain, scale=1 / 32)
    yield _probe(constructor.kind, "when a weight has no gradient in one step", plain, idle=True)


def _coarse_values(constructor: Constructor) -> Iterator[tuple[str, Any]]:
    """A value for each number without a default, and for each argument that is off by default."""
    fractions, small = cycle(FRACTIONS), cycle(SMALL)
    for option, kind in constructor.types.items():
        usual = constructor.defaults[option]
        if option not in constructor.taken or (option in constructor.decays and option != DECAY):
            continue
        if option in constructor.switches:
            yield option, constructor.questions[option][0]
        elif isinstance(kind, types.BoolType):
            yield option, not usual
        elif isinstance(kind, types.FloatType) and usual in (0, msgspec.NODEFAULT):
            yield option, next(fractions if kind.lt == 1 else small)


def _probe(kind: str, about: str, options: Options, scale: float = 1, idle: bool = False) -> Case:
    rule = optimizer(kind, **options)
    shapes = {name: shape for name, shape in SHAPES.items() if _updates(rule, shape)}
    steps = []
    for number, (rate, size) in enumerate(zip(RATES, SIZES, strict=True)):
        skipped = list(shapes)[: idle and number == 1]
        gradient = Draw(low=scale * size / 4, high=scale * size, bits=8)
        given = {f"params/grad/{name}": gradient for name in shapes if name not in skipped}
        no_grad = [f"params/weight/{name}" for name in skipped]
        steps.append(step(given, learning_rate=rate, no_grad=no_grad))
    initial = {f"params/weight/{name}": Draw(shape, bits=8) for name, shape in shapes.items()}
    return case(f"probe/{kind}", about, optimizer=rule, initial=initial, steps=steps)


def _updates(rule: Optimizer, shape: tuple[int, ...]) -> bool:
    try:
        rule_of(rule).slot_shapes(shape)
    except ValueError:
        return False
    return True
