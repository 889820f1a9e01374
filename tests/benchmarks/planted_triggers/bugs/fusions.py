"""Bugs that fuse an op wrongly with the one that computes its `x`."""

import numpy as np

from backproof.backends.numpy import activations, cross_entropy, elementwise, normalization, pool
from backproof.generate.authoring import node

from ..bug import planted
from ..witnesses import chain


def follows(use, op, condition):
    producer = use.producer("x")
    return producer is not None and producer.op == op and condition(producer.options)


@planted(
    "pool",
    batch="a",
    trigger=lambda use: (
        use.op.mode == "max"
        and follows(use, "activation", lambda o: o["function"] in ("gelu", "gelu_tanh", "silu"))
    ),
    witness=chain([[[-3.0], [-1.0]]], node("activation", function="gelu"), node("pool")),
)
class PooledFirst(pool.Pool):
    """Max pooling is moved before a GELU or SiLU `activation`, though neither is monotonic."""

    def maxima(self, values):
        z = self.producer.x if self.op.channels_first else np.moveaxis(self.producer.x, -1, 1)
        flat = z.reshape(*z.shape[:2], np.prod(z.shape[2:]))
        return super().maxima(flat[..., self.taps.clip(0)])


@planted(
    "activation",
    batch="a",
    trigger=lambda use: follows(use, "dense", lambda o: o["activation"] != "linear"),
    witness=chain(
        [1.0],
        node("dense", units=1, bias=False, activation="sigmoid"),
        node("activation", function="tanh"),
    ),
)
class OverwrittenEpilogue(activations.Activate):
    """An activation after a `dense` that has its own replaces that one instead of following it."""

    def forward(self, inputs, weights, training):
        return super().forward({"x": self.producer.z}, weights, training)


def moves_the_last_axis(options):
    permutation = list(options["permutation"])
    rank = len(permutation)
    return permutation[-1] != rank - 1 and permutation[:-2] != list(range(rank - 2))


@planted(
    "matmul",
    batch="a",
    trigger=lambda use: follows(use, "transpose", moves_the_last_axis),
    witness=chain(
        (2, 1, 2), node("transpose", permutation=(2, 1, 0)), node("matmul"), other=(2, 1)
    ),
)
class TransposeAsFlag(elementwise.Matmul):
    """A `transpose` of x that moves the last and a batch axis is folded in as a plain flag."""

    def forward(self, inputs, weights, training):
        x = inputs["x"]
        stored = x.transpose(np.argsort(self.producer.op.permutation))
        flagged = stored.reshape(x.mT.shape).mT
        return super().forward(inputs | {"x": flagged}, weights, training)


@planted(
    "slice",
    batch="b",
    trigger=lambda use: (
        use.op.start and follows(use, "slice", lambda o: o["step"] > 1 and o["axis"] == use.op.axis)
    ),
    witness=chain((3,), node("slice", "first", step=2), node("slice", start=1)),
)
class OffsetWithoutStep(elementwise.Slice):
    """A slice of a stepped slice of the same axis adds its start without the first one's step."""

    def forward(self, inputs, weights, training):
        super().forward(inputs, weights, training)
        base, axis = self.producer.x, self.op.axis
        outer = np.arange(base.shape[axis])[self.producer.index[-1]]
        inner = np.arange(len(outer))[self.index[-1]]
        return {"y": base.take(outer[inner] - inner[:1] * (self.producer.op.step - 1), axis)}


@planted(
    "unary",
    batch="b",
    trigger=lambda use: (
        use.op.function == "sqrt"
        and follows(use, "unary", lambda o: o["function"] == "power" and o["exponent"] == 2)
    ),
    witness=chain(
        [-1.0], node("unary", "square", function="power"), node("unary", function="sqrt")
    ),
)
class MultipliedExponents(elementwise.Unary):
    """The root of a square is simplified to x, though x may be negative."""

    def forward(self, inputs, weights, training):
        super().forward(inputs, weights, training)
        return {"y": self.producer.x}


@planted(
    "cross_entropy",
    batch="b",
    trigger=lambda use: follows(use, "softmax", lambda o: o["log"] and o["axis"] != -1),
    witness=chain((1, 2), node("softmax", log=True, axis=0), node("cross_entropy"), target=[0]),
)
class DroppedLogSoftmax(cross_entropy.CrossEntropy):
    """A log-softmax before the loss is taken as its normalisation, though on another axis."""

    def logsumexp(self, x):
        return np.zeros_like(x[..., :1])


@planted(
    "batch_norm",
    batch="b",
    trigger=lambda use: (
        (use.op.use_running_stats or use.spec.steps[use.number].mode == "infer")
        and follows(use, "dense", lambda o: o["bias"] and o["activation"] == "linear")
        and not use.op.channels_first
    ),
    witness=chain(
        [[1.0]],
        node("dense", units=1),
        node("batch_norm", use_running_stats=True, scale=False, bias=False),
        running_mean=[0.0],
        running_variance=[1.0],
    ),
)
class FoldedWithoutBias(normalization.BatchNorm):
    """Running statistics are folded into a linear `dense` before them, whose bias is lost."""

    def forward(self, inputs, weights, training):
        x = inputs["x"] - self.producer.weights["bias"]
        return super().forward(inputs | {"x": x}, weights, training)
