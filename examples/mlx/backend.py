"""MLX on backproof's autograd base. Run `backproof check examples/mlx/backend.py:Mlx`."""

import mlx.core as mx
import numpy as np
from mlx.optimizers import SGD, AdamW, Lion

import backproof

ACTIVATIONS = {"linear": lambda z: z, "tanh": mx.tanh, "relu": lambda z: mx.maximum(z, 0)}


def dense(node, training, x, kernel, bias=0):
    node.require(activation=set(ACTIVATIONS))
    return ACTIVATIONS[node.options["activation"]](x @ kernel + bias)


def conv(node, training, x, kernel, bias=0):
    node.require(activation=set(ACTIVATIONS), padding_mode="zeros", channels_first=False)
    if (o := node.options)["padding"] == "same" or (x.ndim == 5 and o["groups"] > 1):
        raise backproof.Unsupported("MLX has no `same` padding, and no groups in 3-D")
    padding = 0 if o["padding"] == "valid" else tuple(zip(*o["padding"], strict=True))
    kernel = mx.moveaxis(kernel, -1, 0)  # MLX has the filters first.
    y = mx.conv_general(x, kernel, o["strides"], padding, o["dilation"], groups=o["groups"])
    return ACTIVATIONS[o["activation"]](y + bias)


def attention(node, training, query, key, value, lengths=None):
    heads, mask = node.options["heads"], "causal" if node.options["causal"] else None
    q, k, v = (mx.unflatten(t, -1, (heads, -1)).swapaxes(1, 2) for t in (query, key, value))
    if lengths is not None:
        seen = mx.arange(k.shape[2]) < lengths[:, None, None, None]
        mask = seen & mx.tri(k.shape[2], dtype=mx.bool_) if mask else seen
    y = mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5, mask=mask)
    return y.swapaxes(1, 2).flatten(2)


class Updater(backproof.Updater):
    def __init__(self, optimizer, state):
        o = optimizer.options
        optimizer.require(rescale=1, clip_value=0, clip_norm=0)
        if optimizer.kind == "sgd":
            optimizer.require(weight_decay=0)
            if o["momentum"]:
                optimizer.require(rate_placement="outside")
            self.rule = SGD(0, o["momentum"], weight_decay=o["l2"], nesterov=o["nesterov"])
        elif optimizer.kind == "adam":
            optimizer.require(l2=0, epsilon_placement="corrected", amsgrad="off", lazy=False)
            self.rule = AdamW(0, [o["beta1"], o["beta2"]], o["epsilon"], o["weight_decay"], True)
        else:
            optimizer.require(l2=0)
            self.rule = Lion(0, [o["beta1"], o["beta2"]], o["weight_decay"])
        self.weights = {name: arrays.pop("weight") for name, arrays in state.items()}
        self.rule.state["step"] += o["initial_step"]
        for name, slots in state.items():
            self.rule.state[name] = {k.replace("velocity", "v"): slot for k, slot in slots.items()}

    def step(self, gradients, learning_rate):
        if any(isinstance(g, backproof.SparseRows) for g in gradients.values()):
            raise backproof.Unsupported("MLX has no sparse gradients")
        self.rule.learning_rate = learning_rate
        self.weights = self.rule.apply_gradients(gradients, self.weights)
        return {name: {"weight": weight} for name, weight in self.weights.items()}


class Mlx(backproof.AutogradBackend):
    version, dtypes = mx.__version__, ("float32",)
    supported_features = ("case.broadcast", "case.empty", "case.shared", "case.views")
    ops = {"dense": dense, "conv": conv, "attention": attention}
    losses = {"mse": lambda y, label: mx.square(y - label).mean()}
    optimizers = {"sgd": Updater, "adam": Updater, "lion": Updater}
    to_native, to_numpy = staticmethod(mx.array), staticmethod(np.array)

    def vjp(self, function, primals, upstream):
        def weighted_sum(primals):
            outputs = function(primals)
            return sum((outputs[name] * dy).sum() for name, dy in upstream.items()), outputs

        (_, outputs), gradients = mx.value_and_grad(weighted_sum)(primals)
        return outputs, gradients
