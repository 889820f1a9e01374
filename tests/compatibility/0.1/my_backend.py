"""Backends as a user of release 0.1 wrote them, with nothing but the public API."""

import numpy as np

import backproof
from backproof import layouts


class Dense(backproof.Layer):
    def forward(self, inputs, weights, training):
        self.node.require(activation="linear", bias=True)
        self.x, self.kernel = inputs["x"], weights["kernel"]
        return {"y": self.x @ self.kernel + weights["bias"]}

    def backward(self, upstream):
        dy = upstream["y"]
        x, rows = self.x.reshape(-1, self.x.shape[-1]), dy.reshape(-1, dy.shape[-1])
        return {"x": dy @ self.kernel.T, "kernel": x.T @ rows, "bias": rows.sum(0)}


class RNN(backproof.Layer):
    """One forward sweep, with its weights in PyTorch's layout."""

    def forward(self, inputs, weights, training):
        self.node.require(layers=1, direction="forward", activation="tanh", biases={1, 2})
        self.node.require(time_major=False, return_sequences=True, padded_output="zeros")
        (self.w,) = layouts.to_sweeps(self.node, weights, "torch")
        self.x = x = inputs["x"]
        batch, time, _ = x.shape
        self.valid = np.arange(time)[:, None, None] < inputs.get("lengths", np.full(batch, time))
        self.valid = self.valid.swapaxes(1, 2)
        self.h = [inputs.get("h0", np.zeros((1, batch, self.node.options["units"]), x.dtype))[0]]
        for t, valid in enumerate(self.valid):
            z = x[:, t] @ self.w.weight_ih.T + self.h[-1] @ self.w.weight_hh.T
            self.h.append(np.where(valid, np.tanh(z + self.w.bias_ih + self.w.bias_hh), self.h[-1]))
        self.has_h0 = "h0" in inputs
        return {"y": (self.valid * self.h[1:]).swapaxes(0, 1), "h_n": self.h[-1][None]}

    def backward(self, upstream):
        dh = upstream["h_n"][0] if "h_n" in upstream else np.zeros_like(self.h[0])
        dx, grads = np.zeros_like(self.x), [np.zeros_like(w) for w in self.w]
        for t, valid in reversed(list(enumerate(self.valid))):
            dy = upstream["y"][:, t] if "y" in upstream else 0
            dz = valid * (dh + dy) * (1 - self.h[t + 1] ** 2)
            dx[:, t], dh = dz @ self.w.weight_ih, np.where(valid, dz @ self.w.weight_hh, dh)
            terms = dz.T @ self.x[:, t], dz.T @ self.h[t], dz.sum(0), dz.sum(0)
            grads = [grad + term for grad, term in zip(grads, terms, strict=True)]
        states = {"h0": dh[None]} if self.has_h0 else {}
        return {"x": dx, **states, **layouts.from_sweeps(self.node, [grads], "torch")}


class Momentum(backproof.Updater):
    def step(self, gradients, learning_rate):
        self.optimizer.require(nesterov=False, rate_placement="inside", l2=0, weight_decay=0)
        self.optimizer.require(rescale=1, clip_value=0, clip_norm=0)
        momentum = self.optimizer.options["momentum"]
        for name, state in self.state.items():
            g = gradients[name]
            g = g.dense() if isinstance(g, backproof.SparseRows) else g
            change = momentum * state.get("velocity", 0) - learning_rate * g
            state["weight"] = state["weight"] + change
            if momentum:
                state["velocity"] = change
        return self.state


def mse(y, label):
    return ((y - label) ** 2).mean(), 2 * (y - label) / y.size


class Mine(backproof.OpBackend):
    dtypes = ("float32", "float64")
    version = "mine 1.0"
    ops = {"dense": Dense, "rnn": RNN}
    optimizers = {"sgd": Momentum}
    losses = {"mse": mse}

    def run(self, case, dtype):
        if case.mesh:
            raise backproof.Unsupported("one device only")
        yield from super().run(case, dtype)


class Scaled(backproof.Backend):
    """Multiplies the gradients of biases by `--option factor`."""

    def __init__(self, factor="1"):
        self.factor, self.inner = float(factor), backproof.load_backend("numpy")

    def run(self, case, dtype):
        if not case.nodes or any(node.op == "conv" for node in case.nodes):
            raise backproof.Unsupported("no optimizer cases or convolutions")
        for step, tensors in zip(case.steps, self.inner.run(case, dtype), strict=True):
            wrong = [k for k in tensors if "/grad/bias" in k and step.mode == "train"]
            yield {**tensors, **{name: self.factor * tensors[name] for name in wrong}}
