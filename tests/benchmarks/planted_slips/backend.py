"""The PyTorch backend on the written-out formulas, with at most one bug."""

from functools import partial

import torch

from backproof.backends.torch import TorchBackend
from backproof.backends.torch.layer import TorchLayer, gradient, propagate
from backproof.backends.torch.tensors import to_array, to_gradient
from backproof.system.errors import BackproofError, Unsupported

from .bugs import BUGS
from .formulas import LAYERS, LOSSES
from .formulas.optimizers import RULES, FormulaUpdater
from .slips import Scope


class FormulaLayer(TorchLayer):
    slips = None

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.memory = {}
        """What a bug keeps from one call to the next."""

    def forward(self, inputs, weights, training):
        self.leaves, op = {}, self.op
        given = dict.fromkeys([*op.inputs, *op.weights])
        given |= self.watch(self.tensors(inputs | weights))
        with torch.set_grad_enabled(training):
            s = Scope(self.slips, op=op, training=training, memory=self.memory, **given)
            LAYERS[self.node.op](s)
        self.outputs = {name: getattr(s, name) for name in op.outputs}
        return {name: to_array(value) for name, value in self.outputs.items()}

    def backward(self, upstream):
        propagate(self.outputs, self.tensors(upstream))
        return {name: to_gradient(gradient(leaf)) for name, leaf in self.leaves.items()}


class Planted(TorchBackend):
    """Right, unless the option `bug` names one of `BUGS`."""

    dtypes = ("float64", "float32")
    ops = {**TorchBackend.ops, **dict.fromkeys(LAYERS, FormulaLayer)}
    optimizers = dict.fromkeys(RULES, FormulaUpdater)

    def __init__(self, bug=""):
        super().__init__()
        if bug and bug not in BUGS:
            raise BackproofError(f"no planted bug is named {bug!r}")
        self.bug = BUGS.get(bug)
        self.losses = {kind: partial(self.apply_loss, kind) for kind in LOSSES}

    def slips(self, target):
        return self.bug.slips if self.bug and target in self.bug.targets else {}

    def run(self, case, dtype):
        if case.mesh:
            raise Unsupported("no sharding")
        return super().run(case, dtype)

    def make_layer(self, node, dtype):
        layer = super().make_layer(node, dtype)
        layer.slips = self.slips(node.op)
        return layer

    def make_updater(self, optimizer, state):
        return FormulaUpdater(optimizer, state, self.slips(optimizer.kind))

    def apply_loss(self, kind, y, label):
        s = Scope(self.slips(kind), y=y, label=label)
        LOSSES[kind](s)
        return s.loss
