"""Find a backend by its registered name, `module:Class` or `file.py:Class`."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import re
from collections.abc import Collection
from importlib.metadata import EntryPoint, distributions, entry_points
from pathlib import Path
from typing import Any, get_args

from backproof.interface.backend import Backend, Scope
from backproof.interface.tables import TableBackend
from backproof.ops import LOSSES, NODE_OPS, OPS, RULES
from backproof.system.errors import BackproofError
from backproof.system.scripts import import_file, summarise
from backproof.system.scripts.search_path import search_first
from backproof.system.suggestions import did_you_mean
from backproof.tensors.dtypes import DTYPES, PRECISIONS

GROUP = "backproof.backends"
# Named, not imported: they are only loaded when they are asked for.
PREFIXES = {
    "cmd": "backproof.exchange.backends:CommandBackend",
    "results": "backproof.exchange.backends:ResultsBackend",
}


def registered() -> dict[str, EntryPoint]:
    return {point.name: point for point in sorted(entry_points(group=GROUP), key=lambda p: p.name)}


def install_hint(point: EntryPoint) -> str:
    if not point.extras or point.dist is None:
        return "Install it."
    extra = point.extras[0]
    return f"Install the {extra} extra: pip install '{point.dist.name}[{extra}]'"


def missing_packages(point: EntryPoint) -> list[str]:
    """The packages of an entry point's extras that are not installed. Imports none of them."""
    missing = []
    for line in (point.dist.requires or []) if point.dist else []:
        found = re.match(r"([\w.-]+).*extra == ['\"]([\w.-]+)", line)
        if found and found[2] in point.extras and not any(distributions(name=found[1])):
            missing.append(found[1])
    return missing


def load_backend(name: str, /, **options: str) -> Backend:
    """Return a backend by registered name, `module:Class`, `file.py:Class`, `cmd:` or `results:`.

    The options go to its constructor. Raises `BackproofError` if it cannot be had.
    """
    point = None if ":" in name else _entry_point(name)
    try:
        prefix, _, rest = name.partition(":")
        if not point and prefix in PREFIXES:
            backend = _construct(name, pkgutil.resolve_name(PREFIXES[prefix]), options, rest)
        else:
            backend = _construct(name, point.load() if point else _import_class(name), options)
        _validate(name, backend)
    except BackproofError as error:
        # A subclass from the backend's own file could not be unpickled outside the worker.
        raise BackproofError(str(error)) from error
    except ModuleNotFoundError as error:
        hint = install_hint(point) if point else "Install it, or check the name."
        raise BackproofError(
            f"backend {name} needs the module {error.name}, which is not installed. {hint}"
        ) from None
    except (Exception, SystemExit) as error:
        raise BackproofError(f"backend {name} failed to load: {summarise(error)}") from error
    return backend


def _entry_point(name: str) -> EntryPoint:
    points = registered()
    if name.endswith(".py"):
        raise BackproofError(f"name the backend's class too, as in {name}:MyBackend")
    if name not in points:
        hint = did_you_mean(name, points) or f" Registered: {', '.join(points)}."
        order = " The backend comes before the cases." * (name in OPS)
        raise BackproofError(f"unknown backend {name!r}.{hint}{order}")
    if len(rivals := {f"{p.module}:{p.attr}" for p in entry_points(group=GROUP, name=name)}) > 1:
        raise BackproofError(
            f"several packages register a backend {name!r}. Name {' or '.join(sorted(rivals))}."
        )
    return points[name]


def _import_class(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        module = import_file(source)
    else:
        path = Path(source)  # a folder may come before the module's name
        for folder in dict.fromkeys([Path.cwd(), path.parent.resolve()]):
            search_first(folder)
        module = importlib.import_module(path.name)
    if not hasattr(module, name):
        classes = [k for k, v in vars(module).items() if _is_backend(v)]
        hint = did_you_mean(name, classes) or f" Its backends: {', '.join(classes) or 'none'}."
        raise BackproofError(f"{source} has no class {name!r}.{hint}")
    return getattr(module, name)


def _is_backend(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Backend)


def _construct(name: str, kind: Any, options: dict[str, str], *arguments: str) -> Backend:
    if not _is_backend(kind):
        raise BackproofError(f"backend {name} must be a subclass of backproof.Backend")
    if inspect.isabstract(kind):
        missing = ", ".join(sorted(kind.__abstractmethods__))
        other = ", or subclass OpBackend" * (missing == "run")
        raise BackproofError(f"backend {name} must define {missing}{other}")
    signature = inspect.signature(kind)
    try:
        signature.bind(*arguments, **options)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[len(arguments) :]) or "none"
        raise BackproofError(
            f"bad options for backend {name}: {error}. It takes: {known}."
        ) from None
    backend: Backend = kind(*arguments, **options)
    return backend


def _validate(name: str, backend: Backend) -> None:
    listed: list[tuple[str, Any, Any]] = [
        ("scope", [backend.scope], get_args(Scope)),
        ("dtypes", backend.dtypes, DTYPES),
        ("matmul_precision", [backend.matmul_precision], PRECISIONS),
    ]
    if isinstance(backend, TableBackend):
        listed += [("ops", backend.ops, NODE_OPS), ("optimizers", backend.optimizers, RULES)]
        listed += [("losses", backend.losses, LOSSES)]
    for attribute, values, known in listed:
        if isinstance(values, str) or not isinstance(values, Collection):
            raise BackproofError(f"backend {name}: {attribute} must be a collection of names")
        for value in values:
            if value not in tuple(known):
                hint = did_you_mean(str(value), known) or f" Known: {', '.join(known)}."
                raise BackproofError(f"backend {name}: {attribute} has {value!r}.{hint}")
    features: object = backend.supported_features
    if not isinstance(features, tuple | list | set) or not all(
        isinstance(f, str) for f in features
    ):
        raise BackproofError(f"backend {name}: supported_features must be a tuple of names")
    if not isinstance(backend.version, str):
        raise BackproofError(f"backend {name}: version must be a string")
    try:
        inspect.signature(backend.run).bind(None, None)
    except TypeError:
        raise BackproofError(f"backend {name}: run must take (self, case, dtype)") from None
