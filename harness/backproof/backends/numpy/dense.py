"""The fully connected layer."""

from backproof.arrays import Tensors
from backproof.backends.numpy.activations import activation
from backproof.backends.numpy.layer import NumpyLayer


class Dense(NumpyLayer):
    def forward(self, inputs: Tensors, weights: Tensors, training: bool) -> Tensors:
        self.f = activation(self.options["activation"], self.m)
        self.x, self.kernel = inputs["x"], weights["kernel"]
        self.z = self.m.round(self.m.matmul(self.x, self.kernel) + weights.get("bias", 0))
        self.y = self.f.value(self.z)
        return {"y": self.y}

    def backward(self, upstream: Tensors) -> Tensors:
        m = self.m
        dz = m.round(upstream["y"] * self.f.slope(self.z, self.y))
        x_rows, dz_rows = self.x.reshape(-1, self.x.shape[-1]), dz.reshape(-1, dz.shape[-1])
        grads = {"x": m.matmul(dz, self.kernel.T), "kernel": m.matmul(x_rows.T, dz_rows)}
        if self.options["bias"]:
            grads["bias"] = m.sum(dz_rows)
        return grads
