"""Running studies: in workers, on a cluster, after a kill, and into reports."""

import concurrent.futures
import contextlib
import csv
import html.parser
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from auxtasks import Registry
from auxtasks_benchmarks import Study, compare, dry_run, load_comparison, report
from auxtasks_benchmarks.reporting.formats import as_csv, as_latex, as_markdown
from auxtasks_benchmarks.reporting.tables import Table
from auxtasks_benchmarks.statistics import Estimate
from auxtasks_hosts.dqn import Settings, load_run

PLUGIN = """
import os, pathlib, time, jax, jax.numpy as jnp
from auxtasks import AuxTask, Unsupported, ValueTask

class Idea(ValueTask):
    note: str = ""

    def cumulant(self, step):
        print("a task that chatters")
        return step.batch.reward[:, None] + 1

class Late(AuxTask):
    def init(self, key, spec):
        if spec.obs_shape == ():
            raise Unsupported("it needs observations")

    def loss(self, step):
        return step.features.sum() * jnp.where(step.count < 5, 0, jnp.nan)

class Crash(Late):
    def loss(self, step):
        jax.debug.callback(lambda: os._exit(3))
        return step.features.sum()

class Slow(ValueTask):
    def loss(self, step):
        if "DOOMED" in os.environ:
            jax.debug.callback(stall, step.count)
        return super().loss(step)

def stall(count):
    if count == 9:
        pathlib.Path(os.environ["DOOMED"]).touch()
        time.sleep(200)
"""
QUICK = ["--steps", "400", "--warmup", "100", "--hidden", "8", "--eval-episodes", "2"]
SETTINGS = Settings(warmup=100, hidden=(8,), eval_episodes=2)
ODD = "idea(note='<b>[bold]$x^$, =1|')"


def auxtasks(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "auxtasks", *map(str, arguments)], text=True, **options)


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def outcomes(runs):
    return [(run.task, run.seed, run.metrics | {"steps_per_second": 0}, run.curves) for run in runs]


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


