"""Bugs in update rules."""

from collections.abc import Iterator, Mapping

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.optimizers import SGD, Adadelta, Adam, Moments, Nadam
from backproof.backends.numpy.updater import NumpyUpdater
from backproof.faults.fault import Fault
from backproof.faults.injection import fixing, injecting, misreading, overriding
from backproof.model.traits import has_sparse_gradients
from backproof.ops import optimizers
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors

BFLOAT16_COUNT = 256  # 256 + 1 rounds back to 256


class CorrectedInPlace(Adam):
    def moments(self, g: Array, slots: Tensors, fp: Arithmetic) -> tuple[Array, Array]:
        m, v = super().moments(g, slots, fp)
        slots["v"] = fp.round(v / self.correction(self.rule.beta2, fp))
        return m, v


class DecayAtFirstRate(NumpyUpdater[optimizers.Rule]):
    first_rate: float | None = None

    def decay(self, w: Array, g: Array, lr: float) -> tuple[Array, Array]:
        if self.first_rate is None:
            self.first_rate = lr
        return super().decay(w, g, self.first_rate)


class MuTwice(Nadam):
    def schedule(self) -> tuple[float, float, float, float]:
        mu, mu_next, product, product_next = super().schedule()
        return mu, mu_next, product, product_next * mu


class UnitRate(Adadelta):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        return super().apply(w, g, slots, 1.0, fp)


class LookingBack(SGD):
    def apply(self, w: Array, g: Array, slots: Tensors, lr: float, fp: Arithmetic) -> Array:
        super().apply(w, g, slots, lr, fp)  # for the new velocity
        scale = -1 if self.rule.rate_placement == "inside" else lr
        return w - lr * g + scale * self.rule.momentum * slots["velocity"]


class StuckCounter(Moments[optimizers.Moments]):
    def correction(self, beta: float, fp: Arithmetic) -> float:
        return 1 - fp.power(beta, min(self.t, BFLOAT16_COUNT))


class StepPerOccurrence(NumpyUpdater[optimizers.Rule]):
    def step(self, gradients: Mapping[str, Gradient], learning_rate: float) -> dict[str, Tensors]:
        rounds = {k: _rounds(g) for k, g in gradients.items() if isinstance(g, SparseRows)}
        super().step({**gradients, **{k: next(each) for k, each in rounds.items()}}, learning_rate)
        for name, later in rounds.items():
            fp, parts = self.arithmetic[name], self.state[name]
            for sparse in later:
                g = self.clip({name: self.rule.rescale * fp.load(sparse.dense())})[name]
                for part, value in self.update(parts, g, learning_rate, fp).items():
                    parts[part][sparse.rows] = value[sparse.rows]
        return self.state


def _rounds(gradient: SparseRows) -> Iterator[SparseRows]:
    """The first occurrence of each row, then the second, and so on."""
    rows, values, shape = gradient
    while True:
        _, first = np.unique(rows, return_index=True)
        yield SparseRows(rows[first], values[first], shape)
        rows, values = np.delete(rows, first), np.delete(values, first, axis=0)
        if not rows.size:
            return


