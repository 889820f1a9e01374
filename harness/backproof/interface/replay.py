"""Run one case on a backend in this process, and keep copies of what it yields."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from msgspec.structs import replace

from backproof.interface.backend import Backend, Scope
from backproof.interface.tables import TableBackend
from backproof.model.case import Case, prepare
from backproof.model.features import as_sent
from backproof.results.case import Status
from backproof.system.errors import Crashed, Malformed, Unsupported
from backproof.system.text import shortened
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.names import is_debug

TRACEBACK_CHARACTERS = 16384


@dataclass
class Replay:
    steps: dict[int, Tensors] = field(default_factory=dict)
    """The checked steps that the backend reached."""
    count: int = 0
    """How many steps it yielded."""
    status: Status | None = None
    """Why it did not finish, if it did not."""
    message: str = ""
    output: str = ""
    script: str = ""
    """Python source that repeats the run from its dump, where the backend can write that."""
    debug: dict[int, Tensors] = field(default_factory=dict)
    """The extra tensors of the checked steps, which are never judged."""


def judged_steps(case: Case, scope: Scope) -> int:
    """How many steps count. A backend that does not train is judged up to the first update."""
    updates = (number for number, step in enumerate(case.steps) if step.updates)
    return len(case.steps) if scope == "training" else next(updates, len(case.steps) - 1) + 1


def replay(backend: Backend, case: Case, dtype: str) -> Replay:
    done = Replay()
    steps = judged_steps(case, backend.scope)
    try:
        _require_fit(backend, case, dtype)
        yielded = backend.run(_private(as_sent(case, named_features(backend)), dtype), dtype)
        if yielded is None or isinstance(yielded, Mapping):
            raise Malformed("run() must yield one mapping for each step, not return a value")
        # Asking for one more step shows a surplus, and lets the backend finish its work.
        for tensors in islice(yielded, steps + (steps == len(case.steps))):
            if done.count < steps and case.steps[done.count].checked:
                copies = done.steps[done.count] = _copy_step(tensors, done.count)
                if extras := list(filter(is_debug, copies)):
                    done.debug[done.count] = {name: copies.pop(name) for name in extras}
            done.count += 1
    except Unsupported as reason:
        done.status, done.message = "unsupported", _printable(reason) or "no reason given"
    except Crashed as error:
        done.status, done.message = "crash", _printable(error)
    except Malformed as error:
        done.status, done.message = "error", _printable(error)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # sys.exit(0) in a backend must not end the run
        done.status = "error"
        done.message = _printable("".join(traceback.format_exception_only(error)).strip())
        inside = error.__traceback__ and error.__traceback__.tb_next
        lines = traceback.format_exception(type(error), error, inside)
        done.output = shortened("".join(map(_printable, lines)), TRACEBACK_CHARACTERS)
    return done


def named_features(backend: Backend) -> list[str]:
    """An entry in a table names its op."""
    tables = isinstance(backend, TableBackend) and [backend.ops, backend.optimizers, backend.losses]
    return [*backend.supported_features, *(name for table in tables or () for name in table)]


def _private(case: Case, dtype: str) -> Case:
    """A backend that pops an option must not change the case for the judge or the next dtype."""
    nodes = tuple(replace(n, options=dict(n.options), sources=dict(n.sources)) for n in case.nodes)
    rule = case.optimizer and replace(case.optimizer, options=dict(case.optimizer.options))
    tables = {name: dict(getattr(case, name)) for name in ("strides", "mesh", "placements", "tied")}
    return replace(prepare(case, dtype), nodes=nodes, optimizer=rule, **tables)


def _printable(text: object) -> str:
    """Lone surrogates, as from an undecodable path, cannot be written to a report."""
    return shortened(str(text)).encode(errors="backslashreplace").decode()


def _require_fit(backend: Backend, case: Case, dtype: str) -> None:
    if dtype not in backend.dtypes:
        raise Unsupported(f"no {dtype}")
    if backend.scope == "forward" and not case.nodes:
        raise Unsupported("the scope is forward, and an optimizer case has no outputs")
    if backend.scope == "placement" and not case.mesh:
        raise Unsupported("the scope is placement, and the case has no mesh")


def _copy_step(tensors: object, number: int) -> Tensors:
    if not isinstance(tensors, Mapping):
        raise Malformed(f"step {number} is a {type(tensors).__name__}, not a mapping of tensors")
    return {_printable(name): _copy_array(name, value, number) for name, value in tensors.items()}


def _copy_array(name: object, value: object, number: int) -> Array:
    try:
        array = np.asarray(value)
    except Exception as error:
        raise Malformed(f"step {number}: {name} does not convert to an array: {error}") from None
    if (
        array.dtype.kind not in ("fiub" if is_debug(name) else "fiu")
        and array.dtype.name != "bfloat16"
    ):
        found = type(value).__name__ if array.dtype.kind == "O" else array.dtype.name
        raise Malformed(f"step {number}: {name} is {found}, not an array of real numbers")
    return array.copy()
