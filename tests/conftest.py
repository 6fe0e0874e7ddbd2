import json
import os
from pathlib import Path

import hypothesis
import pytest

from auxtasks import compile_cache

# Tests run side by side, and BLAS threads that spin while they wait would starve the others.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# The commands' compiled programs, which must not go into the home folder of whoever runs the tests.
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".pytest_cache")

# Many tests, and the processes that they start, compile the same programs.
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["XDG_CACHE_HOME"] + "/jax"
os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(1 << 29)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
compile_cache.repair(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]))
# Nearly all of the tests' time goes on compiling programs that then run briefly.
# test_as_shipped.py tests with the optimiser on.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    default = Path(__file__).with_name("tabular.json")
    parser.addoption("--cases", type=Path, default=default, help="reference cases, in the format of tabular.json")


def pytest_generate_tests(metafunc):
    if "reference_case" in metafunc.fixturenames:
        cases = json.loads(metafunc.config.getoption("--cases").read_bytes())["cases"]
        metafunc.parametrize("reference_case", cases, ids=[case["id"] for case in cases])


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, from an empty folder, for (status, stdout, stderr)."""
    from auxtasks.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
