"""Check a step's gradients against a finite difference of the same backend's forward pass."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from backproof.interface.walk import carried
from backproof.model.case import Case, Step
from backproof.model.options import op_of
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import gradient_of, role, role_of, with_role


class Sum(NamedTuple):
    value: float
    magnitude: float
    """The sum of the terms' absolute values, which bounds the rounding error."""


def _dot(pairs: list[tuple[Array, Array]]) -> Sum:
    terms = [a.astype(np.float64) * b for a, b in pairs]
    return Sum(sum(float(t.sum()) for t in terms), sum(float(abs(t).sum()) for t in terms))


def isolate(case: Case, steps: Mapping[int, Tensors], number: int) -> Case:
    """Make one step a case of its own, starting from the weights and states that `steps` had."""
    step = case.steps[number]
    weights = case.weights
    if updates := [earlier for earlier in range(number) if case.steps[earlier].updates]:
        weights = {name: steps[updates[-1]][name] for name in weights}
    tensors = step.tensors | carried(case, step, steps.get(number - 1, {}))
    alone = Step(mode=step.mode, tensors=tensors)
    return replace(case, optimizer=None, initial=weights, steps=(alone,))


class Line:
    """The objective of a one-step case along a random direction in its inputs and weights.

    The objective is the loss plus the sum of each output times its upstream gradient. `toward`
    sets the direction's signs, under the names of the gradients.
    """

    def __init__(self, case: Case, gradients: Tensors, toward: Tensors | None = None) -> None:
        self.case, self.step = case, case.steps[0]
        random = np.random.default_rng(0)
        self.direction: Tensors = {}
        pairs = []
        for name, value in (case.weights | self.step.tensors).items():
            if role(name).gradient and (gradient := gradient_of(name)) in (toward or gradients):
                largest = float(abs(value).max(initial=0, where=np.isfinite(value)))
                size = random.uniform(0.5, 1, value.shape) * (largest or 1)
                signs = toward[gradient] if toward else random.choice((-1, 1), value.shape)
                self.direction[name] = np.array(size * signs)
                pairs.append((gradients[gradient], self.direction[name]))
        for node in case.nodes:
            for weight, row in op_of(node).frozen_rows().items():
                if (name := f"{node.name}/weight/{weight}") in self.direction:
                    self.direction[name][row] = 0
        self.claimed = _dot(pairs)
        """The slope that the gradients imply."""

    def measured(
        self, forward: Callable[[Case], Tensors], h: float, *, backward: bool = False
    ) -> Sum:
        """The central difference with step `h`.

        `backward` leaves the upstream gradients in the case, for a backend that may count on them.
        """
        up, down = (self._objective(forward(self.at(x, backward=backward))) for x in (h, -h))
        return Sum((up.value - down.value) / (2 * h), (up.magnitude + down.magnitude) / (2 * h))

    def at(self, h: float, *, backward: bool = True) -> Case:
        """The case, moved by `h` along the direction."""

        def moved(tensors: Tensors) -> Tensors:
            return {
                name: value + h * self.direction[name] if name in self.direction else value
                for name, value in tensors.items()
                if backward or role_of(name) != "upstream"
            }

        step = replace(self.step, tensors=moved(self.step.tensors))
        return replace(self.case, initial=moved(self.case.initial), steps=(step,))

    def _objective(self, outputs: Tensors) -> Sum:
        pairs = [
            (outputs[with_role(name, "output")], upstream)
            for name, upstream in self.step.tensors.items()
            if role_of(name) == "upstream"
        ]
        return _dot(
            pairs + ([(outputs["loss"], np.ones(()))] if "label" in self.step.tensors else [])
        )
