"""What a worker must not lose: its warnings, and its checkpoints."""

import concurrent.futures
import types
from pathlib import Path

import pytest

from auxtasks import Registry, UsageError
from auxtasks_benchmarks import Study, cluster, compare, jobs
from auxtasks_hosts.training.run import TrainingRun

TINY = {"warmup": 20, "hidden": (4,), "batch_size": 4, "log_every": 40, "eval_episodes": 1, "checkpoint_every": 40}
PLUGIN = """
import jax
from auxtasks import AuxTask

class Detached(AuxTask):
    def loss(self, step):
        return jax.lax.stop_gradient(step.features).sum()

def auxtasks_metrics():
    return {"fragile": lambda features: 1 / 0}
"""


@pytest.mark.slow
def test_warnings_come_back_from_workers(tmp_path, caplog):
    (tmp_path / "ideas.py").write_text(PLUGIN)
    study = Study(envs="tabular/chain", hosts="dqn", contenders="detached", seeds=1, steps=80, agent=TINY)
    runs = compare(study, workers=2, registry=Registry(tmp_path / "ideas.py"), progress=False).runs
    assert "'detached' sent no gradient" in caplog.text and "metric fragile is broken" in caplog.text
    assert any("sent no gradient" in warning for warning in runs[1].warnings)


@pytest.mark.parametrize("shared_disk", [True, False])
@pytest.mark.slow
def test_a_remote_run_that_is_tried_again_goes_on_from_its_checkpoint(tmp_path, monkeypatch, shared_disk):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "worker"))
    if not shared_disk:
        monkeypatch.setattr(jobs, "_sees_the_folder", lambda folder, mark: False)
    save, saved_at = TrainingRun._save, []

    def save_and_die_once(run):
        save(run)
        saved_at.append(run.loop.step)
        if len(saved_at) == 2:
            raise SystemExit

    monkeypatch.setattr(TrainingRun, "_save", save_and_die_once)
    study = Study(envs="tabular/chain", hosts="dqn", contenders=(), seeds=1, steps=160, agent=TINY)
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        attempts = [compare(study, out=tmp_path / "study", scheduler=executor, progress=False) for _ in range(2)]
    assert [each.runs[0].status for each in attempts] == ["failed", "ok"] and saved_at == [40, 80, 120, 160]
    assert any(Path(tmp_path).glob("study/dqn/*/seed0/checkpoints")) == shared_disk
    assert not any(Path(tmp_path).glob("worker/auxtasks/checkpoints/*"))


def test_a_dask_worker_refuses_a_run_that_its_limit_would_kill(monkeypatch):
    import distributed

    worker = types.SimpleNamespace(memory_manager=types.SimpleNamespace(memory_limit=4e9))
    monkeypatch.setattr(distributed, "get_worker", lambda: worker)
    cluster.require_worker_memory(1_000_000_000)
    with pytest.raises(UsageError, match="--memory-limit 0"):
        cluster.require_worker_memory(7_100_000_000)
