"""A run's log and result say what happened, and nothing that a user does to its folder loses work silently."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from auxtasks import UsageError
from auxtasks_benchmarks import load_comparison
from auxtasks_hosts.dqn import Settings, Trainer, train
from auxtasks_hosts.training.results import seed_result
from auxtasks_hosts.training.run import TrainingRun

TINY = {"warmup": 20, "hidden": (4,), "batch_size": 4, "log_every": 40, "eval_episodes": 1}


@pytest.fixture(scope="module")
def trainer():
    return Trainer("tabular/chain", settings=TINY | {"time_limit": 5})


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_that_ends_between_two_rows_logs_a_last_one_which_an_extension_replaces(trainer, tmp_path):
    short = trainer.run(100, out=tmp_path)
    assert [row["step"] for row in short.log] == [40, 80, 100] and short.log[-1]["episodes"] == 4
    assert trainer.run(100, out=tmp_path).log == short.log
    assert trainer.run(160, out=tmp_path).log == trainer.run(160).log


def test_the_result_follows_an_extension_that_was_interrupted_in_its_evaluation(trainer, tmp_path, monkeypatch):
    trainer.run(80, out=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingRun, "evaluate", lambda self: (_ for _ in ()).throw(KeyboardInterrupt))
        trainer.run(320, out=tmp_path)
    assert load_comparison(tmp_path).runs[0].curves["train_return"][0][-1] == 80
    trainer.run(320, out=tmp_path)
    assert json.loads((tmp_path / "result.json").read_text())["steps"] == 320
    assert load_comparison(tmp_path).variants[0].steps == 320


@pytest.mark.parametrize("steps", [40, 160, 400])
def test_a_finished_run_whose_checkpoints_were_removed_is_left_alone(trainer, tmp_path, steps):
    trainer.run(160, out=tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    before = files(tmp_path)
    with pytest.raises(UsageError, match="checkpoints have been removed"):
        trainer.run(steps, out=tmp_path)
    assert files(tmp_path) == before and load_comparison(tmp_path).runs[0].metrics["train_return"] is not None


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text("nonsense\n")], ids=["removed", "damaged"])
def test_a_lost_log_comes_back_from_the_checkpoint(trainer, tmp_path, harm):
    trainer.run(80, out=tmp_path)
    harm(tmp_path / "metrics.jsonl")
    assert trainer.run(160, out=tmp_path).log == trainer.run(160).log


def test_a_format1_run_without_its_log_has_no_training_mean(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "stored/format1/python", tmp_path / "run")
    (folder / "metrics.jsonl").unlink()
    settings = json.loads((folder / "run.json").read_text())["settings"]["agent"]
    train("CartPole-v1", "random_cumulants(heads=2, gradient_share=None)", steps=400, settings=settings, out=folder)
    assert load_comparison(folder).runs[0].metrics["train_return"] is None


class Stalls(gymnasium.Env):
    """Costs 1 a step. Its first 20 episodes last 5 steps, and the next one never ends."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)
    steps = 0

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, -1.0, self.steps <= 100 and self.steps % 5 == 0, False, {}


def test_an_agent_that_stops_ending_episodes_does_not_keep_its_last_good_mean(tmp_path):
    train(Stalls, steps=1600, settings=Settings(**TINY), out=tmp_path)
    # A quarter of the run earned -5 an episode. The rest belongs to episodes that have reached -300.
    assert load_comparison(tmp_path).runs[0].metrics["train_return"] == pytest.approx(0.25 * -5 + 0.75 * -300)


def test_an_episode_of_ordinary_length_that_is_cut_off_changes_nothing():
    log = [
        {"step": 100 * (i + 1), "episodes": i % 5 == 4, "train_return": 500 if i % 5 == 4 else None} for i in range(24)
    ]
    summary = {"steps": 2400, "updates": 0, "eval_return": 0, "representation": {}, "steps_per_second": 1}
    unfinished = {"unfinished_episodes": np.array([[400, 400]])}
    assert seed_result(0, summary | unfinished, log, "q").metrics["train_return"] == 500


@pytest.mark.parametrize(
    ("settings", "warning"),
    [({"warmup": 1000}, "end within the warm-up"), ({"replay_size": 2}, "batch of 4 is larger than the replay of 2")],
)
def test_a_run_that_cannot_learn_properly_says_so(settings, warning, caplog):
    train("tabular/chain", steps=40, settings=TINY | settings)
    assert warning in caplog.text


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
def test_a_failed_write_names_its_file(trainer, tmp_path):
    trainer.run(40, out=tmp_path)
    (tmp_path / "result.json.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"cannot write .*result\.json: No space"):
        trainer.run(80, out=tmp_path)
