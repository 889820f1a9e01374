"""Each update rule's arguments and slots in `torch.optim`."""

import math
from typing import Any

import numpy as np
import torch

from backproof.backends.torch.updater import TorchUpdater
from backproof.ops import optimizers as ops
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Gradient, SparseRows


def _momentum(rule: ops.SGD | ops.RMSprop) -> float:
    if rule.momentum and rule.rate_placement != "outside":
        raise Unsupported("PyTorch keeps the learning rate outside the velocity")
    return rule.momentum


def _root_epsilon(rule: ops.RMSprop | ops.Adagrad) -> float:
    if rule.epsilon_placement != "outside":
        raise Unsupported("PyTorch's RMSprop and Adagrad add epsilon outside the root")
    return rule.epsilon


def _moments(rule: ops.Moments) -> dict[str, Any]:
    return {"betas": (rule.beta1, rule.beta2), "eps": rule.epsilon}


class SGD(TorchUpdater):
    rule: ops.SGD
    kind = torch.optim.SGD
    slots = {"velocity": "momentum_buffer"}
    has_fused = has_sparse = True

    def arguments(self) -> dict[str, Any]:
        return {"momentum": _momentum(self.rule), "nesterov": self.rule.nesterov}

    def decay_arguments(self) -> dict[str, Any]:
        if self.rule.momentum:
            return super().decay_arguments()
        # Without a velocity the two kinds of decay are the same thing.
        return {"weight_decay": self.rule.l2 + self.rule.weight_decay}

    def counters(self) -> dict[str, torch.Tensor]:
        return {}

    def gradient(self, name: str, given: Gradient) -> torch.Tensor:
        tensor = super().gradient(name, given)
        velocity = self.engine.state.get(self.parameters[name], {}).get("momentum_buffer")
        if self.rule.nesterov and velocity is not None and not velocity.is_sparse:
            # A loaded velocity is dense, and PyTorch cannot add that to a sparse gradient.
            return tensor.to_dense()
        half_on_cpu = tensor.dtype == torch.float16 and tensor.is_cpu
        if tensor.is_sparse and half_on_cpu and self.rule.momentum:
            raise Unsupported("PyTorch has no CPU kernel to add to a sparse float16 velocity")
        return tensor


class Decoupling(TorchUpdater):
    def decay_arguments(self) -> dict[str, Any]:
        l2, decay = self.rule.l2, self.rule.weight_decay
        if l2 and decay:
            raise Unsupported("PyTorch's weight decay is an L2 term or decoupled, not both")
        return {"weight_decay": l2 or decay, "decoupled_weight_decay": bool(decay)}


class Adam(Decoupling):
    rule: ops.Adam
    kind = torch.optim.Adam
    slots = {"m": "exp_avg", "v": "exp_avg_sq", "v_max": "max_exp_avg_sq"}
    has_fused = True

    def arguments(self) -> dict[str, Any]:
        if self.rule.amsgrad == "corrected":
            raise Unsupported("PyTorch's AMSGrad keeps the maximum of the raw v")
        return _moments(self.rule) | {"amsgrad": self.rule.amsgrad == "raw"}

    def groups(self) -> list[dict[str, Any]]:
        """An epsilon that follows each weight's own count needs a group for each."""
        if self.rule.counts_by_weight and self.rule.epsilon_placement == "uncorrected":
            return [{"params": [parameter]} for parameter in self.parameters.values()]
        return super().groups()

    def schedule(self, group: dict[str, Any], learning_rate: float) -> dict[str, float]:
        """sqrt(v / c2) + epsilon / sqrt(c2) is the corrected form of sqrt(v) + epsilon."""
        settings = super().schedule(group, learning_rate)
        if self.rule.epsilon_placement == "uncorrected":
            t = int(self.engine.state[group["params"][0]].get("step", 0)) + 1
            settings["eps"] = self.rule.epsilon / math.sqrt(1 - self.rule.beta2**t)
        return settings


