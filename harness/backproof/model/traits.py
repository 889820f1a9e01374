"""What sets a case apart, as short phrases such as `direction=reverse` or `lengths`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import NODEFAULT
from msgspec.structs import fields

from backproof.model.case import Case
from backproof.ops import OPS, OPTIMIZERS
from backproof.ops.declaration import Options
from backproof.tensors.names import role_of

VECTOR = 16


class Trait(NamedTuple):
    phrase: str
    usual: bool = False
    """Whether it is a default, or an absence."""
    broad: bool = False
    """Whether it stands for several values of an option."""


def _defaults(kind: type[Options]) -> dict[str, Any]:
    return {field.name: field.default for field in fields(kind)}


_DEFAULTS = {name: _defaults(kind) for name, kind in (OPS | OPTIMIZERS).items()}


def option_traits(kind: str, options: Mapping[str, Any]) -> Iterator[Trait]:
    """Choices by their value, and amounts by whether they are in use. Sizes are left out."""
    for name, default in _DEFAULTS[kind].items():
        value = options[name]
        if name == "kernel_size":
            yield Trait(f"{len(value)}-D", len(value) == 2)
        elif name in ("strides", "dilation"):
            yield Trait(f"{name}>1") if max(value) > 1 else Trait(f"{name}=1", usual=True)
        elif name == "padding" and not isinstance(value, str):
            yield Trait("explicit padding")
        elif isinstance(value, bool | str) or name == "biases":
            yield Trait(f"{name}={str(value).lower()}", value == default)
        elif default is NODEFAULT:
            continue
        elif value == default:
            yield Trait(f"{name}={default:g}" if default else f"no {name}", usual=True)
        elif isinstance(value, int) and default:
            yield Trait(f"{name}>{default}")
        else:
            yield Trait(name if value or default is None else f"{name}=0")


def _departures(kind: str, options: Mapping[str, Any]) -> Iterator[Trait]:
    for name, default in _DEFAULTS[kind].items():
        if isinstance(default, str) and options[name] != default:
            yield Trait(f"{name} other than {default}", broad=True)


def subjects(case: Case) -> dict[str, set[Trait]]:
    """The case's ops, optimizer and loss, each with the traits that it has here."""
    shared = set(_case_traits(case))
    found: dict[str, set[Trait]] = {case.loss: set(shared)} if case.loss else {}
    if case.optimizer:
        kind, options = case.optimizer.kind, case.optimizer.options
        found[kind] = shared.union(option_traits(kind, options), _departures(kind, options))
    for node in case.nodes:
        traits = found.setdefault(node.op, set(shared))
        traits.update(option_traits(node.op, node.options), _departures(node.op, node.options))
        given = {port for step in case.steps for port in step.inputs(node.name)}
        for name, port in OPS[node.op].inputs.items():
            if port.optional:
                traits.add(Trait(name) if name in given else Trait(f"no {name}", usual=True))
        seeded = {name for step in case.steps for name in step.upstream(node.name)}
        traits.update(Trait(f"a gradient on {name}", name == "y") for name in seeded)
    return found


def _case_traits(case: Case) -> Iterator[Trait]:
    roles = {role_of(name) for name in (*case.initial, *case.steps[0].tensors)}
    sparse = "rows" in roles or any(node.options.get("sparse") for node in case.nodes)
    present = {
        "several steps": len(case.steps) > 1,
        "inference": any(step.mode == "infer" for step in case.steps),
        "carried state": any(step.carry for step in case.steps),
        "a changing learning rate": len({s.learning_rate for s in case.steps if s.updates}) > 1,
        "master weights": "master" in roles,
        "given slots": "slot" in roles,
        "sparse gradients": sparse,
        "mixed dtypes": bool(case.float32),
        "strided arrays": bool(case.strides),
        "a mesh": bool(case.mesh),
        f"a weight of {VECTOR} or more elements": any(
            weight.size >= VECTOR for weight in case.weights.values()
        ),
    }
    general = ("several steps", f"a weight of {VECTOR} or more elements")
    return (Trait(phrase, phrase in general) for phrase, holds in present.items() if holds)
