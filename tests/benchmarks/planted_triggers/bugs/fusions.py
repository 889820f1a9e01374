"""Bugs that fuse an op wrongly with the one that computes its `x`."""

import numpy as np

from backproof.backends.numpy import activations, elementwise, pool
from backproof.generate.authoring import node

from ..bug import planted
from ..witnesses import chain


def follows(use, op, condition):
    producer = use.producer("x")
    return producer is not None and producer.op == op and condition(producer.options)


@planted(
    "pool",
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
