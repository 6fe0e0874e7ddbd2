"""The wheel, and a package that it writes, from outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_wheel_writes_a_package_that_installs_passes_its_test_and_runs_on_both_hosts(tmp_path):
    site = tmp_path / "site"

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    python(*install, ROOT)
    roots = {path.name for path in site.iterdir() if (path / "py.typed").exists()}
    assert roots == {"auxtasks", "auxtasks_hosts", "auxtasks_plugins", "auxtasks_benchmarks"}
    assert python("-c", "import auxtasks_hosts; print(auxtasks_hosts.__file__)").startswith(str(site))

    python("-m", "auxtasks", "new", "My Idea")
    python(*install, tmp_path / "My Idea")
    assert "1 passed" in python("-m", "pytest", "My Idea")
    compare = "-m auxtasks compare --env tabular/chain --task my_idea --seeds 1 --steps 1200 --workers 1 --json"
    runs = [run for run in json.loads(python(*compare.split()))["runs"] if run["task"] == "my_idea"]
    assert [(run["host"], run["status"]) for run in runs] == [("tabular", "ok"), ("dqn", "ok")]
    assert runs[1]["metrics"]["gradient_share"] > 0
