"""Seeds that train in one program, against the same seeds trained one at a time."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

from auxtasks import AuxTask, memory
from auxtasks_benchmarks import Study, compare
from auxtasks_hosts.training import collect, seed_batch
from auxtasks_hosts.training.run import TrainingRun

SHARED = {"hidden": (8,), "log_every": 80, "eval_episodes": 2, "checkpoint_every": 160}
REPLAY = SHARED | {"warmup": 40, "batch_size": 8, "target_every": 40}
ROLLOUTS = SHARED | {"num_envs": 2, "rollout_steps": 16, "epochs": 1, "minibatches": 2}


def runs_of(study, **options):
    return compare(study, workers=1, progress=False, **options).runs


def assert_alike(first, second):
    for one, other in zip(first, second, strict=True):
        assert (one.task, one.seed, one.status) == (other.task, other.seed, "ok"), one.error
        np.testing.assert_allclose(one.features, other.features, atol=1e-4)
        assert one.curves.keys() == other.curves.keys()
        for name in one.curves.keys() & {"train_return", "feature_norm", "gradient_share"}:
            np.testing.assert_allclose(*(np.array(run.curves[name], float) for run in (one, other)), rtol=1e-3)


def small_study(**changes):
    usual = {"envs": "tabular/chain", "hosts": "dqn", "contenders": (), "seeds": 3, "steps": 400, "agent": REPLAY}
    return Study(**usual | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"contenders": "past_policies(heads=2)"},
        pytest.param({"hosts": "ppo", "envs": "gymnax/Pendulum-v1", "agent": ROLLOUTS}, marks=pytest.mark.slow),
        pytest.param({"pretrain": {"env": "tabular/chain", "steps": 120, "agent": REPLAY}}, marks=pytest.mark.slow),
    ],
    ids=["dqn", "ppo", "pretraining"],
)
def test_seeds_give_together_what_they_give_alone(changes):
    study = small_study(**changes)
    together = runs_of(study, seeds_together=3)
    assert_alike(together, runs_of(study))
    assert not np.allclose(together[0].features, together[1].features)


def test_seeds_learn_from_a_dataset_together(tmp_path):
    collect("tabular/chain", steps=200, out=tmp_path / "play.npz")
    study = small_study(data=str(tmp_path / "play.npz"), agent=SHARED | {"batch_size": 8})
    assert_alike(runs_of(study, seeds_together=3), runs_of(study))


@pytest.mark.slow
def test_a_killed_batch_resumes_even_if_only_some_seeds_were_saved(tmp_path, monkeypatch):
    save, saved = TrainingRun._save, []

    def save_and_die_once(run):
        save(run)
        saved.append((run.loop.seed, run.loop.step))
        if len(saved) == 4:
            raise KeyboardInterrupt

    whole = runs_of(small_study())
    monkeypatch.setattr(TrainingRun, "_save", save_and_die_once)
    with pytest.raises(KeyboardInterrupt):
        runs_of(small_study(), seeds_together=3, out=tmp_path)
    assert_alike(runs_of(small_study(), seeds_together=3, out=tmp_path), whole)
    assert sorted(saved) == [(seed, step) for seed in range(3) for step in (160, 320, 400)]
    for log in tmp_path.glob("dqn/*/seed*/metrics.jsonl"):
        assert [json.loads(line)["step"] for line in log.read_text().splitlines()] == [80, 160, 240, 320, 400]


class Unlucky(AuxTask):
    """Turns NaN in the seeds whose one parameter is drawn negative."""

    def init(self, key, spec):
        return spec.mlp(key, 1, 1).kernels[0]

    def loss(self, step):
        return 1e-3 * jnp.sqrt(step.params).sum() * step.features.mean()


@pytest.mark.slow
def test_a_seed_that_turns_nan_fails_alone():
    study = small_study(contenders=[Unlucky()], seeds=4)
    together, alone = runs_of(study, seeds_together=4), runs_of(study)
    assert [run.status for run in together] == [run.status for run in alone]
    assert {run.status for run in together[4:]} == {"ok", "failed"}
    assert all("'unlucky'" in run.error for run in together if run.status == "failed")
    assert_alike(*([run for run in runs if run.status == "ok"] for runs in (together, alone)))


def test_a_batch_that_does_not_fit_is_split(monkeypatch):
    sizes = []

    def room_for_two(what, needed, free, advice):
        if what.endswith(" seeds"):
            sizes.append(int(what.split()[0]))
            if sizes[-1] > 2:
                raise memory.NoRoom(what)

    monkeypatch.setattr(seed_batch.memory, "require_room", room_for_two)
    assert_alike(runs_of(small_study(seeds=4), seeds_together=4), runs_of(small_study(seeds=4)))
    assert sizes == [4, 2, 2]