FAULTS = (
    Fault(
        id="adamw-bias-correction-stored-in-v",
        explanation="Adam keeps the bias-corrected v for the next step, which corrects it again.",
        hint="Divide by 1 - beta2^t into a temporary, and leave the slot as it is.",
        source="nnstreamer/nntrainer@ba47d7fc37bd236f98400ddc18149118cd94e06c",
        **injecting(CorrectedInPlace, optimizers.Adam),
    ),
    Fault(
        id="adamw-decay-uses-initial-lr",
        explanation="Decoupled weight decay goes on using the first step's learning rate.",
        hint="Work out 1 - lr * weight_decay at every step, from that step's rate.",
        source="https://github.com/PaddlePaddle/Paddle/pull/30207",
        **injecting(DecayAtFirstRate, optimizers.Rule, lambda rule: rule.weight_decay),
    ),
    Fault(
        id="nadam-mu-counted-twice",
        explanation="The product of momenta that corrects Nadam's m has mu(t) in it twice.",
        hint="Once the running product includes mu(t), P(t + 1) is P(t) * mu(t + 1).",
        source="https://github.com/pytorch/pytorch/pull/92699",
        **injecting(MuTwice, optimizers.Nadam),
    ),
    Fault(
        id="adadelta-learning-rate-ignored",
        explanation="Adadelta steps at a rate of 1, whatever rate it is given.",
        hint="Multiply the step by lr, after it has entered the running average.",
        source="https://github.com/PaddlePaddle/Paddle/pull/49732",
        **injecting(UnitRate, optimizers.Adadelta),
    ),
    Fault(
        id="nesterov-momentum-term-sign",
        explanation="Nesterov's look-ahead points against the velocity.",
        hint="The gradient and the momentum term pull the same way: w -= lr * (g + mu * v).",
        source="https://github.com/PaddlePaddle/Paddle/pull/12231",
        **injecting(LookingBack, optimizers.SGD, lambda rule: rule.nesterov),
    ),
    Fault(
        id="sgd-hyperparameters-permuted",
        explanation="SGD uses its momentum as the L2 coefficient, and has no velocity.",
        hint="Compare the order of the arguments in the call with the kernel's, or pass them by "
        "name.",
        source="https://github.com/NVIDIA/warp/issues/1143",
        # The momentum is read from the dampening, which is 0, and the dampening then does nothing.
        **misreading(
            optimizers.SGD,
            lambda rule: rule.momentum or rule.l2,
            lambda rule: {"l2": rule.momentum, "momentum": 0.0, "nesterov": False},
        ),
    ),
    Fault(
        id="rmsprop-centered-negative-variance",
        explanation="Centered RMSprop adds epsilon after the root of the variance, so nothing "
        "keeps a variance that rounds below zero from giving NaN.",
        hint="Take sqrt(v - mean^2 + epsilon).",
        source="https://github.com/apache/mxnet/pull/6235",
        **fixing(optimizers.RMSprop, "epsilon_placement", "outside", lambda rule: rule.centered),
    ),
    Fault(
        id="lamb-decay-inside-moments",
        explanation="Lamb treats its weight decay as an L2 term, which passes through m and v.",
        hint="Feed the moments the plain gradient. trust_decay * w joins the step before its norm "
        "is taken.",
        source="https://github.com/cybertronai/pytorch-lamb/issues/3",
        **misreading(
            optimizers.Lamb,
            lambda rule: rule.trust_decay or rule.weight_decay,
            lambda rule: {
                "l2": rule.l2 + rule.trust_decay + rule.weight_decay,
                "trust_decay": 0.0,
                "weight_decay": 0.0,
            },
        ),
    ),
    Fault(
        id="adam-step-counter-saturates",
        explanation="The bias corrections stop changing after step 256, as they do when the step "
        "count is a bfloat16.",
        hint="Count steps in an integer, whatever the default floating-point type is.",
        source="https://github.com/pytorch/ao/pull/4915",
        **injecting(StuckCounter, optimizers.Moments),
    ),
    Fault(
        id="sparse-duplicate-rows-stepped-twice",
        explanation="A row that a sparse gradient lists several times is updated that many times.",
        hint="Sum the values of equal rows first, then update each row once.",
        source="https://github.com/facebookarchive/caffe2/pull/254",
        applies=lambda case: case.optimizer is not None and has_sparse_gradients(case),
        backend=overriding(StepPerOccurrence),
    ),
    Fault(
        id="momentum-rescale-ignored",
        explanation="The update uses the gradient without its rescale factor.",
        hint="Multiply the gradient by rescale first, before clipping and the L2 term.",
        source="paddlepaddle 3.3.1, reproduced",
        **fixing(optimizers.Rule, "rescale", 1.0),
    ),
)