class SparseAdam(TorchUpdater):
    """Adam with `lazy`."""

    rule: ops.Adam
    kind = torch.optim.SparseAdam
    slots = {"m": "exp_avg", "v": "exp_avg_sq"}
    has_sparse = True

    def switch(self) -> dict[str, bool]:
        if self.implementation != "single":
            raise Unsupported("PyTorch's SparseAdam is neither foreach nor fused")
        return {}

    def arguments(self) -> dict[str, Any]:
        if self.rule.epsilon_placement != "uncorrected":
            raise Unsupported("PyTorch's SparseAdam adds epsilon to the uncorrected root")
        if self.rule.amsgrad != "off" or not self.takes_sparse:
            raise Unsupported("PyTorch's SparseAdam has no AMSGrad, weight decay or clipping")
        return _moments(self.rule)

    def decay_arguments(self) -> dict[str, Any]:
        return {}

    def counters(self) -> dict[str, Any]:
        return {"step": self.rule.initial_step}

    def gradient(self, name: str, given: Gradient) -> torch.Tensor:
        if not given.shape:  # A scalar has no rows. Unlike `to_sparse`, this keeps a zero.
            value = super().gradient(name, given)
            index = torch.empty((0, 1), dtype=torch.long, device=self.device)
            return torch.sparse_coo_tensor(index, value[None], (), check_invariants=True)
        if not isinstance(given, SparseRows):  # It is refused unless it comes as a list of rows.
            given = SparseRows(np.arange(len(given)), given, given.shape)
        return super().gradient(name, given)


class Adamax(TorchUpdater):
    rule: ops.Adamax
    kind = torch.optim.Adamax
    slots = {"m": "exp_avg", "u": "exp_inf"}

    def arguments(self) -> dict[str, Any]:
        if self.rule.epsilon_placement != "gradient":
            raise Unsupported("PyTorch's Adamax adds epsilon to the gradient's size")
        return _moments(self.rule)


class Nadam(Decoupling):
    rule: ops.Nadam
    kind = torch.optim.NAdam
    slots = {"m": "exp_avg", "v": "exp_avg_sq"}

    def arguments(self) -> dict[str, Any]:
        if not self.rule.momentum_decay:
            raise Unsupported("PyTorch's NAdam always has a momentum schedule")
        return _moments(self.rule) | {"momentum_decay": self.rule.momentum_decay}

    def counters(self) -> dict[str, torch.Tensor]:
        """A case does not give the product of past momenta, so PyTorch takes those steps."""
        scratch = torch.zeros(1)
        scratch.grad = torch.zeros(1)
        engine = self.kind([scratch], **self.arguments())
        for _ in range(self.rule.initial_step):
            engine.step()
            if engine.state[scratch]["mu_product"] < 1e-20:  # From here on, 1 - product is 1.
                break
        product = engine.state[scratch].get("mu_product", torch.tensor(1.0))
        return super().counters() | {"mu_product": product}


class RMSprop(TorchUpdater):
    rule: ops.RMSprop
    kind = torch.optim.RMSprop
    slots = {"v": "square_avg", "mean": "grad_avg", "velocity": "momentum_buffer"}

    def arguments(self) -> dict[str, Any]:
        return {
            "alpha": self.rule.rho,
            "eps": _root_epsilon(self.rule),
            "centered": self.rule.centered,
            "momentum": _momentum(self.rule),
        }


class Adagrad(TorchUpdater):
    rule: ops.Adagrad
    kind = torch.optim.Adagrad
    slots = {"accumulator": "sum"}
    has_fused = has_sparse = True

    def arguments(self) -> dict[str, Any]:
        start = self.rule.initial_accumulator
        return {"eps": _root_epsilon(self.rule), "initial_accumulator_value": start}


class Adadelta(TorchUpdater):
    rule: ops.Adadelta
    kind = torch.optim.Adadelta
    slots = {"v": "square_avg", "u": "acc_delta"}

    def arguments(self) -> dict[str, Any]:
        return {"rho": self.rule.rho, "eps": self.rule.epsilon}
