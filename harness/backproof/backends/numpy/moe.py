"""The mixture of experts: a router, and experts that each see only their own tokens."""

import numpy as np

from backproof.backends.numpy.arithmetic import Arithmetic
from backproof.backends.numpy.layer import NumpyLayer
from backproof.ops import moe
from backproof.tensors.arrays import Array, Tensors

KERNELS = ("gate_kernel", "up_kernel", "down_kernel")


class Expert:
    """y = (silu(a) * u) @ down, where a = x @ gate and u = x @ up."""

    def __init__(self, fp: Arithmetic, gate: Array, up: Array, down: Array) -> None:
        self.fp, self.gate, self.up, self.down = fp, gate, up, down

    def forward(self, x: Array) -> Array:
        fp = self.fp
        self.x, self.a, self.u = x, fp.matmul(x, self.gate), fp.matmul(x, self.up)
        self.s = fp.sigmoid(self.a)
        self.silu = fp.round(self.a * self.s)
        self.h = fp.round(self.silu * self.u)
        return fp.matmul(self.h, self.down)

    def backward(self, dy: Array) -> tuple[Array, Tensors]:
        """Without tokens, each kernel's gradient is a sum of nothing: zero."""
        fp = self.fp
        dh = fp.matmul(dy, self.down.T)
        da = fp.round(dh * self.u * (self.s + self.silu * (1 - self.s)))
        du = fp.round(dh * self.silu)
        return self.input_gradient(da, du), {
            "gate_kernel": fp.matmul(self.x.T, da),
            "up_kernel": fp.matmul(self.x.T, du),
            "down_kernel": fp.matmul(self.h.T, dy),
        }

    def input_gradient(self, da: Array, du: Array) -> Array:
        return self.fp.round(self.fp.matmul(da, self.gate.T) + self.fp.matmul(du, self.up.T))


class MoE(NumpyLayer[moe.MoE]):
    """Works on [tokens, features]. `chosen` and `gates` are [tokens, top_k]."""

    expert = Expert

    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        fp, op = self.fp, self.op
        self.shape, self.router = inputs["x"].shape, weights["router"]
        self.x = inputs["x"].reshape(-1, self.shape[-1])
        logits = fp.matmul(self.x, self.router)
        exponentials = fp.exp(logits - logits.max(axis=-1, keepdims=True))
        self.p = fp.round(exponentials / fp.sum(exponentials, -1)[:, None])
        given = inputs.get("choices")
        self.chosen = self.top_k(logits) if given is None else given.reshape(-1, op.top_k)
        self.gates = np.take_along_axis(self.p, self.chosen, -1)
        if op.renormalize:
            self.total = fp.sum(self.gates, -1)[:, None]
            self.gates = fp.round(self.gates / self.total)

        self.experts = [
            self.expert(fp, *(weights[name][e] for name in KERNELS)) for e in range(op.experts)
        ]
        self.results = np.zeros((*self.chosen.shape, self.x.shape[1]), self.x.dtype)
        for e, expert in enumerate(self.experts):
            tokens, ranks = self.assigned(e)
            self.results[tokens, ranks] = expert.forward(self.x[tokens])
        y = fp.sum(fp.round(self.gates[..., None] * self.results), 1)

        count = np.bincount(self.chosen.ravel(), minlength=op.experts)
        whole = self.chosen.size if op.balance_over == "assignments" else len(self.x)
        self.load = fp.round(fp.load(count / whole))
        mean = fp.sum(self.p / len(self.x))
        balance_loss = op.experts * fp.sum(self.load * mean)
        return {"y": y.reshape(self.shape), "balance_loss": balance_loss}

    def top_k(self, logits: Array) -> Array:
        self.fp.unspecified(np.diff(np.sort(self.p.astype(np.float32))))
        return np.argsort(-self.fp.compared(logits), kind="stable")[:, : self.op.top_k]

    def assigned(self, e: int) -> tuple[Array, ...]:
        """The tokens that go to an expert, and its place among the choices of each."""
        return np.nonzero(self.chosen == e)

    def backward(self, upstream: Tensors) -> Tensors:
        fp, dy = self.fp, upstream.get("y", np.zeros_like(self.x)).reshape(self.x.shape)
        dloss = upstream.get("balance_loss", np.zeros((), dy.dtype))
        dresults = fp.round(self.gates[..., None] * dy[:, None])
        dcopies, dkernels = np.zeros_like(dresults), []
        for e, expert in enumerate(self.experts):
            tokens, ranks = self.assigned(e)
            dcopies[tokens, ranks], gradients = expert.backward(dresults[tokens, ranks])
            dkernels.append(gradients)

        dgates = fp.sum(fp.round(dy[:, None] * self.results), -1)
        dp = fp.round(self.through_gates(dgates) + self.through_balance(dloss))
        dlogits = fp.round(self.p * (dp - fp.sum(dp * self.p, -1)[:, None]))
        dx = self.input_gradient(dcopies, dlogits)
        return {
            "x": dx.reshape(self.shape),
            "router": fp.matmul(self.x.T, dlogits),
            **{name: np.stack([one[name] for one in dkernels]) for name in KERNELS},
        }

    def through_gates(self, dgates: Array) -> Array:
        """What the gates give to the gradient of `p`."""
        fp = self.fp
        if self.op.renormalize:
            dgates = fp.round((dgates - fp.sum(dgates * self.gates, -1)[:, None]) / self.total)
        dp = np.zeros_like(self.p)
        np.add.at(dp, (np.arange(len(dp))[:, None], self.chosen), dgates)
        return dp

    def through_balance(self, dloss: Array) -> Array:
        """What the balance loss gives to it, alike for every token."""
        return self.fp.round(dloss * self.op.experts * self.load / len(self.x))

    def input_gradient(self, dcopies: Array, dlogits: Array) -> Array:
        """A token is read by each of its experts, and by the router."""
        return self.fp.sum(dcopies, 1) + self.fp.matmul(dlogits, self.router.T)
