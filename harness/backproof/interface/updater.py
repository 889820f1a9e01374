"""The interface of an optimizer."""

from collections.abc import Mapping

from backproof.model.spec import Optimizer
from backproof.tensors.arrays import Gradient, Tensors


class Updater:
    """An optimizer. The object lives through all the steps of a case.

    `state` has, under each weight's full name, the arrays `weight` and, where the case gives
    them, `master` and slots such as `velocity`.
    """

    def __init__(self, optimizer: Optimizer, state: dict[str, Tensors]) -> None:
        self.optimizer = optimizer
        self.state = state

    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        """Update the weights and return the state of all. Slots may be left out of it.

        With the feature `step.no_grad`, a weight that `gradients` lacks must stay as it is.
        """
        raise NotImplementedError
