"""What a case needs that the first release lacked, so that an older backend is never sent it.

A feature is an op, optimizer or loss (`rope`), an option or input (`attention.window`), a named
value (`dense.activation=gelu`), or a field of the case or of a step (`step.accumulate`).
So is a kind of array that no backend used to be handed (`case.empty`).
"""

from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from backproof.model.case import Case, has_empty_tensors, has_masters, passed_on
from backproof.model.options import without_defaults
from backproof.model.spec import Node, Optimizer, Spec
from backproof.system.errors import Unsupported

ORIGINALS = Path(__file__).with_name("originals.txt")
Part = TypeVar("Part", Node, Optimizer)
ARRAY_FEATURES = ("case.broadcast", "case.empty", "case.shared", "case.views")
"""These ask for no new mathematics, only for taking arrays as they come."""


class Original(NamedTuple):
    """An op, optimizer, loss or structure as it was first released."""

    in_first_release: bool
    words: frozenset[str]
    """Its options, `option=value` for each named value, and its inputs."""


@cache
def originals() -> dict[str, Original]:
    lines = (line.split() for line in ORIGINALS.read_text().splitlines() if line[:1] != "#")
    return {kind: Original(when == "first", frozenset(words)) for when, kind, *words in lines}


def kinds_of(spec: Spec) -> tuple[str, ...]:
    """The ops, loss and optimizer that a case uses."""
    rule = spec.optimizer.kind if spec.optimizer else None
    kinds = [*(node.op for node in spec.nodes), spec.loss, rule]
    return tuple(dict.fromkeys(filter(None, kinds)))


def features_of(case: Case) -> set[str]:
    """An option at its default means what it meant before it existed, so it is no feature."""
    known, spec = originals(), without_defaults(case)
    features = {k for k in kinds_of(case) if k not in known or not known[k].in_first_release}
    features.update(_added("case", dict.fromkeys(spec)))
    features.update(_added("step", {k: v for step in spec["steps"] for k, v in step.items()}))
    for node, plain in zip(case.nodes, spec["nodes"], strict=True):
        ports = {port for step in case.steps for port in step.inputs(node.name)}
        features.update(_added(node.op, plain["options"] | dict.fromkeys([*ports, *node.sources])))
    if case.optimizer:
        features.update(_added(*spec["optimizer"]))
    if case.nodes and has_masters(case):
        features.add("case.masters")
    return features | set(_array_features(case))


def _array_features(case: Case) -> Iterator[str]:
    if has_empty_tensors(case):
        yield "case.empty"
    if "broadcast" in case.strides.values():
        yield "case.broadcast"
    between = case.strides.keys() & passed_on(case)
    given = (name for step in case.steps for name in step.tensors)
    if "swapped" in case.strides.values() or (between and between.difference(given)):
        yield "case.views"


def _added(kind: str, values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items() if kind in originals() else ():
        word = f"{name}={value}" if isinstance(value, str) else name
        if word not in originals()[kind].words:
            yield f"{kind}.{word}"


def missing_features(case: Case, supported: Collection[str]) -> list[str]:
    return sorted(feature for feature in features_of(case) if not _named(feature, supported))


def _named(feature: str, supported: Collection[str]) -> bool:
    return any(fnmatchcase(feature, glob) for glob in supported)


def as_sent(case: Case, supported: Collection[str]) -> Case:
    """Leave out the options that a backend does not know, or raise `Unsupported` if they matter."""
    if "*" in supported:
        return case

    def trimmed(part: Part, kind: str) -> Part:
        options = {
            name: value
            for name, value in part.options.items()
            if is_original(kind, name)
            or any(glob.startswith(f"{kind}.{name}=") for glob in supported)
            or _named(f"{kind}.{name}", supported)
            or _named(f"{kind}.{name}={value}", supported)
        }
        return replace(part, options=options)

    if missing := missing_features(case, supported):
        raise Unsupported(
            f"needs {', '.join(missing)}. To opt in, name that in the backend's tables or "
            "`supported_features`, or for a runner with `--option features=`"
        )
    nodes = tuple(trimmed(node, node.op) for node in case.nodes)
    rule = case.optimizer and trimmed(case.optimizer, case.optimizer.kind)
    return replace(case, nodes=nodes, optimizer=rule)


def is_original(kind: str, name: str) -> bool:
    return kind not in originals() or name in originals()[kind].words
