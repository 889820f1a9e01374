"""The update rules. Where frameworks differ in the mathematics, an option names the side."""

from typing import Annotated, ClassVar, Literal, TypeAlias

from backproof.ops.declaration import Options, doc
from backproof.tensors.arrays import Shape

Decay: TypeAlias = Annotated[float, doc("Decay rate of a running average.", ge=0, lt=1)]
Epsilon: TypeAlias = Annotated[
    float, doc("Keeps the denominator from zero.", (1e-8, 1e-7, 1e-6, 1e-4, 1e-3, 0.01, 0.1), gt=0)
]
Momentum: TypeAlias = Annotated[float, doc("0 means no velocity.", ge=0, lt=1)]
RatePlacement: TypeAlias = Annotated[
    Literal["inside", "outside"],
    doc("Whether the learning rate is inside the velocity (Keras) or outside (PyTorch)."),
]
RootPlacement: TypeAlias = Annotated[
    Literal["inside", "outside"],
    doc("`root(v)` is `sqrt(v + epsilon)` (inside; Keras) or `sqrt(v) + epsilon` (PyTorch)."),
]
StepCount: TypeAlias = Annotated[
    Literal["optimizer", "weight"],
    doc("`t` counts all updates (Keras, optax), or those with a gradient for `w` (PyTorch)."),
]


class Rule(Options, frozen=True, kw_only=True):
    """Every optimizer prepares the gradient `g` and the weight `w` in this order.

        g = rescale * g
        g = g / scale                                      if loss_scale
        g = clip(g, -clip_value, clip_value)               if clip_value
        g = g * min(1, clip_norm / (norm + guard))         if clip_norm
        g = g + l2 * w
        w = w - lr * weight_decay * w

    Then its own rule follows. `lr` is the step's learning rate, and `t` counts the updates from
    `initial_step + 1`. A slot that the case does not give starts at zero, unless the rule says
    otherwise. Where a weight has a master copy, `w` is the master, the slots are float32, and
    the weight is the new master, rounded. A sparse gradient is summed into a dense one first; only
    Adam's `lazy` looks at which rows it lists.

    With `loss_scale`, the gradients are those of a loss times `scale`, which starts at that
    value. If any holds an infinity or a NaN, `scale` is halved and the step is skipped: no weight,
    slot or `t` changes. After `growth_interval` updates in a row at one scale, it is doubled.
    """

    rescale: Annotated[float, doc("Multiplies the gradient first.", gt=0)] = 1.0
    clip_value: Annotated[float, doc("Limit on each element; 0 is off.", ge=0)] = 0.0
    clip_norm: Annotated[float, doc("Limit on the gradient's 2-norm; 0 is off.", ge=0)] = 0.0
    clip_scope: Annotated[
        Literal["tensor", "global"], doc("Whether `norm` is each gradient's or that of all.")
    ] = "tensor"
    clip_guard: Annotated[bool, doc("Whether `guard` is 1e-6 (PyTorch) or 0 (Keras).")] = False
    l2: Annotated[float, doc("PyTorch's and Paddle's `weight_decay` in SGD and Adam.", ge=0)] = 0.0
    weight_decay: Annotated[float, doc("Decoupled decay, as in Keras and AdamW.", ge=0)] = 0.0
    initial_step: Annotated[int, doc("Updates made before the case starts.", ge=0, le=10**7)] = 0
    loss_scale: Annotated[
        float, doc("The first dynamic loss scale; 0 is off.", (2.0, 8.0, 128.0, 1024.0), ge=0)
    ] = 0.0
    growth_interval: Annotated[int, doc("Updates until the scale doubles.", ge=1, le=10**7)] = 2000

    family: ClassVar = "Every optimizer"

    def __post_init__(self) -> None:
        if self.clip_value and self.clip_norm:
            raise ValueError("clip by value or by norm, not both")
        if not self.clip_norm and (self.clip_guard or self.clip_scope != "tensor"):
            raise ValueError("clip_scope and clip_guard need clip_norm")
        if not self.loss_scale and self.growth_interval != 2000:
            raise ValueError("growth_interval needs loss_scale")

    @property
    def counts_by_weight(self) -> bool:
        return getattr(self, "step_count", None) == "weight"

    def slots(self) -> tuple[str, ...]:
        raise NotImplementedError

    def slot_shapes(self, weight: Shape) -> dict[str, Shape]:
        """The slots of a weight of this shape. Raises `ValueError` if the rule cannot update it."""
        return dict.fromkeys(self.slots(), weight)


