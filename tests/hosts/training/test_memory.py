"""What is really free, and the refusals of what could not fit in it."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

from auxtasks import UsageError, memory
from auxtasks_benchmarks import workers
from auxtasks_hosts import tabular
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.dqn import Arena, Settings, Trainer
from auxtasks_hosts.training import limits

GB = 10**9
V2 = "1 0 0:1 {root} {mount} rw - cgroup2 cgroup2 rw"
V1 = "1 0 0:1 {root} {mount} rw shared:1 - cgroup cgroup rw,cpu,memory"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with 16 GB free and 64 cores, whose cgroups a test may lay out."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=16 * GB))
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 64)
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)

    def lay_out(mount, membership, groups, root="/"):
        (tmp_path / "mountinfo").write_text(mount.format(root=root, mount=tmp_path / "groups"))
        (tmp_path / "cgroup").write_text(membership)
        for group, files in groups.items():
            (tmp_path / "groups" / group).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (tmp_path / "groups" / group / name).write_text(f"{content}\n")

    return lay_out


def v2(limit, used, cached=0):
    statistics = f"active_file {cached // 2}\ninactive_file {cached // 2}"
    return {"memory.max": limit, "memory.current": used, "memory.stat": statistics}


def v1(limit, used, cached=0):
    statistics = f"total_active_file {cached // 2}\ntotal_inactive_file {cached // 2}"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": statistics}


@pytest.mark.parametrize(
    ("layout", "free"),
    [
        ((V2, "0::/", {"": v2("max", GB)}), 16),
        ((V2, "0::/", {"": v2(4 * GB, 4 * GB, cached=3 * GB)}), 3),
        ((V2, "0::/", {"": v2("max", GB) | {"memory.high": 3 * GB}}), 2),
        ((V2, "0::/job/step/task", {"job": v2(8 * GB, 3 * GB), "job/step/task": v2("max", GB)}), 5),
        ((V1, "4:cpu,memory:/job/step", {"job": v1(8 * GB, 5 * GB, 2 * GB), "job/step": v1(2**63, GB)}), 5),
        ((V1, "4:cpu,memory:/docker/abc", {"": v1(2 * GB, GB)}, "/docker/abc"), 1),
        ((V2, "0::/", {"": v2(GB, 2 * GB)}), 0),
    ],
)
def test_the_tightest_cgroup_decides_what_is_free(machine, layout, free):
    machine(*layout)
    assert memory.available_memory() == memory.device_memory() == free * GB


@pytest.mark.parametrize(
    ("layout", "count"),
    [
        ((V2, "0::/", {}), 10),
        ((V2, "0::/job", {"job": v2(5 * GB, 0)}), 3),
        ((V2, "0::/job/step", {"job": {"cpu.max": "150000 100000"}, "job/step": {"cpu.max": "max 100000"}}), 2),
        ((V1, "4:cpu,memory:/job", {"job": {"cpu.cfs_quota_us": 400, "cpu.cfs_period_us": 100}}), 4),
        ((V1, "4:cpu,memory:/job", {"job": {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100}}), 10),
    ],
)
def test_the_default_workers_fit_the_cgroups(machine, layout, count):
    machine(*layout)
    assert workers.default_workers(replay_bytes=0) == count


def test_a_replay_is_held_against_a_containers_limit(machine):
    machine(V2, "0::/", {"": v2(2 * GB, 0)})
    with pytest.raises(UsageError, match=r"replay .* needs 2\.9 GB, but 2\.0 GB are free"):
        Trainer("CartPole-v1", settings=Settings(replay_size=10**8))


def test_only_the_compiled_loops_replay_is_held_against_a_gpu(machine, monkeypatch):
    on_device, on_host = (
        Trainer(env, settings=Settings(replay_size=10**8), check_memory=False).loop
        for env in ("tabular/chain", "CartPole-v1")
    )
    gpu = types.SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 3 * GB, "bytes_in_use": 2 * GB})
    monkeypatch.setattr(jax, "local_devices", lambda backend: [gpu])
    limits.require_room_to_train(on_host)
    with pytest.raises(UsageError, match=r"but 1\.0 GB are free"):
        limits.require_room_to_train(on_device)


@pytest.mark.parametrize(
    ("task", "settings", "complaint"),
    [
        ((), {"hidden": (65536, 65536)}, r"4,297,\S+ parameters needs 154\.7 GB.* the encoder"),
        ("ensemble(heads=100000)", {"hidden": (8192,)}, "largest part is task 'ensemble'"),
        ("ensemble(heads=100000)", {"batch_size": 65536}, "Lower --batch-size"),
        ((), {"hidden": (65536,), "num_envs": 65536}, "Lower --num-envs"),
        ((), {"hidden": (65536,), "eval_episodes": 100_000}, "Lower --eval-episodes"),
        ((), {"num_envs": 65536, "batch_size": 65536}, "raise --update-every"),
    ],
)
@pytest.mark.slow
def test_an_agent_that_cannot_fit_is_refused_from_its_shapes(machine, task, settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        Trainer("tabular/chain", task, settings=Settings(**settings))


def test_too_many_emulators_are_refused(machine):
    with pytest.raises(UsageError, match="running 65,536 envs needs"):
        Trainer("ALE/Pong-v5", settings=Settings(num_envs=65536))


def test_a_program_that_cannot_fit_is_never_called(machine):
    outer_product = Compiler()(lambda x: jnp.outer(x, x))
    with pytest.raises(UsageError, match=r"needs 4,000\.0 GB"):
        outer_product(np.ones(10**6, np.float32))


@pytest.mark.parametrize("observation", ["one_hot", "pixels"])
def test_a_huge_grid_is_refused_with_what_would_work(observation):
    with pytest.raises(UsageError, match="--observation coordinates"):
        Arena("tabular/grid(rows=600, columns=600)", Settings(observation=observation))


@pytest.mark.parametrize(
    ("task", "features", "complaint"),
    [
        ("q", 100_000, r"26 snapshots .* \(2\.2 GB\)"),
        ("q", 50_000, r"50,000 features .* needs 100\.0 GB"),
        ("ensemble(heads=100000)", 1000, "fewer times, features or heads"),
    ],
)
def test_a_flow_that_cannot_fit_is_refused_from_its_shapes(machine, task, features, complaint):
    with pytest.raises(UsageError, match=complaint):
        tabular.flow("four_rooms", task, features=features)