@pytest.mark.slow
def test_a_killed_study_resumes_grows_outlives_failures_and_is_reported(cli):
    Path("ideas.py").write_text(PLUGIN)
    command = ["compare", "--env", "tabular/chain", *QUICK, "--plugin", "ideas.py", "--task", ODD, "--out", "run"]
    with auxtasks(*command, "--seeds", 2, "--workers", 1) as killed:
        wait_for(lambda: list(Path("run").glob("dqn/*/seed0.json")))
        killed.kill()
    before = {path: path.stat().st_mtime_ns for path in Path("run").glob("dqn/*/seed*.json")}
    assert "have not finished" in load_comparison("run").notes[-1]

    command += ["--task", "crash", "--task", "late", "--seeds", 2, "--json"]
    with auxtasks(*command, "--workers", 2, stdout=subprocess.PIPE) as grown:
        result = json.load(grown.stdout)
    assert grown.returncode == 1 and before == {path: path.stat().st_mtime_ns for path in before}
    cells = [(host, task, "ok") for host in ("tabular", "dqn") for task in ("q", ODD)]
    cells += [("dqn", "crash", "failed"), ("dqn", "late", "failed")]
    assert [(x["host"], x["task"], x["status"]) for x in result["runs"]] == [cell for cell in cells for _ in range(2)]
    with Path("run/results.csv").open(newline="") as file:
        assert [row["task"] for row in csv.DictReader(file)] == [run["task"] for run in result["runs"]]
    assert "it needs observations" in result["notes"][0] and "FAILED: late" in Path("run/tables.txt").read_text()
    page = Page("run/report/report.html")
    assert "b" not in page.tags and ODD in page.text and any("FAILED: crash" in text for text in page.text)
    assert (
        all(link.startswith(("#", "data:")) for link in page.links)
        and Path("run/report/figures/intervals.pdf").exists()
    )

    train = ["train", "--env", "tabular/chain", *QUICK, "--seed", 1, "--json", "--out"]
    alone = json.loads(cli(*train, "alone")[1])
    assert result["runs"][5]["metrics"]["eval_return"] == alone["eval_return"]
    assert load_run(next(Path("run").glob("dqn/*_q-*/seed1"))).step == 400
    assert cli(*train, "cut", "--time-limit", 7)[0] == 0
    joined = load_comparison("run", "alone", "cut")
    assert list(joined.by_env("dqn")) == ["tabular/chain", "tabular/chain #2"]
    assert [len(joined.runs_of("dqn", env, "q")) for env in joined.by_env("dqn")] == [2, 1]
    assert "Verdict" in Page(report("alone", "cut")).text
    assert [cli("report", *wrong)[0] for wrong in (["nowhere"], ["run", "--out", "alone"])] == [2, 2]

    def pending():
        return {x["task"] for x in json.loads(cli(*command, "--dry-run")[1])["runs"] if x["status"] == "pending"}

    assert pending() == {"crash", "late"}
    Path("ideas.py").write_text(PLUGIN.replace("+ 1", "+ 2"))
    assert pending() == {"crash", "late", ODD}


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_local_results(tmp_path):
    import distributed

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/ideas.py").write_text(PLUGIN)
    (tmp_path / "mine/maze.txt").write_text("S..\n.#.\n..G\n")
    address_file, began = tmp_path / "scheduler.json", tmp_path / "began"
    study = {"seeds": 3, "steps": 400, "settings": SETTINGS, "registry": Registry(tmp_path / "mine/ideas.py")}
    # The workers can have the plugin only from the jobs.
    (tmp_path / "mine/ideas.py").unlink()
    envs = [f"tabular/{tmp_path}/mine/maze.txt"]

    with contextlib.ExitStack() as stack:

        def dask(*arguments, **environment):
            command = [Path(sys.executable).with_name("dask"), *arguments, "--host", "127.0.0.1", "--no-dashboard"]
            command += ["--scheduler-file", address_file, "--dashboard-address", "127.0.0.1:0"]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment))
            stack.callback(process.kill)
            return process

        dask("scheduler", "--port", "0")
        wait_for(lambda: address_file.exists() and address_file.read_text().endswith("}"))
        address = json.loads(address_file.read_text())["address"]
        doomed = dask("worker", "--nthreads", "1", "--no-nanny", DOOMED=str(began))
        dask("worker", "--nthreads", "1", "--no-nanny")
        with distributed.Client(address) as client:
            client.wait_for_workers(2)
        with concurrent.futures.ThreadPoolExecutor() as thread:
            killing = thread.submit(lambda: (wait_for(began.exists), doomed.kill()))
            remote = compare(["slow"], envs, scheduler=address, progress=False, **study)
            killing.result()
    assert {run.status for run in remote.runs} == {"ok"} and len(remote.runs) == 12
    assert outcomes(remote.runs) == outcomes(compare(["slow"], envs, workers=1, progress=False, **study).runs)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (as_csv, "'=a_b|<i>&50%\\x,0.5,-1,2"),
        (as_markdown, r"| =a\_b\|\<i\>\&50%\\x | 0.5 [-1, 2] |"),
        (as_latex, r"=a\_b\textbar{}\textless{}i\textgreater{}\&50\%\textbackslash{}x & 0.5 {[}$-$1, 2{]} \\"),
    ],
)
def test_a_name_stays_text(write, expected):
    table = Table("key", "Title", ["agent", "score"], {"": [["=a_b|<i>&50%\\x", Estimate(0.5, -1, 2)]]}, "")
    assert expected in write(table).splitlines()


@pytest.mark.parametrize("folder", sorted(Path(__file__).parents[1].glob("stored/study*")), ids=lambda path: path.name)
def test_a_study_stored_by_an_earlier_release_opens_with_nothing_left_to_run(folder, tmp_path):
    """The folders were written by the release of their format. Never write them again: add new ones."""
    out = shutil.copytree(folder, tmp_path / "study")
    stored = [json.loads(path.read_text()) for path in out.glob("*/*/seed0.json")]
    opened = [run.summary() for run in load_comparison(out).runs]
    assert len(opened) == 4 and all(run in stored for run in opened)
    agent = Settings(hidden=(4,), warmup=20, batch_size=4, log_every=40, eval_episodes=1)
    study = Study(
        envs="tabular/chain(states=6)", contenders="random_cumulants(heads=2)", seeds=1, steps=80, agent=agent
    )
    assert [run["status"] for run in dry_run(study, out=out)[0]] == ["finished"] * 4
