"""The PyTorch backends' tables and options."""

from functools import partial

import torch

from backproof.arrays import Tensors
from backproof.backends.graph import Layer, Loss, OpBackend, Updater, entry
from backproof.backends.torch import dense, losses, optimizers, recurrent
from backproof.backends.torch.devices import find_device, set_tf32
from backproof.backends.torch.updater import Implementation
from backproof.model.spec import Node, Optimizer


class TorchBackend(OpBackend):
    """PyTorch with the optimizers that loop over single tensors."""

    version = f"PyTorch {torch.__version__}"
    implementation: Implementation = "single"

    ops = {
        "rnn": recurrent.RNN,
        "lstm": recurrent.LSTM,
        "gru": recurrent.GRU,
        "dense": dense.Dense,
    }
    optimizers = {
        "sgd": optimizers.SGD,
        "adam": optimizers.Adam,
        "adamax": optimizers.Adamax,
        "nadam": optimizers.Nadam,
        "rmsprop": optimizers.RMSprop,
        "adagrad": optimizers.Adagrad,
        "adadelta": optimizers.Adadelta,
    }
    losses = {
        "mse": losses.mse,
        "sigmoid_cross_entropy": losses.sigmoid_cross_entropy,
        "softmax_cross_entropy": losses.softmax_cross_entropy,
    }

    def __init__(self, device: str = "cpu", tf32: str = "off") -> None:
        self.device = find_device(device)
        set_tf32(tf32, self.device)
        if self.device.type == "cuda":
            self.version += f" on {torch.cuda.get_device_name(self.device)}, TF32 {tf32}"
        # Cases are too small to gain from threads, which would compete with other workers.
        torch.set_num_threads(1)

    def make_layer(self, node: Node, dtype: str) -> Layer:
        return entry(self.ops, node.op, "op")(node, dtype, self.device)

    def make_updater(self, optimizer: Optimizer, state: dict[str, Tensors]) -> Updater:
        rule = entry(self.optimizers, optimizer.kind, "optimizer")
        return rule(optimizer, state, self.device, self.implementation)

    def make_loss(self, kind: str, dtype: str) -> Loss:
        return partial(entry(self.losses, kind, "loss"), device=self.device)


class ForeachBackend(TorchBackend):
    """PyTorch with `foreach=True`, its default on a GPU."""

    implementation = "foreach"


class FusedBackend(TorchBackend):
    """PyTorch with `fused=True`."""

    implementation = "fused"
