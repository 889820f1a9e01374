"""Optimizers that follow one framework's convention where the case asks for another's."""

import numpy as np

from backproof.faults.conditions import Kinds
from backproof.faults.fault import Fault
from backproof.faults.injection import fixing, misreading
from backproof.ops import optimizers

WITH_MOMENTUM: Kinds[optimizers.SGD | optimizers.RMSprop] = (optimizers.SGD, optimizers.RMSprop)

FAULTS = (
    Fault(
        id="adamw-decay-coupled-into-gradient",
        explanation="Decoupled weight decay is applied as an L2 term, so it passes through the "
        "optimizer's slots.",
        hint="Shrink the weight by lr * weight_decay, and leave the gradient as it is.",
        source="nnstreamer/nntrainer@719f0cd433846d05a90610b8dbc6a86808d871a9",
        **misreading(
            optimizers.Rule,
            lambda rule: rule.weight_decay,
            lambda rule: {"l2": rule.l2 + rule.weight_decay, "weight_decay": 0.0},
        ),
    ),
    Fault(
        id="l2-applied-as-decoupled-decay",
        explanation="The L2 term shrinks the weight directly, and never enters the slots.",
        hint="Add l2 * w to the gradient, after clipping and before the rule.",
        source="The meaning of weight_decay in Keras",
        **misreading(
            optimizers.Rule,
            lambda rule: rule.l2,
            lambda rule: {"weight_decay": rule.l2 + rule.weight_decay, "l2": 0.0},
        ),
    ),
    Fault(
        id="adam-epsilon-on-corrected-root",
        explanation="Adam adds epsilon after the root's bias correction, where the case asks for "
        "it before.",
        hint="Divide epsilon by sqrt(1 - beta2^t), or declare this placement unsupported.",
        source="The convention of PyTorch, optax and Paddle",
        **fixing(optimizers.Adam, "epsilon_placement", "corrected"),
    ),
    Fault(
        id="adam-epsilon-on-uncorrected-root",
        explanation="Adam adds epsilon before the root's bias correction, where the case asks for "
        "it after.",
        hint="Divide by sqrt(v / (1 - beta2^t)) + epsilon, or declare this placement unsupported.",
        source="The convention of Keras",
        **fixing(optimizers.Adam, "epsilon_placement", "uncorrected"),
    ),
    Fault(
        id="adamax-epsilon-in-denominator",
        explanation="Adamax adds epsilon after the maximum, where the case asks for it inside.",
        hint="Follow epsilon_placement, or declare all but 'denominator' unsupported.",
        source="The convention of Keras",
        **fixing(optimizers.Adamax, "epsilon_placement", "denominator"),
    ),
    Fault(
        id="adamax-epsilon-on-gradient",
        explanation="Adamax adds epsilon to the gradient's size, where the case puts it elsewhere.",
        hint="Follow epsilon_placement, or declare all but 'gradient' unsupported.",
        source="The convention of PyTorch and optax",
        **fixing(optimizers.Adamax, "epsilon_placement", "gradient"),
    ),
    Fault(
        id="adamax-epsilon-on-decayed-norm",
        explanation="Adamax adds epsilon to the decayed norm, where the case puts it elsewhere.",
        hint="Follow epsilon_placement, or declare all but 'decayed' unsupported.",
        source="The convention of Paddle",
        **fixing(optimizers.Adamax, "epsilon_placement", "decayed"),
    ),
    Fault(
        id="epsilon-outside-root",
        explanation="RMSprop or Adagrad adds epsilon after the square root, where the case asks "
        "for it under the root.",
        hint="Divide by sqrt(v + epsilon), or declare this placement unsupported.",
        source="The convention of PyTorch",
        **fixing((optimizers.RMSprop, optimizers.Adagrad), "epsilon_placement", "outside"),
    ),
    Fault(
        id="epsilon-inside-root",
        explanation="RMSprop or Adagrad adds epsilon under the square root, where the case asks "
        "for it after the root.",
        hint="Divide by sqrt(v) + epsilon, or declare this placement unsupported.",
        source="The convention of Keras",
        **fixing((optimizers.RMSprop, optimizers.Adagrad), "epsilon_placement", "inside"),
    ),
    Fault(
        id="momentum-rate-outside-velocity",
        explanation="The learning rate scales the whole velocity, where the case asks for it to "
        "scale each new term. The weights differ once the rate changes.",
        hint="Multiply by lr before adding to the velocity, or declare this placement unsupported.",
        source="The convention of PyTorch, and of Paddle's Momentum",
        **fixing(WITH_MOMENTUM, "rate_placement", "outside", lambda rule: rule.momentum),
    ),
    Fault(
        id="momentum-rate-inside-velocity",
        explanation="The learning rate scales each new term of the velocity, where the case asks "
        "for it to scale the whole. The weights differ once the rate changes.",
        hint="Keep lr out of the velocity and step by lr * velocity, or declare this placement "
        "unsupported.",
        source="The convention of Keras",
        **fixing(WITH_MOMENTUM, "rate_placement", "inside", lambda rule: rule.momentum),
    ),
    Fault(
        id="amsgrad-maximum-of-corrected",
        explanation="AMSGrad keeps the maximum of the bias-corrected v, where the case asks for "
        "that of the raw v.",
        hint="Take the maximum first, then divide by 1 - beta2^t.",
        source="The convention of optax",
        **misreading(optimizers.Adam, lambda rule: rule.amsgrad == "raw", {"amsgrad": "corrected"}),
    ),
    Fault(
        id="amsgrad-maximum-of-raw",
        explanation="AMSGrad keeps the maximum of the raw v, where the case asks for that of the "
        "bias-corrected v.",
        hint="Divide by 1 - beta2^t first, then take the maximum.",
        source="The convention of Keras and PyTorch",
        **misreading(optimizers.Adam, lambda rule: rule.amsgrad == "corrected", {"amsgrad": "raw"}),
    ),
    Fault(
        id="nadam-schedule-always-fast",
        explanation="Nadam's momentum follows 0.96^t, whatever momentum_decay is.",
        hint="Use 0.96^(momentum_decay * t), or declare other values than 1 unsupported.",
        source="The convention of Keras",
        **fixing(optimizers.Nadam, "momentum_decay", 1.0),
    ),
    Fault(
        id="nadam-schedule-always-slow",
        explanation="Nadam's momentum follows 0.96^(0.004 t), whatever momentum_decay is.",
        hint="Pass momentum_decay on. A value of 0 means a constant beta1.",
        source="The default of PyTorch",
        **fixing(optimizers.Nadam, "momentum_decay", float(np.float32(0.004))),
    ),
    Fault(
        id="nadam-schedule-missing",
        explanation="Nadam's momentum is a constant beta1, where the case asks for a schedule.",
        hint="Use beta1 * (1 - 0.5 * 0.96^(momentum_decay * t)), or declare schedules unsupported.",
        source="The convention of optax",
        **fixing(optimizers.Nadam, "momentum_decay", 0.0),
    ),
    Fault(
        id="clip-norm-guard-added",
        explanation="Clipping adds 1e-6 to the gradient's norm, where the case asks for the bare "
        "norm.",
        hint="Scale by clip_norm / max(norm, clip_norm), which needs no guard.",
        source="The convention of PyTorch's clip_grad_norm_",
        **fixing(optimizers.Rule, "clip_guard", True, lambda rule: rule.clip_norm),
    ),
    Fault(
        id="clip-norm-guard-missing",
        explanation="Clipping divides by the bare norm, where the case asks for 1e-6 to be added.",
        hint="With clip_guard, scale by min(1, clip_norm / (norm + 1e-6)).",
        source="The convention of Keras",
        **fixing(optimizers.Rule, "clip_guard", False),
    ),
)
