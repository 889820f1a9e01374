"""Write a case as a request."""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import asdict
from safetensors.numpy import save

from backproof.exchange.messages import FORMAT, KEY, Allowance
from backproof.judge.targets import Target
from backproof.model.case import Case, spec_of
from backproof.model.features import is_original
from backproof.model.options import set_fields, without_defaults
from backproof.tensors.arrays import Tensors


def file_name(id: str, dtype: str, kind: str) -> str:
    """`kind` is `request`, `response` or `failure`."""
    return f"{id}.{dtype}.{kind}.safetensors"


def _given(case: Case) -> Tensors:
    tensors = {f"initial/{name}": value for name, value in case.initial.items()}
    for number, step in enumerate(case.steps):
        tensors |= {f"{number}/{name}": value for name, value in step.tensors.items()}
    # safetensors writes an array's memory as it lies, whatever its strides.
    return {name: np.asarray(value, order="C") for name, value in tensors.items()}


def _in_full(case: Case) -> dict[str, Any]:
    """Spell out defaults, so that a runner need not know them. Later fields appear only if set."""

    def spelt(kind: str, value: msgspec.Struct) -> dict[str, Any]:
        original = {k: v for k, v in asdict(value).items() if is_original(kind, k)}
        return original | set_fields(value)

    spec = spec_of(case)
    return spelt("case", spec) | {
        "nodes": list(map(asdict, spec.nodes)),
        "optimizer": spec.optimizer and asdict(spec.optimizer),
        "steps": [spelt("step", step) for step in spec.steps],
    }


def request_id(case: Case, dtype: str) -> str:
    """A digest of what is asked. The case is as a backend gets it, in the run's dtype.

    Defaults are left out, so that stored responses outlive the addition of an option.
    """
    spec = without_defaults(case)
    digest = hashlib.sha256(msgspec.json.encode([dtype, spec], order="sorted"))
    for name, value in sorted(_given(case).items()):
        digest.update(f"{name} {value.dtype.name} {value.shape}".encode())
        digest.update(value.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def encode_request(case: Case, dtype: str, expected: Iterable[Target] = ()) -> bytes:
    data: bytes = save(*request_contents(case, dtype, expected))
    return data


def request_contents(
    case: Case, dtype: str, expected: Iterable[Target]
) -> tuple[Tensors, dict[str, str]]:
    """The tensors and the metadata of a request's file."""
    tensors, allowances = _given(case), {}
    for target in expected:
        name = f"{target.step}/{target.name}"
        tensors[f"expected/{name}"] = np.asarray(target.expected, order="C")
        tensors[f"tolerance/{name}"] = np.array(target.tolerances(), order="C")
        allowances[name] = Allowance(target.absolute, target.required)
    message = {
        "format": FORMAT,
        "request": request_id(case, dtype),
        "dtype": dtype,
        "spec": _in_full(case),
    }
    text = msgspec.json.encode(message | ({"expected": allowances} if allowances else {}))
    return tensors, {KEY: text.decode()}
