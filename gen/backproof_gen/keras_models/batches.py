"""Each step's inputs and labels: the user's own, checked against the model, or drawn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backproof.generate.drawing import Draw, draw, seed_of
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Array, Shape, Tensors
from backproof_gen.keras_models.loss import Loss
from backproof_gen.keras_models.request import Request

BATCH = 8
TIME = 16


class Input(NamedTuple):
    name: str
    shape: tuple[int | None, ...]
    rows: int | None
    """The size of the vocabulary, if it holds indices."""
    padded: bool
    """Whether a recurrent layer takes its zeros for padding."""
    integer: bool


class Batch(NamedTuple):
    inputs: Tensors
    labels: Array | None = None
    """As the user gave them."""


def batches(inputs: Sequence[Input], request: Request) -> list[Batch]:
    if request.data is not None:
        return _given(inputs, request.data, request)
    fits = (None in one.shape[1:] or one.shape[1:2] == (request.time,) for one in inputs)
    if request.time and not any(fits):
        shapes = ", ".join(_written(one.shape) for one in inputs)
        raise BackproofError(f"{request.origin} takes {shapes}, so time cannot be chosen")
    return [
        Batch({one.name: _drawn(one, request, step) for one in inputs})
        for step in range(request.steps)
    ]


def _drawn(one: Input, request: Request, step: int) -> Array:
    size = request.batch or one.shape[0] or BATCH
    shape = (size, *(n or request.time or TIME for n in one.shape[1:]))
    seed = seed_of(request.id, step, one.name)
    if one.rows is None:
        whole = Draw(kind="integer", high=4)
        return draw(whole if one.integer else Draw(), shape, seed).astype(np.float32)
    indices = draw(Draw(kind="integer", low=int(one.padded), high=one.rows), shape, seed)
    if one.padded:
        lengths = draw(Draw(kind="integer", low=1, high=shape[1] + 1), (size, 1), seed + 1)
        indices *= np.arange(shape[1]) < lengths
    return indices


def _given(inputs: Sequence[Input], data: Tensors, request: Request) -> list[Batch]:
    origin = request.data_origin
    keys = [one.name for one in inputs]
    if len(keys) == 1 and (keys[0] not in data or keys[0] == "y"):
        keys = ["x"]
    label = "label" if "y" in keys else "y"
    if set(data) != {*keys, label}:
        raise BackproofError(
            f"{origin} holds {', '.join(map(str, data)) or 'nothing'}, but the model needs "
            f"{', '.join(keys)} and the labels as {label}. Name the arrays so."
        )
    real = {key: _real(f"{origin}: {key}", value) for key, value in data.items()}
    if len({len(value) for value in real.values()}) > 1:
        counts = ", ".join(f"{key} has {len(value)}" for key, value in real.items())
        raise BackproofError(f"{origin}: the numbers of samples differ: {counts}")
    arrays = {
        one.name: _fitted(f"{origin}: {key}", real[key], one)
        for key, one in zip(keys, inputs, strict=True)
    }
    samples = len(real[label])
    size = request.batch or samples
    if size > samples:
        raise BackproofError(f"{origin} has {samples} samples, fewer than a batch of {size}")
    starts = (step % (samples // size) * size for step in range(request.steps))
    return [
        Batch({k: v[n : n + size] for k, v in arrays.items()}, real[label][n : n + size])
        for n in starts
    ]


def _real(title: str, value: Array) -> Array:
    if value.dtype.kind not in "biuf" or not value.ndim or not value.size:
        raise BackproofError(
            f"{title} is {value.dtype} of shape {list(value.shape)}; it must hold real numbers "
            "for one or more samples"
        )
    with np.errstate(over="ignore"):
        _require(title, value, np.isfinite(value.astype(np.float32)), "finite in float32")
    return value


def _require(title: str, value: Array, good: Array, what: str) -> None:
    if not good.all():
        index = [int(n) for n in np.unravel_index(good.argmin(), good.shape)]
        raise BackproofError(f"{title}{index} is {value[tuple(index)]:g}, but must be {what}")


def _whole(title: str, value: Array, limit: int) -> Array:
    good = (value >= 0) & (value < limit) & (value == np.floor(value.astype(np.float64)))
    _require(title, value, good, f"a whole number from 0 to {limit - 1}")
    return value.astype(np.int64)


def _fitted(title: str, value: Array, one: Input) -> Array:
    if value.ndim == len(one.shape) - 1 and one.shape[-1] == 1:  # Keras adds this axis too.
        value = value[..., None]
    sizes = zip(one.shape[1:], value.shape[1:], strict=False)
    if value.ndim != len(one.shape) or any(wanted not in (None, n) for wanted, n in sizes):
        raise BackproofError(
            f"{title} has shape {list(value.shape)}, but the model takes {_written(one.shape)}"
        )
    if one.rows is None:
        return value.astype(np.float32)
    indices = _whole(title, value, one.rows)
    if one.padded:
        prefix = np.arange(indices.shape[1]) < np.maximum((indices != 0).sum(1, keepdims=True), 1)
        if (wrong := ((indices != 0) != prefix).any(1)).any():
            raise BackproofError(
                f"{title}[{wrong.argmax()}] is empty or has a 0 before its end, but with "
                "mask_zero only padding at the end can be recorded. Pad with padding='post'."
            )
    return indices


def _written(shape: Sequence[int | None]) -> str:
    return f"[{', '.join(['batch', *(str(size or 'any') for size in shape[1:])])}]"


def label_of(given: Array | None, loss: Loss, shape: Shape, origin: str, seed: int) -> Array:
    """The label in the shape of the output."""
    if given is None:
        if loss.name == "sigmoid_cross_entropy":
            return draw(Draw(kind="integer", high=2), shape, seed).astype(np.float32)
        classes = loss.name in ("softmax_cross_entropy", "kl_divergence")
        return draw(Draw(kind="one_hot" if classes else "signed"), shape, seed)
    title = f"{origin}: y"
    wanted = shape[:-1] if loss.sparse else shape
    if given.shape not in (wanted, (*wanted, 1)) and (*given.shape, 1) != wanted:
        kind = "class numbers" if loss.sparse else "labels"
        raise BackproofError(
            f"{title} has shape {list(given.shape)} in a batch, but the model's loss takes "
            f"{kind} of shape {list(wanted)}"
        )
    if loss.sparse:
        kept = given.reshape(wanted) != loss.options.get("ignore_index")
        numbers = _whole(title, given.reshape(wanted) * kept, shape[-1])
        one_hot = numbers[..., None] == np.arange(shape[-1])
        return np.asarray(one_hot & kept[..., None], np.float32)
    label = given.reshape(wanted).astype(np.float32)
    if loss.name == "sigmoid_cross_entropy":
        _require(title, label, (label >= 0) & (label <= 1), "from 0 to 1")
    if loss.name == "softmax_cross_entropy":
        sums = label.sum(-1, np.float64)
        _require(f"{origin}: the sum of y", sums, abs(sums - 1) < 1e-5, "1")
    return label
