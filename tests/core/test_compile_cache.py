"""The command's cache of compiled programs survives failed and interrupted writes."""

import os
import subprocess
import sys
import zlib

import filelock
import pytest

KEY = "jit_f-" + "0" * 64

# The command sets the cache up, and two small programs then stand in for its work.
SCRIPT = """
import resource, signal, sys
from auxtasks import cli, commands

def compile_some(self):
    import jax
    if sys.argv[2] == "full disk":
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    for power in (2, int(sys.argv[1])):
        jax.jit(lambda x: x**power)(1.0)
    return cli.Printout(None, [])

commands.auxtasks_commands()["list"].run = compile_some
sys.exit(cli.main(["list"]))
"""


@pytest.fixture
def command(tmp_path):
    """Run a command with a cache of its own, for its stderr."""
    variables = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    variables |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "programs")}

    def run(power, disk="sound"):
        arguments = [sys.executable, "-c", SCRIPT, str(power), disk]
        return subprocess.run(arguments, env=variables, capture_output=True, text=True, check=True).stderr

    return run


def whole_programs(folder):
    programs = list(folder.glob("*-cache"))
    assert all(path.stat().st_size > 100 for path in programs)
    return programs


def test_a_damaged_cache_heals(command, tmp_path):
    command(3)
    first, second = whole_programs(tmp_path / "programs")
    first.write_bytes(first.read_bytes()[:50])
    second.with_name(second.name.replace("-cache", "-atime")).unlink()
    assert "cache" not in command(3) + command(4)
    assert len(whole_programs(tmp_path / "programs")) == 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_failed_write_is_quiet_and_leaves_no_harm(command, tmp_path):
    assert "cache" not in command(3, "full disk") + command(3)
    assert len(whole_programs(tmp_path / "programs")) == 2


def test_a_program_that_is_being_written_is_left_alone(tmp_path):
    from auxtasks import compile_cache

    program, other = tmp_path / f"{KEY}-cache", tmp_path / "someone-elses-cache"
    for path in (program, other):
        path.write_bytes(zlib.compress(b"program")[:-2])
    with filelock.FileLock(tmp_path / ".lockfile"):
        compile_cache.repair(tmp_path)
    assert program.exists()
    compile_cache.repair(tmp_path)
    assert not program.exists() and other.exists()


def test_a_program_is_checked_once_unless_it_changes(tmp_path, monkeypatch):
    from auxtasks import compile_cache

    program = tmp_path / f"{KEY}-cache"
    program.write_bytes(zlib.compress(b"program"))
    (tmp_path / ".checked.json").write_text('{"cut')
    compile_cache.repair(tmp_path)
    monkeypatch.setattr(compile_cache, "_is_whole", lambda program: False)
    compile_cache.repair(tmp_path)
    assert program.exists()
    program.write_bytes(b"")
    compile_cache.repair(tmp_path)
    assert not program.exists()
