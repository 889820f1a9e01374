"""A small backend. Replace its bodies by calls into your own code, and add one op at a time.

Cases that need anything else are reported as unsupported.
"""

from typing import Any

import backproof

Arrays = dict[str, Any]


class Dense(backproof.Layer):
    def forward(self, inputs: Arrays, weights: Arrays, training: bool) -> Arrays:
        self.node.require(activation="linear", bias=True)
        self.x, self.kernel = inputs["x"], weights["kernel"]
        return {"y": self.x @ self.kernel + weights["bias"]}

    def backward(self, upstream: Arrays) -> Arrays:
        dy = upstream["y"]
        rows = dy.reshape(-1, dy.shape[-1])
        x = self.x.reshape(len(rows), self.x.shape[-1])
        return {"x": dy @ self.kernel.T, "kernel": x.T @ rows, "bias": rows.sum(0)}


class SGD(backproof.Updater):
    def step(self, gradients: Any, learning_rate: float) -> dict[str, Arrays]:
        self.optimizer.require(
            momentum=0, rescale=1, clip_value=0, clip_norm=0, l2=0, weight_decay=0
        )
        for name, state in self.state.items():
            if isinstance(gradients[name], backproof.SparseRows):
                raise backproof.Unsupported("no sparse gradients")
            state["weight"] = state["weight"] - learning_rate * gradients[name]
        return self.state


def mse(y: Any, label: Any) -> tuple[Any, Any]:
    return ((y - label) ** 2).mean(), 2 * (y - label) / y.size


class Mine(backproof.OpBackend):
    dtypes = ("float32", "float64")
    supported_features = ("case.broadcast", "case.empty", "case.shared", "case.views")
    ops = {"dense": Dense}
    optimizers = {"sgd": SGD}
    losses = {"mse": mse}
