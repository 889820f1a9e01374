"""An `.info`: little-endian float32 without a header, in the order of its model's layout."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from backproof.model.case import Case, assemble
from backproof.model.golden import Golden
from backproof.model.limits import MAX_PARTS, MAX_STEPS
from backproof.model.options import with_defaults
from backproof.model.spec import Spec, StepSpec
from backproof.nntrainer.network import Layout, Network, file_axes
from backproof.system.errors import BackproofError, Unsupported
from backproof.system.files import read_bytes
from backproof.tensors.arrays import Array, Shape, Tensors
from backproof.tensors.names import role_of

MAX_FILE = 2 << 30
FLOAT = np.dtype("<f4")


def read_info(
    path: Path, network: Network, id: str, steps: int | None = None
) -> tuple[Case, dict[int, Tensors]]:
    """Return the case, and the recorded tensors of all its steps or of the first `steps`."""
    data = read_bytes(path, MAX_FILE)
    if network.old_nodes:
        network = _choose_biases(path, data, network)
    layout = network.layout()
    count = _count_steps(path, len(data), layout, steps)
    if count > (limit := min(MAX_STEPS, MAX_PARTS // (len(network.nodes) + len(layout.head)))):
        raise BackproofError(
            f"{path} has {count:,} steps, and for its model the limit is {limit:,}. "
            "Read only the first N with --steps N."
        )
    arrays = _arrays(data, layout.head + layout.step * count)

    def take(names: list[tuple[str, Shape]], where: str, known: Tensors) -> Tensors:
        tensors = dict(known)
        for (name, _), value in zip(names, arrays, strict=False):
            if not np.isfinite(value).all():
                problem = "holds a value that is not finite"
            elif tensors.setdefault(name, value).tobytes() != value.tobytes():
                problem = "differs from the input layer's copy"
            else:
                continue
            raise BackproofError(
                f"{path}: {where}{name} {problem}. The file is damaged, or is another model's."
            )
        return {name: value for name, value in tensors.items() if name not in known}

    initial = take(layout.head, "", {})
    given = {name: initial.pop(name) for name in (network.input_name, "label")}
    states = {name: initial.pop(name) for name in list(initial) if role_of(name) == "input"}
    recorded = {number: take(layout.step, f"step {number}: ", given) for number in range(count)}
    spec = Spec(
        id=id,
        about="Imported from nntrainer. Every step trains on the same batch.",
        nodes=network.nodes,
        loss=network.loss,
        optimizer=network.optimizer,
        steps=(StepSpec(learning_rate=network.learning_rate),) * count,
    )
    return assemble(
        with_defaults(spec), initial, [given | states, *[given] * (count - 1)]
    ), recorded


def _choose_biases(path: Path, data: bytes, network: Network) -> Network:
    """Without `integrate_bias`, a recurrent layer has two biases today, and once had one."""
    old = network._replace(nodes=network.old_nodes)
    as_new, as_old = _fit(data, network), _fit(data, old)
    if as_new != as_old:
        return network if as_new > as_old else old
    one, two = ("{:,} + {:,}".format(*_sizes(each.layout())) for each in (old, network))
    raise BackproofError(
        f"{path} has {len(data):,} bytes, which does not tell whether its recurrent layers have "
        f"one bias ({one} for each step) or two ({two}). Check that the .ini is this file's, "
        "and give those layers integrate_bias = true for one, or false for two."
    )


def _fit(data: bytes, network: Network) -> tuple[bool, bool]:
    """Whether the first step starts with its copy of the input, and whether the size is right.

    The copy counts for more: a size may fit both layouts, or with stray bytes the wrong one.
    """
    head, step = _sizes(network.layout())
    x = data[: FLOAT.itemsize * math.prod(network.input_shape)]
    return data.startswith(x, head), len(data) > head and (len(data) - head) % step == 0


def _sizes(layout: Layout) -> tuple[int, int]:
    """The bytes of the head, and of each step."""
    head, step = (FLOAT.itemsize * sum(math.prod(shape) for _, shape in part) for part in layout)
    return head, step


def _count_steps(path: Path, size: int, layout: Layout, wanted: int | None) -> int:
    head, step = _sizes(layout)
    whole = max(0, (size - head) // step)
    count = wanted or max(1, whole)
    needed = head + count * step
    if size == needed or (wanted and size > needed):
        return count
    advice = ", or read only the first N steps with --steps N" if whole else ""
    raise BackproofError(
        f"{path} has {size:,} bytes, but its model needs {head + step:,} for one step"
        + (f" and {needed:,} for {count:,}" if count > 1 else "")
        + f" ({head:,} + {step:,} for each). Check that the .ini is this file's{advice}."
    )


def _arrays(data: bytes, names: list[tuple[str, Shape]]) -> Iterator[Array]:
    offset = 0
    for name, shape in names:
        axes = file_axes(name, shape)
        values = np.frombuffer(data, FLOAT, math.prod(shape), offset)
        offset += values.nbytes
        values = values.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))
        yield values.astype(np.float32, order="C")


def encode_info(golden: Golden, network: Network) -> bytes:
    """Raises `Unsupported` if the format cannot hold the golden's steps."""
    case, layout = golden.case, network.layout()
    given = case.steps[0].tensors
    head = case.initial | given
    for name in sorted(head.keys() ^ dict(layout.head).keys()):
        raise Unsupported(f"it {'gives' if name in head else 'lacks'} {name}")
    arrays = [(name, head[name]) for name, _ in layout.head]
    batch = {name: given[name] for name in (network.input_name, "label")}
    for number, step in enumerate(case.steps):
        if step.tensors.keys() != (batch if number else given).keys() or not all(
            np.array_equal(step.tensors[name], batch[name]) for name in batch
        ):
            raise Unsupported(f"step {number} has new data, and an .info holds one batch")
        if step.learning_rate != network.learning_rate or step.carry:
            raise Unsupported(f"step {number} changes the learning rate or carries state over")
        if step.no_grad:
            raise Unsupported(f"step {number} leaves a weight without a gradient")
        tensors = batch | golden.expected.get(number, {})
        for name, _ in layout.step:
            if name not in tensors:
                raise Unsupported(f"its golden does not store {name} at step {number}")
            arrays.append((name, tensors[name]))
    return b"".join(v.transpose(file_axes(k, v.shape)).astype(FLOAT).tobytes() for k, v in arrays)
