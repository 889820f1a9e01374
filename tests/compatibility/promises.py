"""What users rely on. Running this file adds what is new to promises.txt and originals.txt."""

import hashlib
import inspect
import json
from pathlib import Path

import click
import msgspec.inspect as types
from msgspec import NODEFAULT

import backproof
import backproof.jax
import backproof.torch
import backproof_gen
from backproof.cli.main import backproof as command_line
from backproof.faults import FAULTS, LARGE_FAULTS
from backproof.interface.registry import registered
from backproof.model.features import ORIGINALS, originals
from backproof.model.spec import Spec, StepSpec
from backproof.ops import LOSSES, NODE_OPS, OPS, OPTIMIZERS
from backproof.ops.declaration import defaults
from backproof.store.selection import select_cases
from backproof.store.suite import Suite

FILE = Path(__file__).with_suffix(".txt")
DECLARED = OPS | OPTIMIZERS | {"case": Spec, "step": StepSpec}


def promised():
    return set(FILE.read_text().splitlines()) if FILE.exists() else set()


def current():
    suite = Suite()
    return {
        *_names(backproof, [*backproof.__all__, "conformance_tests", "layouts", "__version__"]),
        *_names(backproof.layouts, backproof.layouts.__all__),
        *_names(backproof.torch, backproof.torch.__all__),
        *_names(backproof.jax, backproof.jax.__all__),
        *_arguments("name backproof.torch.Backend", backproof.torch.Backend),
        *_arguments("name backproof.jax.Backend", backproof.jax.Backend),
        *_options("function", NODE_OPS["function"]),
        *_names(backproof_gen, backproof_gen.__all__),
        *_commands(command_line, "backproof"),
        *(f"backend {name}" for name in registered()),
        *(line for name, kind in DECLARED.items() for line in _options(name, kind)),
        *(f"kind {name}" for name in (*NODE_OPS, *OPTIMIZERS, *LOSSES)),
        *(f"original {line}" for line in ORIGINALS.read_text().splitlines() if line[0] != "#"),
        *(f"fault {id}" for id in FAULTS | LARGE_FAULTS),
        *(f"case {id}" for id in suite.all_ids),
        *_editions(suite),
    }


def _names(module, names):
    for name in names:
        yield (line := f"name {module.__name__}.{name}")
        value = getattr(module, name)
        if inspect.isfunction(value):
            yield from _arguments(line, value)
        elif inspect.isclass(value):
            ours = [kind for kind in value.__mro__ if kind.__module__.startswith("backproof")]
            yield from (f"{line}.{k}" for kind in ours for k in vars(kind) if not k.startswith("_"))


def _arguments(line, function):
    for word, parameter in inspect.signature(function).parameters.items():
        yield f"{line}({word})"
        if parameter.default is not parameter.empty:
            yield f"{line}({word}={parameter.default!r})"


def _commands(command, path):
    yield f"command {path}"
    for option in (one for one in command.params if isinstance(one, click.Option)):
        yield from (f"flag {path} {flag}" for flag in option.opts)
        choices = getattr(option.type, "choices", ())
        yield from (f"flag {path} {option.opts[-1]} takes {choice}" for choice in choices)
        if option.default and isinstance(option.default, int | str | list):
            yield f"flag {path} {option.opts[-1]} defaults to {option.default}"
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _commands(command.get_command(context, name), f"{path} {name}")


def _options(name, kind):
    for field in types.type_info(kind).fields:
        yield (line := f"option {name} {field.name}")
        if (default := defaults(kind)[field.name]) is not NODEFAULT:
            yield f"{line} defaults to {json.dumps(default)}"
        yield from (f"{line} takes {value}" for value in _values(field.type))


def _values(kind):
    if isinstance(kind, types.Metadata):
        return _values(kind.type)
    if isinstance(kind, types.UnionType):
        return [value for one in kind.types for value in _values(one)]
    return getattr(kind, "values", ())


def _editions(suite):
    """An edition neither loses nor gains a case, and nor does its quick subset."""
    for edition in range(1, suite.editions.latest + 1):
        for quick in (False, True):
            ids = select_cases(suite, (), quick=quick, edition=edition).ids
            digest = hashlib.sha256(" ".join(ids).encode()).hexdigest()[:16]
            yield f"edition {edition}{' quick' * quick}: {len(ids)} cases, {digest}"


def new_originals(when="later"):
    """A line of originals.txt for each op, optimizer and loss that has none yet."""
    for name in (name for name in (*DECLARED, *LOSSES) if name not in originals()):
        words = list(getattr(DECLARED.get(name), "inputs", ()))
        for field in types.type_info(DECLARED[name]).fields if name in DECLARED else ():
            named = (value for value in _values(field.type) if isinstance(value, str))
            words += [field.name, *(f"{field.name}={value}" for value in named)]
        yield " ".join([when, name, *words]) + "\n"


if __name__ == "__main__":
    ORIGINALS.write_text(ORIGINALS.read_text() + "".join(new_originals()))
    FILE.write_text("".join(f"{line}\n" for line in sorted(promised() | current())))
