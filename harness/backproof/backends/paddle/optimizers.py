"""Which of Paddle's optimizers an update rule is, and where that keeps its state."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import paddle

from backproof.model.spec import Optimizer
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, Tensors

Options: TypeAlias = Mapping[str, Any]


class Recipe(NamedTuple):
    kind: Any
    arguments: dict[str, Any]
    slots: Mapping[str, str] = {}
    """Paddle's accumulator for each slot."""
    powers: Mapping[str, float] = {}
    """Paddle has no step counter: these accumulators stand for it, here at `initial_step`."""

    @property
    def takes_sparse(self) -> bool:
        optimizer = paddle.optimizer
        dense_only = (optimizer.Adamax, optimizer.AdamW, optimizer.NAdam, optimizer.Adadelta)
        return not (self.kind in dense_only or self.arguments.get("use_multi_tensor"))

    def build(self, parameters: Sequence[Any], learning_rate: Any) -> Any:
        return self.kind(learning_rate=learning_rate, parameters=parameters, **self.arguments)

    def accumulators(self, built: Any, parameter: Any) -> dict[str, Any]:
        return {slot: built._get_accumulator(name, parameter) for slot, name in self.slots.items()}

    def checkpoint(self, built: Any, parameter: Any, given: Tensors) -> Iterator[tuple[Any, Array]]:
        """The accumulators that do not start as Paddle makes them, each with its value."""
        for slot, accumulator in self.accumulators(built, parameter).items():
            if slot in given:
                yield accumulator, given[slot]
        for name, power in self.powers.items():
            accumulator = built._get_accumulator(name, parameter)
            yield accumulator, np.full(accumulator.shape, power, given["weight"].dtype)


def recipe_for(optimizer: Optimizer, dtype: str) -> Recipe:
    if optimizer.kind not in RULES:
        raise Unsupported(f"Paddle has no {optimizer.kind} optimizer")
    options = optimizer.options
    recipe = RULES[optimizer.kind](options)
    if options["weight_decay"] and recipe.kind is not paddle.optimizer.AdamW:
        raise Unsupported("Paddle has decoupled weight decay only in AdamW")
    if options["rescale"] != 1:
        if recipe.kind is not paddle.optimizer.Momentum:
            raise Unsupported("Paddle has rescale_grad only in Momentum")
        if options["clip_value"] or options["clip_norm"]:
            raise Unsupported("Paddle clips before rescale_grad, not after")
    arguments = {**recipe.arguments, "grad_clip": _clip(options, dtype)}
    if options["l2"]:
        if recipe.kind in (paddle.optimizer.AdamW, paddle.optimizer.Lamb):
            raise Unsupported("Paddle's AdamW and Lamb take no L2 term")
        arguments["weight_decay"] = options["l2"]
    powers = recipe.powers if options["initial_step"] else {}
    return recipe._replace(arguments=arguments, powers=powers)


def _clip(options: Options, dtype: str) -> Any:
    """Guarded clipping is not an argument of the optimizer, but a function called before it."""
    if options["clip_value"]:
        return paddle.nn.ClipGradByValue(options["clip_value"])
    if not options["clip_norm"] or options["clip_guard"]:
        return None
    if options["clip_scope"] == "global":
        return paddle.nn.ClipGradByGlobalNorm(options["clip_norm"])
    if dtype != "float32":
        raise Unsupported("Paddle's clip_by_norm kernel has only float32")
    return paddle.nn.ClipGradByNorm(options["clip_norm"])


def _pick(options: Options, *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names}


def _next_powers(options: Options, *betas: str) -> dict[str, float]:
    return {f"{beta}_pow_acc": options[beta] ** (options["initial_step"] + 1) for beta in betas}


def _sgd(options: Options) -> Recipe:
    if not options["momentum"]:
        return Recipe(paddle.optimizer.SGD, {})
    if options["rate_placement"] != "outside":
        raise Unsupported("Paddle's Momentum keeps the learning rate outside the velocity")
    arguments = {
        "momentum": options["momentum"],
        "use_nesterov": options["nesterov"],
        "rescale_grad": options["rescale"],
    }
    return Recipe(paddle.optimizer.Momentum, arguments, {"velocity": "velocity"})


