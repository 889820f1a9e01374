"""A golden as the bytes of its file, and back. docs/goldens.md describes the format."""

from collections.abc import Collection, Mapping
from itertools import accumulate, pairwise, product
from typing import TypeVar

import msgspec
import numpy as np

from backproof.model.case import assemble, spec_of
from backproof.model.golden import Golden
from backproof.model.limits import at_most
from backproof.model.options import maskable_inputs, with_defaults
from backproof.model.spec import Plain, Spec, declaration_of
from backproof.store.hdf5 import Datasets, pack, unpack
from backproof.store.seal import FORMAT, Unreadable, seal_of, unseal
from backproof.system.errors import InvalidCase
from backproof.tensors.arrays import Array, Tensors, is_integer
from backproof.tensors.dtypes import DTYPES
from backproof.tensors.names import role, role_of

MAX_JSON = 16 << 20
# Options can describe far more work than a file's arrays do, as a padding of a million would.
FREE_ELEMENTS = 1 << 24
ELEMENTS_PER_BYTE = 1000
T = TypeVar("T")


class Stack(Plain, frozen=True, array_like=True):
    """A dataset whose first axis runs over the steps in which a tensor has one shape."""

    dataset: str
    steps: list[int]


class Contents(Plain, frozen=True):
    format: int
    dtypes: tuple[str, ...]
    provenance: dict[str, str]
    initial: list[str]
    given: list[Stack]
    expected: list[Stack]


def _dataset(section: str, tensor: str) -> str:
    """`/` would make HDF5 groups, which are slow to read."""
    return f"{section}:{tensor.replace('/', ':')}"


def _tensor(dataset: str) -> str:
    return dataset.partition(":")[2].partition("#")[0].replace(":", "/")


def encode(golden: Golden) -> bytes:
    case = golden.case
    arrays = {_dataset("initial", name): value for name, value in case.initial.items()}
    contents = Contents(
        FORMAT if golden.element_scales else 1,
        golden.dtypes,
        golden.provenance,
        initial=list(arrays),
        given=_stack("given", {n: step.tensors for n, step in enumerate(case.steps)}, arrays),
        expected=_stack("expected", golden.expected, arrays),
    )
    places = _places(contents)
    arrays["scales"] = np.array([golden.scales[n][name] for n, name in places], np.float64)
    if golden.element_scales:
        codes = (golden.element_scales[dtype] for dtype in golden.dtypes)
        rows = [np.concatenate([one[n][name].ravel() for n, name in places]) for one in codes]
        arrays["element_scales"] = np.stack(rows)
    for name, value in (("spec", _plain(spec_of(case))), ("contents", contents)):
        arrays[name] = np.array(msgspec.json.encode(value))
        at_most(MAX_JSON, arrays[name].nbytes, f"bytes in the {name} of {case.id}")
    body = pack(arrays)
    return seal_of(body, contents.format) + body


def _plain(spec: Spec) -> object:
    """msgspec omits a default string only if it is the same object, so always write the mode."""
    plain = msgspec.to_builtins(spec)
    plain["steps"] = [{"mode": step.mode} | msgspec.to_builtins(step) for step in spec.steps]
    return plain


def _stack(section: str, steps: Mapping[int, Tensors], arrays: Tensors) -> list[Stack]:
    groups: dict[str, dict[object, list[int]]] = {}
    for number, tensors in steps.items():
        for name, value in tensors.items():
            groups.setdefault(name, {}).setdefault(value.shape, []).append(number)
    stacks = []
    for name, by_shape in groups.items():
        for variant, numbers in enumerate(by_shape.values()):
            dataset = _dataset(section, name) + (f"#{variant + 1}" if variant else "")
            arrays[dataset] = np.stack([steps[number][name] for number in numbers])
            stacks.append(Stack(dataset, numbers))
    return stacks


