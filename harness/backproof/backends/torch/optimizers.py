"""Each update rule's arguments and slots in `torch.optim`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from backproof.backends.torch.updater import TorchUpdater
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Gradient, SparseRows


def _momentum(options: Mapping[str, Any]) -> Any:
    if options["momentum"] and options["rate_placement"] != "outside":
        raise Unsupported("PyTorch keeps the learning rate outside the velocity")
    return options["momentum"]


def _root_epsilon(options: Mapping[str, Any]) -> Any:
    if options["epsilon_placement"] != "outside":
        raise Unsupported("PyTorch's RMSprop and Adagrad add epsilon outside the root")
    return options["epsilon"]


def _moments(options: Mapping[str, Any]) -> dict[str, Any]:
    return {"betas": (options["beta1"], options["beta2"]), "eps": options["epsilon"]}


class SGD(TorchUpdater):
    kind = torch.optim.SGD
    slots = {"velocity": "momentum_buffer"}
    has_fused = has_sparse = True

    def arguments(self) -> dict[str, Any]:
        return {"momentum": _momentum(self.options), "nesterov": self.options["nesterov"]}

    def decay_arguments(self) -> dict[str, Any]:
        if self.options["momentum"]:
            return super().decay_arguments()
        # Without a velocity the two kinds of decay are the same thing.
        return {"weight_decay": self.options["l2"] + self.options["weight_decay"]}

    def counters(self) -> dict[str, torch.Tensor]:
        return {}

    def gradient(self, name: str, given: Gradient) -> torch.Tensor:
        tensor = super().gradient(name, given)
        half_on_cpu = tensor.dtype == torch.float16 and tensor.is_cpu
        if tensor.is_sparse and half_on_cpu and self.options["momentum"]:
            raise Unsupported("PyTorch has no CPU kernel to add to a sparse float16 velocity")
        return tensor


class Decoupling(TorchUpdater):
    def decay_arguments(self) -> dict[str, Any]:
        l2, decay = self.options["l2"], self.options["weight_decay"]
        if l2 and decay:
            raise Unsupported("PyTorch's weight decay is an L2 term or decoupled, not both")
        return {"weight_decay": l2 or decay, "decoupled_weight_decay": bool(decay)}


class Adam(Decoupling):
    kind = torch.optim.Adam
    slots = {"m": "exp_avg", "v": "exp_avg_sq", "v_max": "max_exp_avg_sq"}
    has_fused = True

    def arguments(self) -> dict[str, Any]:
        if self.options["epsilon_placement"] != "corrected":
            raise Unsupported("PyTorch's Adam adds epsilon to the corrected root")
        if self.options["amsgrad"] == "corrected":
            raise Unsupported("PyTorch's AMSGrad keeps the maximum of the raw v")
        return _moments(self.options) | {"amsgrad": self.options["amsgrad"] == "raw"}


class SparseAdam(TorchUpdater):
    """Adam with `lazy`."""

    kind = torch.optim.SparseAdam
    slots = {"m": "exp_avg", "v": "exp_avg_sq"}
    has_sparse = True

    def switch(self) -> dict[str, bool]:
        if self.implementation != "single":
            raise Unsupported("PyTorch's SparseAdam is neither foreach nor fused")
        return {}

    def arguments(self) -> dict[str, Any]:
        if self.options["epsilon_placement"] != "uncorrected":
            raise Unsupported("PyTorch's SparseAdam adds epsilon to the uncorrected root")
        if self.options["amsgrad"] != "off" or not self.takes_sparse:
            raise Unsupported("PyTorch's SparseAdam has no AMSGrad, weight decay or clipping")
        return _moments(self.options)

    def decay_arguments(self) -> dict[str, Any]:
        return {}

    def counters(self) -> dict[str, torch.Tensor]:
        return {"step": self.options["initial_step"]}

    def gradient(self, name: str, given: Gradient) -> torch.Tensor:
        if not isinstance(given, SparseRows):  # It is refused unless it comes as a list of rows.
            given = SparseRows(np.arange(len(given)), given, given.shape)
        return super().gradient(name, given)


class Adamax(TorchUpdater):
    kind = torch.optim.Adamax
    slots = {"m": "exp_avg", "u": "exp_inf"}

    def arguments(self) -> dict[str, Any]:
        if self.options["epsilon_placement"] != "gradient":
            raise Unsupported("PyTorch's Adamax adds epsilon to the gradient's size")
        return _moments(self.options)


class Nadam(Decoupling):
    kind = torch.optim.NAdam
    slots = {"m": "exp_avg", "v": "exp_avg_sq"}

    def arguments(self) -> dict[str, Any]:
        if not self.options["momentum_decay"]:
            raise Unsupported("PyTorch's NAdam always has a momentum schedule")
        return _moments(self.options) | {"momentum_decay": self.options["momentum_decay"]}

    def counters(self) -> dict[str, torch.Tensor]:
        """A case does not give the product of past momenta, so PyTorch takes those steps."""
        scratch = torch.zeros(1)
        scratch.grad = torch.zeros(1)
        engine = self.kind([scratch], **self.arguments())
        for _ in range(self.options["initial_step"]):
            engine.step()
        product = engine.state[scratch].get("mu_product", torch.tensor(1.0))
        return super().counters() | {"mu_product": product}


class RMSprop(TorchUpdater):
    kind = torch.optim.RMSprop
    slots = {"v": "square_avg", "mean": "grad_avg", "velocity": "momentum_buffer"}

    def arguments(self) -> dict[str, Any]:
        return {
            "alpha": self.options["rho"],
            "eps": _root_epsilon(self.options),
            "centered": self.options["centered"],
            "momentum": _momentum(self.options),
        }


class Adagrad(TorchUpdater):
    kind = torch.optim.Adagrad
    slots = {"accumulator": "sum"}
    has_fused = has_sparse = True

    def arguments(self) -> dict[str, Any]:
        start = self.options["initial_accumulator"]
        return {"eps": _root_epsilon(self.options), "initial_accumulator_value": start}


class Adadelta(TorchUpdater):
    kind = torch.optim.Adadelta
    slots = {"v": "square_avg", "u": "acc_delta"}

    def arguments(self) -> dict[str, Any]:
        return {"rho": self.options["rho"], "eps": self.options["epsilon"]}
