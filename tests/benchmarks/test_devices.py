"""Which device each run gets, and how workers share GPUs. No test here needs one."""

import json
import os
import subprocess
import sys

import pytest

from auxtasks import Registry, UsageError
from auxtasks.devices import Gpu
from auxtasks_benchmarks import Study, compare, load_comparison, placement, storage, workers
from auxtasks_benchmarks.plan import plan

CARDS = (Gpu("3", "a card", 80 * 10**9), Gpu("5", "a card", 80 * 10**9))
TINY = {"warmup": 20, "hidden": (4,), "batch_size": 4, "eval_episodes": 1}
ENVS = ["tabular/chain", "gymnax/Breakout-MinAtar", "CartPole-v1", "ALE/Pong-v5"]


@pytest.fixture
def two_gpus_and_four_cores(monkeypatch):
    monkeypatch.setattr(placement, "local_gpus", lambda: CARDS)
    for module in (placement, workers):
        monkeypatch.setattr(module, "usable_cores", lambda: 4)


@pytest.fixture(scope="module")
def planned():
    return plan(Study(envs=ENVS, contenders=(), steps=100, agent=TINY), Registry(), storage.Contents(), progress=False)


@pytest.mark.parametrize(
    "seeds, device, on_gpu",
    [
        (5, "auto", ["ALE/Pong-v5"]),
        (16, "auto", ["gymnax/Breakout-MinAtar", "ALE/Pong-v5"]),
        (200, "auto", ["tabular/chain", "gymnax/Breakout-MinAtar", "ALE/Pong-v5"]),
        (200, "cpu", []),
        (1, "gpu", ENVS),
    ],
)
def test_a_gpu_is_used_where_it_is_faster(two_gpus_and_four_cores, planned, seeds, device, on_gpu):
    planned.contents.seeds[:] = range(seeds)
    placement.place(planned, placement.Machines(device=device), {})
    assert [(each.host, each.env) for each in planned.contents.variants if each.device == "gpu"] == [
        ("dqn", env) for env in on_gpu
    ]


@pytest.mark.parametrize("env, seeds, sizes", [(ENVS[1], 9, [5, 4]), (ENVS[1], 300, [100] * 3), (ENVS[3], 3, [1] * 3)])
def test_batches_fill_every_gpu(two_gpus_and_four_cores, planned, env, seeds, sizes):
    machines = placement.Machines(device="gpu")
    placement.place(planned, machines, {})
    variant = next(each for each in planned.contents.variants if each.env == env)
    batches = placement.in_batches(planned, machines, [placement.Batch(variant, dict.fromkeys(range(seeds)))])
    assert [len(batch.seeds) for batch in batches] == sizes
    assert [seed for batch in batches for seed in batch.seeds] == list(range(seeds))


def test_a_replay_is_held_against_the_cards_memory(monkeypatch, planned):
    monkeypatch.setattr(placement, "local_gpus", lambda: (Gpu("0", "a small card", 1000),))
    machines = placement.Machines(device="gpu")
    placement.place(planned, machines, {})
    with pytest.raises(UsageError, match="the GPU's memory"):
        placement.require_gpu_room(planned, machines, planned.contents.variants)


def test_each_worker_gets_a_share_of_one_gpu():
    def variables(_, progress):
        return os.environ["CUDA_VISIBLE_DEVICES"], float(os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"])

    shares = workers.worker_variables(3, CARDS)
    assert [each["CUDA_VISIBLE_DEVICES"] for each in shares] == ["3", "5", "3"]
    assert [float(each["XLA_PYTHON_CLIENT_MEM_FRACTION"]) for each in shares] == [0.425, 0.85, 0.425]
    with workers.LocalExecutor(shares[1:2]) as executor:
        assert executor.submit(variables, None).result() == ("5", 0.85)


@pytest.mark.slow
def test_runs_are_never_compared_across_devices(tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "local_gpus", lambda: CARDS)
    study = Study(envs="tabular/chain", hosts="dqn", contenders=(), seeds=1, steps=40, agent=TINY)
    options = {"out": tmp_path / "study", "workers": 1, "progress": False}
    compare(study, **options)
    with pytest.raises(UsageError, match="made on a CPU"):
        compare(study, seeds=2, device="gpu", **options)
    # So many seeds would otherwise move it to a GPU.
    assert {run.device[:3] for run in compare(study, seeds=8, **options).runs} == {"cpu"}

    compare(study, **options | {"out": tmp_path / "other"})
    stored = tmp_path / "other" / storage.PLAN
    stored.write_text(stored.read_text().replace('"device": "cpu"', '"device": "gpu"'))
    assert len(load_comparison(tmp_path / "study", tmp_path / "other").by_env("dqn")) == 2
    monkeypatch.setattr(placement, "local_gpus", lambda: ())
    with pytest.raises(UsageError, match="made on a GPU"):
        compare(study, seeds=2, **options | {"out": tmp_path / "other"})


@pytest.mark.parametrize("command", ["train", "compare"])
def test_asking_for_a_missing_gpu_names_the_extra(cli, monkeypatch, command):
    if placement.local_gpus():
        pytest.skip("this machine has a GPU")
    status, _, error = cli(command, "--env", "tabular/chain", "--task", "rem", "--device", "gpu")
    assert status == 2 and "auxtasks[cuda]" in error


@pytest.mark.slow
def test_a_run_keeps_to_the_device_that_its_caller_chose():
    script = f"""
import jax
from auxtasks_hosts.dqn import train
with jax.default_device(jax.devices("cpu")[1]):
    params = train("tabular/chain", steps=40, settings={TINY}).params
print([leaf.device.id for leaf in jax.tree.leaves(params)])
"""
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    printed = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, check=True).stdout
    assert set(json.loads(printed)) == {1}
