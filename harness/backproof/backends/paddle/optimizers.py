"""Which of Paddle's optimizers an update rule is, and where that keeps its state."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle

from backproof.interface.updater import Updater
from backproof.model.options import rule_of
from backproof.model.spec import Optimizer
from backproof.ops import optimizers
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Array, SparseRows, Tensors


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


class PaddleUpdater(Updater):
    def __init__(self, optimizer: Optimizer, state: dict[str, Tensors]) -> None:
        super().__init__(optimizer, state)
        self.dtype = next(iter(state.values()))["weight"].dtype.name
        self.rule: optimizers.Rule = rule_of(optimizer)
        self.recipe = _recipe(optimizer.kind, self.rule, self.dtype)


def require_table(gradient: SparseRows) -> None:
    """Only the backward pass of a look-up makes a sparse gradient."""
    if len(gradient.shape) != 2:
        raise Unsupported("Paddle has sparse gradients only for an embedding's table, a matrix")


def _recipe(kind: str, rule: optimizers.Rule, dtype: str) -> Recipe:
    if kind not in RULES:
        raise Unsupported(f"Paddle has no {kind} optimizer")
    recipe = RULES[kind](rule)
    if rule.weight_decay and recipe.kind is not paddle.optimizer.AdamW:
        raise Unsupported("Paddle has decoupled weight decay only in AdamW")
    if rule.rescale != 1:
        if recipe.kind is not paddle.optimizer.Momentum:
            raise Unsupported("Paddle has rescale_grad only in Momentum")
        if rule.clip_value or rule.clip_norm:
            raise Unsupported("Paddle clips before rescale_grad, not after")
    arguments = {**recipe.arguments, "grad_clip": _clip(rule, dtype)}
    if rule.l2:
        if recipe.kind in (paddle.optimizer.AdamW, paddle.optimizer.Lamb):
            raise Unsupported("Paddle's AdamW and Lamb take no L2 term")
        arguments["weight_decay"] = rule.l2
    powers = recipe.powers if rule.initial_step else {}
    return recipe._replace(arguments=arguments, powers=powers)


def _clip(rule: optimizers.Rule, dtype: str) -> Any:
    """Guarded clipping is not an argument of the optimizer, but a function called before it."""
    if rule.clip_value:
        return paddle.nn.ClipGradByValue(rule.clip_value)
    if not rule.clip_norm or rule.clip_guard:
        return None
    if rule.clip_scope == "global":
        return paddle.nn.ClipGradByGlobalNorm(rule.clip_norm)
    if dtype != "float32":
        raise Unsupported("Paddle's clip_by_norm kernel has only float32")
    return paddle.nn.ClipGradByNorm(rule.clip_norm)


def _moments(rule: optimizers.Moments) -> dict[str, Any]:
    return {"beta1": rule.beta1, "beta2": rule.beta2, "epsilon": rule.epsilon}


def _next_powers(rule: optimizers.Rule, **betas: float) -> dict[str, float]:
    return {f"{name}_pow_acc": beta ** (rule.initial_step + 1) for name, beta in betas.items()}


def _sgd(rule: optimizers.SGD) -> Recipe:
    if not rule.momentum:
        return Recipe(paddle.optimizer.SGD, {})
    if rule.rate_placement != "outside":
        raise Unsupported("Paddle's Momentum keeps the learning rate outside the velocity")
    arguments = {
        "momentum": rule.momentum,
        "use_nesterov": rule.nesterov,
        "rescale_grad": rule.rescale,
    }
    return Recipe(paddle.optimizer.Momentum, arguments, {"velocity": "velocity"})


def _adam(rule: optimizers.Adam) -> Recipe:
    if rule.epsilon_placement != "corrected":
        raise Unsupported("Paddle's Adam adds epsilon to the corrected root")
    if rule.amsgrad == "corrected":
        raise Unsupported("Paddle's AMSGrad keeps the maximum of the raw second moment")
    kind, arguments = paddle.optimizer.Adam, _moments(rule)
    arguments["lazy_mode"] = rule.lazy
    slots = {"m": "moment1", "v": "moment2"}
    if rule.amsgrad == "raw":
        arguments["amsgrad"], slots["v_max"] = True, "moment2_max"
    if rule.weight_decay:
        kind, arguments["weight_decay"] = paddle.optimizer.AdamW, rule.weight_decay
    return Recipe(kind, arguments, slots, _next_powers(rule, beta1=rule.beta1, beta2=rule.beta2))


def _adamax(rule: optimizers.Adamax) -> Recipe:
    if rule.epsilon_placement != "decayed":
        raise Unsupported("Paddle's Adamax adds epsilon to the decayed norm")
    slots, powers = {"m": "moment", "u": "inf_norm"}, _next_powers(rule, beta1=rule.beta1)
    return Recipe(paddle.optimizer.Adamax, _moments(rule), slots, powers)


def _nadam(rule: optimizers.Nadam) -> Recipe:
    decay, done = rule.momentum_decay, rule.initial_step
    if not decay:
        raise Unsupported("Paddle's NAdam always has a momentum schedule")
    schedule = (rule.beta1 * (1 - 0.5 * 0.96 ** (decay * t)) for t in range(1, done + 1))
    return Recipe(
        paddle.optimizer.NAdam,
        _moments(rule) | {"momentum_decay": decay},
        {"m": "moment1", "v": "moment2"},
        {
            "momentum_decay_pow": 0.96**done,
            "beta2_pow": rule.beta2**done,
            "mu_product": math.prod(schedule),
        },
    )


def _lamb(rule: optimizers.Lamb) -> Recipe:
    arguments = {"lamb_weight_decay": rule.trust_decay, "always_adapt": True}
    return Recipe(
        paddle.optimizer.Lamb,
        arguments | _moments(rule),
        {"m": "moment1", "v": "moment2"},
        _next_powers(rule, beta1=rule.beta1, beta2=rule.beta2),
    )


def _rmsprop(rule: optimizers.RMSprop) -> Recipe:
    if rule.epsilon_placement != "inside":
        raise Unsupported("Paddle's RMSProp adds epsilon inside the root")
    slots = {"v": "mean_square"}
    if rule.centered:
        slots["mean"] = "mean_grad"
    if rule.momentum:
        if rule.rate_placement != "inside":
            raise Unsupported("Paddle's RMSProp keeps the learning rate inside the velocity")
        slots["velocity"] = "momentum"
    arguments = {"rho": rule.rho, "epsilon": rule.epsilon, "momentum": rule.momentum}
    return Recipe(paddle.optimizer.RMSProp, arguments | {"centered": rule.centered}, slots)


def _adagrad(rule: optimizers.Adagrad) -> Recipe:
    if rule.epsilon_placement != "outside":
        raise Unsupported("Paddle's Adagrad adds epsilon outside the root")
    arguments = {"epsilon": rule.epsilon, "initial_accumulator_value": rule.initial_accumulator}
    return Recipe(paddle.optimizer.Adagrad, arguments, {"accumulator": "moment"})


def _adadelta(rule: optimizers.Adadelta) -> Recipe:
    slots = {"v": "_avg_squared_grad", "u": "_avg_squared_update"}
    return Recipe(paddle.optimizer.Adadelta, {"rho": rule.rho, "epsilon": rule.epsilon}, slots)


RULES: Mapping[str, Callable[[Any], Recipe]] = {
    "sgd": _sgd,
    "adam": _adam,
    "adamax": _adamax,
    "nadam": _nadam,
    "lamb": _lamb,
    "rmsprop": _rmsprop,
    "adagrad": _adagrad,
    "adadelta": _adadelta,
}