def decode(data: bytes) -> Golden:
    """Raises `Unreadable` unless the bytes are an intact golden of a valid case."""
    unseal(data)
    with unpack(data) as datasets:
        spec = _spec(datasets)
        contents = read_json(datasets, "contents", Contents)
        initial = {_tensor(name): read_numbers(datasets, name) for name in contents.initial}
        scaled = bool(spec.optimizer and spec.optimizer.options["loss_scale"])
        given = _unstack(
            datasets,
            contents.given,
            len(spec.steps),
            overflows=scaled,
            maskable=maskable_inputs(spec),
        )
        expected = _unstack(datasets, contents.expected, len(spec.steps))
        flat = read_numbers(datasets, "scales")
        codes = datasets["element_scales"] if contents.format > 1 else None

    places = _places(contents)
    if flat.shape != (len(places),) or (flat < 0).any():
        raise Unreadable("its scales are not one size for each expected tensor")
    if not contents.dtypes or not set(contents.dtypes) <= set(DTYPES):
        raise Unreadable(f"its dtypes must be among {', '.join(DTYPES)}")
    checked: dict[int, Tensors] = {}
    scales: dict[int, dict[str, float]] = {}
    by_dtype: dict[str, dict[int, Tensors]] = {}
    try:
        case = assemble(spec, initial, given)
        golden = Golden(case, checked, scales, contents.dtypes, contents.provenance, by_dtype)
        for number, tensors in enumerate(expected):
            if tensors or case.steps[number].checked:
                checked[number] = _in_order(golden, number, tensors)
        limit = FREE_ELEMENTS + ELEMENTS_PER_BYTE * len(data)
        at_most(limit, golden.survey.elements, f"elements to compute from {len(data):,} bytes")
    except InvalidCase as error:
        raise Unreadable(f"invalid spec: {error}") from None
    for (number, name), scale in zip(places, flat.tolist(), strict=True):
        scales.setdefault(number, {})[name] = scale
    if codes is not None:
        by_dtype.update(_element_scales(golden, places, codes))
    return golden


def _places(contents: Contents) -> list[tuple[int, str]]:
    """The step and name of each expected tensor, in the order in which scales are stored."""
    return [pair for s in contents.expected for pair in product(s.steps, [_tensor(s.dataset)])]


def _element_scales(
    golden: Golden, places: list[tuple[int, str]], codes: Array
) -> dict[str, dict[int, Tensors]]:
    ends = list(accumulate(golden.expected[number][name].size for number, name in places))
    if codes.dtype != np.uint8 or codes.shape != (len(golden.dtypes), ends[-1]):
        raise Unreadable("its element scales are not one byte for each dtype and expected element")
    found: dict[str, dict[int, Tensors]] = {}
    for dtype, row in zip(golden.dtypes, codes, strict=True):
        steps = found[dtype] = {number: {} for number in golden.expected}
        for (number, name), (start, end) in zip(places, pairwise([0, *ends]), strict=True):
            steps[number][name] = row[start:end]
    return found


def _spec(datasets: Datasets) -> Spec:
    try:
        return with_defaults(read_json(datasets, "spec", Spec))
    except InvalidCase as error:
        raise Unreadable(f"invalid spec: {error}") from None


def read_json(datasets: Datasets, name: str, kind: type[T]) -> T:
    text = datasets[name]
    if text.nbytes > MAX_JSON:
        raise Unreadable(f"its {name} has {text.nbytes:,} bytes, and the limit is {MAX_JSON:,}")
    try:
        return msgspec.json.decode(text.tobytes(), type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise Unreadable(f"invalid {name}: {error}") from None


def read_numbers(
    datasets: Datasets, name: str, *, finite: bool = True, maskable: bool = False
) -> Array:
    """`maskable` lets minus infinity count as finite."""
    if (array := datasets[name]).dtype.kind == "S":
        raise Unreadable(f"{name} holds text, not numbers")
    if finite and not (np.isfinite(array) | (maskable and array == -np.inf)).all():
        raise Unreadable(f"{name} holds a value that is not finite")
    return array


def _unstack(
    datasets: Datasets,
    stacks: list[Stack],
    count: int,
    *,
    overflows: bool = False,
    maskable: Collection[str] = (),
) -> list[Tensors]:
    """`overflows` lets gradients hold infinities and NaN, for a loss scaler to skip."""
    steps: list[Tensors] = [{} for _ in range(count)]
    for stack in stacks:
        name = _tensor(stack.dataset)
        finite = not (overflows and role_of(name) in ("grad", "upstream"))
        array = read_numbers(datasets, stack.dataset, finite=finite, maskable=name in maskable)
        if array.shape[:1] != (len(stack.steps),) or not all(0 <= n < count for n in stack.steps):
            raise Unreadable(f"{stack.dataset} does not fit the steps that are listed for it")
        for row, number in enumerate(stack.steps):
            steps[number][name] = array[row, ...]
    return steps


def _in_order(golden: Golden, number: int, tensors: Tensors) -> Tensors:
    plan = golden.plans[number]
    if not tensors or not golden.case.steps[number].checked:
        raise InvalidCase(
            f"step {number} must have expected tensors if, and only if, it is checked"
        )
    indices = {
        f"{node.name}/output/{port}"
        for node in golden.case.nodes
        for port, output in declaration_of(node).outputs.items()
        if output.kind == "index"
    }
    for name, value in tensors.items():
        integer = role(name).integer or name in indices
        if name not in plan or value.shape != plan[name].shape or is_integer(value) != integer:
            raise InvalidCase(f"step {number} computes no {name} of shape {list(value.shape)}")
    return {name: tensors[name] for name in plan if name in tensors}
