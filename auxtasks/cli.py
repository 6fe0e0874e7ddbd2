"""The ``auxtasks`` command. Subcommands come from plugins; this module must not import jax."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import platform
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import platformdirs
import tyro
from rich.console import RenderableType

from auxtasks.errors import RunFailed, UsageError
from auxtasks.hooks import Plugins
from auxtasks.output import show, to_json


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a command prints: ``data`` under ``--json``, otherwise ``display``."""

    data: Any
    display: Sequence[RenderableType]
    status: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Command:
    """A subcommand. Its fields are its flags, and its docstring is its help."""

    plugin: Annotated[tyro.conf.UseAppendAction[tuple[Path, ...]], tyro.conf.arg(metavar="FILE.py")] = ()
    """A Python file whose task classes need no packaging: MyIdea is my_idea. May be repeated."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON value on stdout, and nothing else."""

    def run(self) -> Outcome:
        raise NotImplementedError


def _keep_compiled_programs() -> None:
    """Through the environment, which jax reads on import, workers inherit, and a user may have set already."""
    # A folder for each machine, since a cluster's nodes share a home but not a kind of processor.
    folder = platformdirs.user_cache_path("auxtasks") / platform.node()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if "jax" not in sys.modules and os.access(folder, os.W_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(1 << 29))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 2 for a user's mistake, 1 for a run that failed."""
    offers = Plugins("auxtasks.commands").collect("auxtasks_commands", Command)
    commands: dict[str, Any] = {name: cls for _, name, cls in offers}
    command: Command = tyro.extras.subcommand_cli_from_dict(
        commands,
        prog="auxtasks",
        description="Auxiliary tasks as composable losses: an exact tabular flow, a DQN, and comparisons.",
        args=arguments,
        config=(tyro.conf.DisallowNone,),
    )
    _keep_compiled_programs()
    # orbax logs a traceback for every error that it raises, and we report those ourselves.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    # A scheduler's SIGTERM gets the same orderly stop as Ctrl-C.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Whatever a plugin or an env prints must not mix with the result.
        with contextlib.redirect_stdout(sys.stderr):
            outcome = command.run()
    except (UsageError, RunFailed, OSError) as error:
        print(f"auxtasks: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("auxtasks: stopped. The same command goes on from what was saved.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    if command.json:
        print(to_json(outcome.data))
    else:
        show(outcome.display, sys.stdout)
    return outcome.status
