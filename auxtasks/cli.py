"""The ``auxtasks`` command. Subcommands come from plugins; this module must not import jax."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import tyro

from auxtasks import compile_cache
from auxtasks.errors import RunFailed, UsageError
from auxtasks.hooks import Plugins
from auxtasks.output import Printout, show, to_json


@dataclasses.dataclass(frozen=True, kw_only=True)
class Command:
    """A subcommand. Its fields are its flags, and its docstring is its help."""

    plugin: Annotated[tyro.conf.UseAppendAction[tuple[Path, ...]], tyro.conf.arg(metavar="FILE.py")] = ()
    """A Python file whose task classes need no packaging: MyIdea is my_idea. May be repeated."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON value on stdout, and nothing else."""

    @classmethod
    def for_arguments(cls, arguments: Sequence[str]) -> type[Self]:
        """The class whose fields are the flags. A command overrides this if some flags depend on others."""
        return cls

    def run(self) -> Printout:
        raise NotImplementedError


def _parse(arguments: Sequence[str]) -> Command:
    found = Plugins("auxtasks.commands").collect("auxtasks_commands", Command)
    commands: dict[str, Any] = {name: cls for _, name, cls in found}
    if arguments and arguments[0] in commands:
        with contextlib.redirect_stdout(sys.stderr):
            commands[arguments[0]] = commands[arguments[0]].for_arguments(arguments[1:])
    return tyro.extras.subcommand_cli_from_dict(
        commands,
        prog="auxtasks",
        description="Auxiliary tasks as composable losses: an exact tabular flow, deep RL agents, and comparisons.",
        args=arguments,
        config=(tyro.conf.DisallowNone,),
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 2 for a user's mistake, 1 for a run that failed."""
    compile_cache.enable()
    # orbax logs a traceback for every error that it raises, and we report those ourselves.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    # A scheduler's SIGTERM gets the same orderly stop as Ctrl-C.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command = _parse(sys.argv[1:] if arguments is None else arguments)
        # Whatever a plugin or an env prints must not mix with the result.
        with contextlib.redirect_stdout(sys.stderr):
            printout = command.run()
    except (UsageError, RunFailed, OSError) as error:
        print(f"auxtasks: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError as error:
        print(f"auxtasks: error: out of memory. {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("auxtasks: stopped. The same command goes on from what was saved.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    if command.json:
        print(to_json(printout.data))
    else:
        show(printout.display, sys.stdout)
    return printout.status
