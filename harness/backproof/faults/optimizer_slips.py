"""Update rules with a part left out, or in the wrong place."""

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.optimizers import Moments
from backproof.backends.numpy.updater import NumpyUpdater
from backproof.faults.fault import Fault
from backproof.faults.injection import fixing, injecting
from backproof.ops import optimizers
from backproof.tensors.arrays import Array, Tensors


class Uncorrected(Moments[optimizers.Moments]):
    def correction(self, beta: float, fp: Arithmetic) -> float:
        return 1.0


class OneStepAhead(Moments[optimizers.Moments]):
    def correction(self, beta: float, fp: Arithmetic) -> float:
        return 1 - fp.power(beta, self.t + 1)


class DecayWithoutRate(NumpyUpdater[optimizers.Rule]):
    def decay(self, w: Array, g: Array, lr: float) -> tuple[Array, Array]:
        return super().decay(w, g, 1.0)


class DecayAfterwards(NumpyUpdater[optimizers.Rule]):
    def decay(self, w: Array, g: Array, lr: float) -> tuple[Array, Array]:
        return super().decay(w, g, 0.0)

    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        return super().decay(super().apply(w, g, slots, lr, fp), g, lr)[0]


FAULTS = (
    Fault(
        id="adam-bias-correction-missing",
        explanation="The running averages are used as they are, without bias correction.",
        hint="Divide m by 1 - beta1^t, and v by 1 - beta2^t.",
        **injecting(Uncorrected, optimizers.Moments),
    ),
    Fault(
        id="adam-step-count-one-ahead",
        explanation="The bias corrections are those of the next step.",
        hint="The first update has t = initial_step + 1. Look for a count that is raised twice.",
        **injecting(OneStepAhead, optimizers.Moments),
    ),
    Fault(
        id="weight-decay-without-rate",
        explanation="Decoupled decay shrinks the weight by weight_decay, whatever the rate is.",
        hint="Multiply the weight by 1 - lr * weight_decay.",
        **injecting(DecayWithoutRate, optimizers.Rule, lambda rule: rule.weight_decay),
    ),
    Fault(
        id="weight-decay-after-update",
        explanation="Decoupled decay shrinks the updated weight, and so the step as well.",
        hint="Shrink the weight first, then subtract the rule's step.",
        **injecting(DecayAfterwards, optimizers.Rule, lambda rule: rule.weight_decay),
    ),
    Fault(
        id="nesterov-flag-ignored",
        explanation="SGD steps by the velocity, where the case asks for Nesterov's look-ahead.",
        hint="With nesterov, step by the gradient plus momentum times the new velocity.",
        **fixing(optimizers.SGD, "nesterov", False),
    ),
    Fault(
        id="rmsprop-centered-flag-ignored",
        explanation="RMSprop divides by the root of v, where the case asks for the variance's.",
        hint="With centered, keep a running mean of the gradient too, and use v - mean^2.",
        **fixing(optimizers.RMSprop, "centered", False),
    ),
)
