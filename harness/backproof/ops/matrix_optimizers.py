"""The update rules that look at a weight's rows and columns."""

from typing import Annotated, Literal

from backproof.ops.declaration import doc
from backproof.ops.optimizers import Decay, Epsilon, Rule, StepCount
from backproof.tensors.arrays import Shape


class Muon(Rule, frozen=True, kw_only=True):
    """Momentum, orthogonalised by Newton-Schulz steps (Jordan et al., 2024). Weights are matrices.

    sum:        m = mu * m + g;             u = mu * m + g
    average:    m = mu * m + (1 - mu) * g;  u = mu * m + (1 - mu) * g
    corrected:  as average, but  u = mu * m / (1 - mu^(t + 1)) + (1 - mu) * g / (1 - mu^t)
    without nesterov:  u = m, or m / (1 - mu^t) if corrected
    X = u / (norm(u) + epsilon), or u / max(norm(u), epsilon) with a floor
    ns_steps times:  A = X @ X.T;  X = ns_a * X + (ns_b * A + ns_c * A @ A) @ X
    w -= lr * scale * X

    `mu` is `momentum`. By `shape_scale`, `scale` is 0.2 * sqrt(max(rows, columns)) for `rms`,
    sqrt(max(1, rows / columns)) for `tall`, sqrt(max(1, columns / rows)) for `wide`, or 1.
    """

    momentum: Decay
    epsilon: Epsilon
    nesterov: Annotated[bool, doc("Look ahead along the momentum.")] = True
    momentum_form: Annotated[
        Literal["sum", "average", "corrected"], doc("Keras; PyTorch; optax.")
    ] = "sum"
    epsilon_placement: Annotated[
        Literal["added", "floor"], doc("Added to the norm (Keras, optax), or its floor (PyTorch).")
    ] = "added"
    shape_scale: Annotated[
        Literal["rms", "tall", "wide", "none"],
        doc("Keras's default; PyTorch's; optax's, whose matrices are PyTorch's transposed; none."),
    ] = "rms"
    ns_steps: Annotated[int, doc("Newton-Schulz steps.", ge=1, le=99)] = 5
    ns_a: Annotated[float, doc("The polynomial's coefficient of degree 1.", (3.25, 3.0))] = 3.4445
    ns_b: Annotated[float, doc("That of degree 3.", (-4.5, -4.25))] = -4.775
    ns_c: Annotated[float, doc("That of degree 5.", (2.0, 1.875))] = 2.0315

    def slots(self) -> tuple[str, ...]:
        return ("m",)

    def slot_shapes(self, weight: Shape) -> dict[str, Shape]:
        if len(weight) != 2:
            raise ValueError(f"muon updates only matrices, and this has shape {list(weight)}")
        return {"m": weight}


class Adafactor(Rule, frozen=True, kw_only=True):
    """Steps scaled by the mean squares of rows and of columns (Shazeer and Stern, 2018).

    beta = 1 - t^-decay_exponent
    s = g^2 + epsilon, or g^2 with a floor
    not factored:  v = beta * v + (1 - beta) * s
    factored:      row = beta * row + (1 - beta) * mean(s, axis j)
                   column = beta * column + (1 - beta) * mean(s, axis i)
                   v = row * column / mean(row, axis i)
    with a floor:  that mean is at least epsilon, and then v is read as at least epsilon^2
    u = g / sqrt(v)
    rate = min(lr, 1 / sqrt(t))  if relative_step, else  lr
    w -= rate * max(min_scale, rms(w)) * u / max(1, rms(u) / clip_threshold)

    `i < j` are the two factored axes. A weight has the slots `row` and `column`, or else `v`.
    """

    epsilon: Epsilon
    epsilon_placement: Annotated[
        Literal["added", "floor"], doc("Added to the squares (Keras, optax), or floors (PyTorch).")
    ] = "added"
    decay_exponent: Annotated[float, doc("How soon `beta` nears 1.", gt=0, le=1)] = 0.8
    clip_threshold: Annotated[float, doc("Limit on the root mean square of `u`.", gt=0)] = 1.0
    relative_step: Annotated[bool, doc("Limit the rate, as Keras and PyTorch do.")] = True
    weight_scale: Annotated[
        Literal["decayed", "undecayed", "off"],
        doc(
            "Whether `rms(w)` is taken after `weight_decay` (Keras) or before (PyTorch, optax), "
            "or the maximum is replaced by 1."
        ),
    ] = "decayed"
    min_scale: Annotated[float, doc("Lets a weight of zeros move.", gt=0)] = 1e-3
    factored_axes: Annotated[
        Literal["last", "largest"],
        doc("The last two (Keras, PyTorch), or the two largest (optax), the later of equal ones."),
    ] = "last"
    min_factored_size: Annotated[
        int, doc("A weight is factored if both axes have this size. optax's is 128.", ge=1)
    ] = 1
    step_count: StepCount = "optimizer"

    def factored(self, weight: Shape) -> tuple[int, int] | None:
        """The axes `i` and `j`, if a weight of this shape is factored."""
        axes = list(range(len(weight)))
        if self.factored_axes == "largest":
            axes.sort(key=weight.__getitem__)
        if len(axes) < 2 or min(weight[axis] for axis in axes[-2:]) < self.min_factored_size:
            return None
        return min(axes[-2:]), max(axes[-2:])

    def slots(self) -> tuple[str, ...]:
        return ("row", "column", "v")

    def slot_shapes(self, weight: Shape) -> dict[str, Shape]:
        if not (axes := self.factored(weight)):
            return {"v": weight}
        column, row = (weight[:axis] + weight[axis + 1 :] for axis in axes)
        return {"row": row, "column": column}