def _adam(options: Options) -> Recipe:
    if options["epsilon_placement"] != "corrected":
        raise Unsupported("Paddle's Adam adds epsilon to the corrected root")
    if options["amsgrad"] == "corrected":
        raise Unsupported("Paddle's AMSGrad keeps the maximum of the raw second moment")
    kind, arguments = paddle.optimizer.Adam, _pick(options, "beta1", "beta2", "epsilon")
    arguments["lazy_mode"] = options["lazy"]
    slots = {"m": "moment1", "v": "moment2"}
    if options["amsgrad"] == "raw":
        arguments["amsgrad"], slots["v_max"] = True, "moment2_max"
    if options["weight_decay"]:
        kind, arguments["weight_decay"] = paddle.optimizer.AdamW, options["weight_decay"]
    return Recipe(kind, arguments, slots, _next_powers(options, "beta1", "beta2"))


def _adamax(options: Options) -> Recipe:
    if options["epsilon_placement"] != "decayed":
        raise Unsupported("Paddle's Adamax adds epsilon to the decayed norm")
    return Recipe(
        paddle.optimizer.Adamax,
        _pick(options, "beta1", "beta2", "epsilon"),
        {"m": "moment", "u": "inf_norm"},
        _next_powers(options, "beta1"),
    )


def _nadam(options: Options) -> Recipe:
    decay, done = options["momentum_decay"], options["initial_step"]
    if not decay:
        raise Unsupported("Paddle's NAdam always has a momentum schedule")
    schedule = (options["beta1"] * (1 - 0.5 * 0.96 ** (decay * t)) for t in range(1, done + 1))
    return Recipe(
        paddle.optimizer.NAdam,
        _pick(options, "beta1", "beta2", "epsilon", "momentum_decay"),
        {"m": "moment1", "v": "moment2"},
        {
            "momentum_decay_pow": 0.96**done,
            "beta2_pow": options["beta2"] ** done,
            "mu_product": math.prod(schedule),
        },
    )


def _lamb(options: Options) -> Recipe:
    arguments = {"lamb_weight_decay": options["trust_decay"], "always_adapt": True}
    return Recipe(
        paddle.optimizer.Lamb,
        arguments | _pick(options, "beta1", "beta2", "epsilon"),
        {"m": "moment1", "v": "moment2"},
        _next_powers(options, "beta1", "beta2"),
    )


def _rmsprop(options: Options) -> Recipe:
    if options["epsilon_placement"] != "inside":
        raise Unsupported("Paddle's RMSProp adds epsilon inside the root")
    slots = {"v": "mean_square"}
    if options["centered"]:
        slots["mean"] = "mean_grad"
    if options["momentum"]:
        if options["rate_placement"] != "inside":
            raise Unsupported("Paddle's RMSProp keeps the learning rate inside the velocity")
        slots["velocity"] = "momentum"
    arguments = _pick(options, "rho", "epsilon", "momentum", "centered")
    return Recipe(paddle.optimizer.RMSProp, arguments, slots)


def _adagrad(options: Options) -> Recipe:
    if options["epsilon_placement"] != "outside":
        raise Unsupported("Paddle's Adagrad adds epsilon outside the root")
    arguments = {
        "epsilon": options["epsilon"],
        "initial_accumulator_value": options["initial_accumulator"],
    }
    return Recipe(paddle.optimizer.Adagrad, arguments, {"accumulator": "moment"})


def _adadelta(options: Options) -> Recipe:
    slots = {"v": "_avg_squared_grad", "u": "_avg_squared_update"}
    return Recipe(paddle.optimizer.Adadelta, _pick(options, "rho", "epsilon"), slots)


RULES: Mapping[str, Callable[[Options], Recipe]] = {
    "sgd": _sgd,
    "adam": _adam,
    "adamax": _adamax,
    "nadam": _nadam,
    "lamb": _lamb,
    "rmsprop": _rmsprop,
    "adagrad": _adagrad,
    "adadelta": _adadelta,
}