class SGD(Rule, frozen=True, kw_only=True):
    """Gradient descent, with momentum or Nesterov momentum if asked for.

    no momentum:   w -= lr * g
    rate inside:   velocity = momentum * velocity - lr * g
                   w += momentum * velocity - lr * g  if nesterov, else  w += velocity
    rate outside:  velocity = momentum * velocity + g
                   w -= lr * (g + momentum * velocity)  if nesterov, else  w -= lr * velocity
    """

    momentum: Momentum = 0.0
    nesterov: Annotated[bool, doc("Look ahead along the velocity.")] = False
    rate_placement: RatePlacement = "inside"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs momentum")

    def slots(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()


class Moments(Rule, frozen=True, kw_only=True):
    beta1: Decay
    beta2: Decay
    epsilon: Epsilon
    step_count: StepCount = "optimizer"

    def slots(self) -> tuple[str, ...]:
        return ("m", "v")


class Adam(Moments, frozen=True, kw_only=True):
    """Adam (Kingma and Ba, 2015). With `weight_decay` it is AdamW.

    m = beta1 * m + (1 - beta1) * g          c1 = 1 - beta1^t
    v = beta2 * v + (1 - beta2) * g^2        c2 = 1 - beta2^t
    amsgrad off:        u = v / c2
    amsgrad raw:        v_max = max(v_max, v);       u = v_max / c2
    amsgrad corrected:  v_max = max(v_max, v / c2);  u = v_max
    epsilon corrected:    w -= lr * (m / c1) / (sqrt(u) + epsilon)
    epsilon uncorrected:  w -= lr * (m / c1) / (sqrt(u) + epsilon / sqrt(c2))
    """

    epsilon_placement: Annotated[
        Literal["uncorrected", "corrected"],
        doc("Added to the root before its bias correction (Keras) or after (PyTorch, optax)."),
    ] = "uncorrected"
    amsgrad: Annotated[
        Literal["off", "raw", "corrected"],
        doc("Keep the maximum of the raw `v` (Keras, PyTorch) or of the corrected one (optax)."),
    ] = "off"
    lazy: Annotated[
        bool,
        doc("Rows that a sparse gradient does not list keep their slots and do not move or decay."),
    ] = False

    def slots(self) -> tuple[str, ...]:
        return ("m", "v") if self.amsgrad == "off" else ("m", "v", "v_max")


class Adamax(Moments, frozen=True, kw_only=True):
    """Adam with the infinity norm.

    m = beta1 * m + (1 - beta1) * g
    epsilon in denominator:  u = max(beta2 * u, abs(g));            d = u + epsilon
    epsilon on gradient:     u = max(beta2 * u, abs(g) + epsilon);  d = u
    epsilon on decayed:      u = max(beta2 * u + epsilon, abs(g));  d = u
    w -= lr * m / ((1 - beta1^t) * d)
    """

    epsilon_placement: Annotated[
        Literal["denominator", "gradient", "decayed"], doc("Keras; PyTorch and optax; Paddle.")
    ] = "denominator"

    def slots(self) -> tuple[str, ...]:
        return ("m", "u")


class Nadam(Moments, frozen=True, kw_only=True):
    """Adam with Nesterov momentum (Dozat, 2016). `m` and `v` are Adam's.

    mu(t) = beta1 * (1 - 0.5 * 0.96^(momentum_decay * t)), or beta1 without a schedule
    P(t) = mu(1) * ... * mu(t)
    n = mu(t + 1) * m / (1 - P(t + 1)) + (1 - mu(t)) * g / (1 - P(t))
    w -= lr * n / (sqrt(v / (1 - beta2^t)) + epsilon)
    """

    momentum_decay: Annotated[
        float, doc("1 in Keras and 0.004 in PyTorch; 0 means no schedule, as in optax.", ge=0)
    ] = 1.0


class Lamb(Moments, frozen=True, kw_only=True):
    """Layer-wise adaptive moments (You et al., 2020). `m` and `v` are Adam's.

    u = (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + epsilon) + trust_decay * w
    w -= lr * u * norm(w) / norm(u), where the ratio is 1 if either norm is 0
    """

    trust_decay: Annotated[
        float, doc("The paper's, optax's and Paddle's decay. Keras's is `weight_decay`.", ge=0)
    ] = 0.0


class Lion(Rule, frozen=True, kw_only=True):
    """Evolved sign momentum (Chen et al., 2023).

    w -= lr * sign(beta1 * m + (1 - beta1) * g)
    m = beta2 * m + (1 - beta2) * g
    """

    beta1: Decay
    beta2: Decay

    def slots(self) -> tuple[str, ...]:
        return ("m",)


class RMSprop(Rule, frozen=True, kw_only=True):
    """Steps scaled by a running root mean square.

    v = rho * v + (1 - rho) * g^2
    centered:      mean = rho * mean + (1 - rho) * g;  u = g / root(v - mean^2)
    otherwise:     u = g / root(v)
    no momentum:   w -= lr * u
    rate inside:   velocity = momentum * velocity + lr * u;  w -= velocity
    rate outside:  velocity = momentum * velocity + u;       w -= lr * velocity
    """

    rho: Decay
    epsilon: Epsilon
    epsilon_placement: RootPlacement = "inside"
    centered: Annotated[bool, doc("Subtract the squared running mean.")] = False
    momentum: Momentum = 0.0
    rate_placement: RatePlacement = "inside"

    def slots(self) -> tuple[str, ...]:
        return ("v",) + ("mean",) * self.centered + ("velocity",) * bool(self.momentum)


class Adagrad(Rule, frozen=True, kw_only=True):
    """Steps scaled by the root of all squared gradients so far (Duchi et al., 2011).

    accumulator += g^2
    w -= lr * g / root(accumulator)
    """

    epsilon: Epsilon
    epsilon_placement: RootPlacement = "inside"
    initial_accumulator: Annotated[float, doc("Where `accumulator` starts.", ge=0)] = 0.0

    def slots(self) -> tuple[str, ...]:
        return ("accumulator",)


class Adadelta(Rule, frozen=True, kw_only=True):
    """Steps scaled by the ratio of past steps to past gradients (Zeiler, 2012).

    v = rho * v + (1 - rho) * g^2
    d = g * sqrt(u + epsilon) / sqrt(v + epsilon)
    u = rho * u + (1 - rho) * d^2
    w -= lr * d
    """

    rho: Decay
    epsilon: Epsilon

    def slots(self) -> tuple[str, ...]:
        return ("v", "u")
