"""The names that users rely on. Running this file adds new ones to promises.txt."""

import inspect
from pathlib import Path

import click

import backproof
import backproof_gen
from backproof.cli.main import backproof as command_line
from backproof.faults import FAULTS
from backproof.interface.registry import registered
from backproof.ops import LOSSES, OPS, OPTIMIZERS
from backproof.store.suite import Suite

FILE = Path(__file__).with_suffix(".txt")


def promised():
    return set(FILE.read_text().splitlines()) if FILE.exists() else set()


def current():
    options = OPS | OPTIMIZERS
    return {
        *_names(backproof, [*backproof.__all__, "conformance_tests", "layouts", "__version__"]),
        *_names(backproof.layouts, backproof.layouts.__all__),
        *_names(backproof_gen, backproof_gen.__all__),
        *_commands(command_line, "backproof"),
        *(f"backend {name}" for name in registered()),
        *(f"option {k} {name}" for k, kind in options.items() for name in kind.__struct_fields__),
        *(f"kind {name}" for name in (*options, *LOSSES)),
        *(f"fault {id}" for id in FAULTS),
        *(f"case {id}" for id in Suite().ids),
    }


def _names(module, names):
    for name in names:
        yield (line := f"name {module.__name__}.{name}")
        value = getattr(module, name)
        if inspect.isfunction(value):
            yield from (f"{line}({word})" for word in inspect.signature(value).parameters)
        elif inspect.isclass(value):
            ours = [kind for kind in value.__mro__ if kind.__module__.startswith("backproof")]
            yield from (f"{line}.{k}" for kind in ours for k in vars(kind) if not k.startswith("_"))


def _commands(command, path):
    yield f"command {path}"
    flags = [flag for p in command.params if isinstance(p, click.Option) for flag in p.opts]
    yield from (f"flag {path} {flag}" for flag in flags)
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _commands(command.get_command(context, name), f"{path} {name}")


if __name__ == "__main__":
    FILE.write_text("".join(f"{line}\n" for line in sorted(promised() | current())))
