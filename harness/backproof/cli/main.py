"""The `backproof` command: its subcommands, exit codes and signals."""

import os
import pkgutil
import sys
from typing import NoReturn

import click

from backproof import __version__
from backproof.cli.signals import signal_number, unwind_on_termination
from backproof.system.errors import BackproofError

BROKEN_PIPE = 141  # what a shell reports for SIGPIPE, which Windows lacks
COMMANDS = {
    "check": "backproof.cli.check:check",
    "explore": "backproof.cli.explore:explore",
    "audit": "backproof.cli.audit:audit",
    "report": "backproof.cli.report:report",
    "export": "backproof.cli.export:export",
    "init": "backproof.cli.init:init",
    "list": "backproof.cli.browse:list_cases",
    "show": "backproof.cli.browse:show",
    "backends": "backproof.cli.browse:backends",
}


def _plugged_in() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group="backproof.commands")}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS | _plugged_in())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        reference = COMMANDS.get(cmd_name) or _plugged_in().get(cmd_name)
        return pkgutil.resolve_name(reference) if reference else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def backproof() -> None:
    """Check a training backend's forward pass, backward pass and optimizers against goldens.

    Exit status: 0 conforms, 1 does not conform, 2 no verdict.
    """


def main() -> NoReturn:
    unwind_on_termination()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    sys.exit(_run())


def _run() -> int:
    """Exit status 1 means that a backend is wrong, so no other trouble may end in it."""
    try:
        with backproof.make_context("backproof", sys.argv[1:]) as context:
            backproof.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
    except BackproofError as error:
        from backproof.system.text import shortened, visible

        click.echo(f"error: {visible(shortened(str(error), 8000))}", err=True)
    except KeyboardInterrupt as interrupt:
        click.echo("interrupted", err=True)
        return 128 + signal_number(interrupt)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except OSError as error:
        click.echo(f"error: {error}", err=True)
    except Exception:
        import traceback

        traceback.print_exc()
        click.echo("error: this is a bug in backproof; please report it", err=True)
    else:
        return 0
    return 2
