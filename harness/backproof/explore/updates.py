"""Draw a case of an optimizer: its weights, its rates and the gradients of its steps."""

import math
from collections.abc import Collection

import numpy as np
from msgspec.structs import asdict

from backproof.explore.choices import Choice, Picker
from backproof.explore.dice import Dice
from backproof.explore.options import draw_options
from backproof.explore.outline import Given, Outline
from backproof.model.spec import Optimizer, Spec, StepSpec
from backproof.ops.optimizers import Rule
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Shape
from backproof.tensors.names import state_name, with_role

RATES = (1.0, 0.5, 0.03, 0.01, 0.001)
SCHEDULE = (1.0, 0.5, 2.0, 0.0, 0.25)


def draw_update(picker: Picker, kind: str, half: bool) -> Outline:
    rule: Rule = draw_options(picker, kind)
    weights = {
        f"params/weight/w{number}": Given(
            _shape(picker, rule, f"axes{number + 1 if number else ''}")
        )
        for number in range(picker.number("weights", Dice.count, 0.45, 1))
    }
    names, count = list(weights), picker.number("steps", _steps, 0.9, 1)
    accumulates = count > 1 and picker.flag("accumulate", 0.05)
    sparse = picker.among("sparse", [name for name in names if weights[name].shape], 0.15)
    listed = picker.size("sparse_rows") if sparse else 0
    idle = picker.among("no_grad", names, 0.2) if names[1:] and count > 1 else None
    overflows = rule.loss_scale and count > 1 and picker.flag("overflow", 0.7)
    special = (
        picker.number("at_step", lambda d: d.between(0, count - 1), 1, 0)
        if idle or overflows
        else 0
    )

    specs, steps = [], []
    for number, rate in enumerate(draw_rates(picker, count, accumulates)):
        without = (idle,) if idle and number == special else ()
        specs.append(StepSpec(learning_rate=rate, no_grad=without, accumulate=rate is None))
        step: dict[str, Given] = {}
        for name in (name for name in names if name not in without):
            shape = weights[name].shape
            if name == sparse:
                step[with_role(name, "rows")] = Given((listed,), "index", 0, shape[0] - 1)
                shape = (listed, *shape[1:])
            step[last := with_role(name, "grad")] = Given(shape)
        if overflows and number == special:
            step[last] = step[last]._replace(kind="overflowed")
        steps.append(step)

    initial = with_masters(picker, weights, half)
    if rule.slots() and picker.flag("resumed", 0.15):
        for name, weight in weights.items():
            for slot, shape in rule.slot_shapes(weight.shape).items():
                # No slot's square may exceed another slot, and factors must have equal means.
                high = 0.5 if shape == weight.shape else 0.25
                initial[state_name(name, slot)] = Given(shape, "bounded", 0.25, high)
    spec = Spec(id="", optimizer=Optimizer(kind, asdict(rule)), steps=tuple(specs))
    return Outline(spec, initial, steps, sum(math.prod(w.shape) for w in weights.values()))


def _steps(dice: Dice) -> int:
    return dice.between(2, 6) if dice.chance(0.8) else dice.between(7, dice.among((12, 20, 70)))


def _shape(picker: Picker, rule: Rule, name: str) -> Shape:
    def once() -> Shape:
        scalar = picker.dice is None or name in picker.given or picker.dice.chance(0.05)
        shape = picker.shape(name, (1,) * picker.rank(name, int(not scalar), 4))
        rule.slot_shapes(shape)
        return shape

    return picker.attempt(20, once)


def draw_rates(picker: Picker, count: int, accumulates: bool) -> list[float | None]:
    """Each step's learning rate. The first has none if it `accumulates`."""
    rate = picker.pick("learning_rate", Choice(0.125, lambda dice: dice.among(RATES)), 0.4)
    if type(rate) not in (int, float):
        raise InvalidCase(f"learning_rate is {rate!r}, and not a number")
    factors = SCHEDULE if count > 1 and picker.flag("schedule", 0.35) else (1.0,)
    rates = [float(np.float32(rate * factors[number % len(factors)])) for number in range(count)]
    return [None, *rates[1:]] if accumulates else [*rates]


def with_masters(
    picker: Picker, weights: dict[str, Given], half: bool, frozen: Collection[str] = ()
) -> dict[str, Given]:
    copied = weights if half and picker.flag("masters", 0.4) else {}
    return weights | {with_role(k, "master"): v for k, v in copied.items() if k not in frozen}
