"""Collecting, reading and learning from fixed datasets."""

import json
import zipfile
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest

import toy_envs
from auxtasks import UsageError, memory
from auxtasks_hosts.training import Arena, Trainer, collect, load_dataset, load_run, pretrain, train

MAZE = "tabular/grid(rows=3, columns=4)"
SMALL = {"hidden": (16,), "batch_size": 16}


def arrays(rows=6, **changes):
    """One episode that fits CartPole. A column that is changed to None is left out."""
    obs = np.arange(4 * (rows + 1), dtype=np.float32).reshape(-1, 4)
    columns = {
        "observations": obs[:-1],
        "actions": np.arange(rows) % 2,
        "rewards": np.ones(rows),
        "next_observations": obs[1:],
        "terminals": np.zeros(rows, bool),
        "timeouts": np.zeros(rows, bool),
    }
    return {name: column for name, column in (columns | changes).items() if column is not None}


@pytest.fixture(scope="module")
def counted():
    return collect("Counter-v0", steps=300, progress=False).columns._asdict()


def test_collected_steps_are_those_of_the_env(counted):
    episode, time = counted["observations"].T.astype(int)
    np.testing.assert_array_equal(counted["next_observations"], np.c_[episode, time + 1])
    np.testing.assert_array_equal(counted["rewards"], 10 * (time + 1))
    ended = time + 1 == toy_envs.length_of(episode)
    np.testing.assert_array_equal(counted["terminals"], ended & toy_envs.terminates(episode))
    np.testing.assert_array_equal(counted["timeouts"][:-1], (ended & ~toy_envs.terminates(episode))[:-1])
    np.testing.assert_array_equal(time[1:], np.where(ended, 0, time + 1)[:-1])


def test_the_copies_of_a_compiled_env_are_kept_apart():
    columns = collect(MAZE, steps=50_001, settings={"time_limit": 7}, progress=False).columns
    ends = np.flatnonzero(columns.terminals | columns.timeouts)
    assert len(columns.actions) == 50_001 and {25_000, 50_000} <= set(ends)
    assert np.diff(ends).max() == 7
    assert set(np.abs(columns.next_observations - columns.observations)) == {0, 1, 4}
    assert not columns.observations[ends[:-1] + 1].any()
    np.testing.assert_array_equal(columns.terminals, columns.next_observations == 11)


@pytest.mark.parametrize("form", ["whole", "no successors", "no timeouts", "shuffled", "other spellings"])
def test_sequences_never_cross_episodes(counted, form):
    generator = np.random.default_rng(0)
    data = dict(counted)
    if form == "no successors":
        del data["next_observations"]
    elif form == "no timeouts":
        del data["timeouts"]
    elif form == "shuffled":
        order = np.concatenate(generator.permutation(np.arange(300).reshape(-1, 4)))
        data = {name: column[order] for name, column in data.items()}
    elif form == "other spellings":
        data["terminations"] = data.pop("terminals").astype(float)[:, None]
        data["truncations"] = data.pop("timeouts").astype(int)
        data["actions"] = data["actions"].astype(float)[:, None]
    depth, length = 3, 4
    replay = Arena("Counter-v0", {"frame_stack": depth}, data=data).data
    assert replay.buffer.size == 300 - (counted["timeouts"].sum() if form == "no successors" else 0)
    read = replay.read(replay.buffer.choose(0, generator.random(2000)), length)
    assert read.valid[:, 0].all() and read.valid[:, -1].any()
    for frames, valid, terminated, reward in zip(read.frames, read.valid, read.terminated, read.reward, strict=True):
        episode, time = frames[depth - 1].astype(int)
        for back in range(1, depth):
            frame = frames[depth - 1 - back].tolist()
            padded = frame == [0, 0] and (back > time or form == "shuffled")
            assert padded or frame == [episode, time - back]
        for ahead in np.flatnonzero(valid):
            stays = terminated[ahead] and form == "no successors"
            assert frames[depth + ahead].tolist() == [episode, time + ahead + (0 if stays else 1)]
            assert reward[ahead] == 10 * (time + ahead + 1)
        if form == "whole" and episode != counted["observations"][-1, 0]:
            assert valid.sum() == min(length, toy_envs.length_of(episode) - time)


def test_a_dropped_step_leaves_a_cut_even_if_the_next_episode_starts_at_the_same_place():
    data = arrays(observations=np.zeros((6, 4)), next_observations=None, timeouts=np.arange(6) == 2)
    assert load_dataset(data).columns.timeouts.tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": None}, "rewards is missing"),
        ({"terminations": np.zeros(6)}, "terminals and terminations"),
        ({"rewards": np.ones(5)}, "rewards has 5 rows, and observations has 6"),
        ({"rewards": np.ones((6, 2))}, r"rewards has shape \(6, 2\)"),
        ({"rewards": np.array([0, 0, np.nan, 0, 0, 0])}, "rewards holds nan in row 2"),
        ({"observations": np.full((6, 4), 1e300)}, "observations holds 1e.300 in row 0"),
        ({"next_observations": np.ones((6, 3))}, "next_observations has shape"),
        ({"actions": np.full(6, 0.5)}, "actions holds 0.5 .* discrete actions"),
        ({"actions": np.zeros((6, 2))}, "actions has shape .* discrete actions"),
        ({"actions": np.arange(6)}, "actions holds 2 in row 2, but CartPole-v1 has the discrete actions 0 to 1"),
        ({"terminals": np.full(6, 0.99)}, "terminals holds 0.99"),
        ({"observations": np.ones((6, 3)), "next_observations": None}, r"observations has shape \(3,\), but"),
        ({"observations": np.array([{}] * 6)}, "observations holds pickled"),
        ({"actions": np.array(["left"] * 6)}, "actions holds values of type"),
        ({"auxtasks_format": 2}, "format 2"),
        ({"auxtasks_format": 1, "auxtasks_env": "{"}, "auxtasks_env is damaged"),
    ],
)
def test_bad_data_is_refused(tmp_path, changes, message):
    np.savez(tmp_path / "bad.npz", **arrays(**changes))
    with pytest.raises(UsageError, match=f"bad.npz: .*{message}"):
        Trainer("CartPole-v1", data=tmp_path / "bad.npz")


def test_bad_files_and_bad_uses_are_refused(tmp_path):
    (tmp_path / "text.npz").write_text("observations")
    np.savez(tmp_path / "huge.npz", **arrays(observations=None))
    with zipfile.ZipFile(tmp_path / "huge.npz", "a") as archive, archive.open("observations.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**13, 4)})
    for name, message in [("text", "not a readable"), ("absent", "no such file"), ("huge", "observations .* GB")]:
        with pytest.raises(UsageError, match=message):
            load_dataset(tmp_path / f"{name}.npz")
    with pytest.raises(UsageError, match=r"observations holds 12 in row 0, but .* the states 0 to 11"):
        Trainer(MAZE, data=arrays(observations=np.full(6, 12), next_observations=None))
    with pytest.raises(UsageError, match="Give the env"):
        Trainer(data=arrays())
    with pytest.raises(UsageError, match="distractors come from an env"):
        pretrain(data=arrays(), tasks="random_cumulants", steps=8, settings={"distractors": 2})


def test_collect_writes_a_new_file_whole_or_not_at_all(tmp_path, monkeypatch):
    (tmp_path / "taken.npz").write_text("mine")
    with pytest.raises(UsageError, match="never overwritten"):
        collect("Counter-v0", steps=10, out=tmp_path / "taken.npz")

    def fill_the_disk(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="cannot write"):
        collect("Counter-v0", steps=10, out=tmp_path / "new.npz")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"taken.npz": "mine"}
    monkeypatch.setattr(memory, "available_memory", lambda: 10**6)
    with pytest.raises(UsageError, match="collecting 1,000,000 steps needs"):
        collect("Counter-v0", steps=10**6)


@pytest.mark.parametrize("name", toy_envs.SPACES)
def test_every_kind_of_observation_comes_back_as_it_was_played(tmp_path, name):
    dataset = collect(f"{name}-v0", steps=12, out=tmp_path / "data.npz")
    assert set(dataset.columns.actions) == {5, 6}
    played = Arena(f"{name}-v0").sample.obs
    for env in (dataset.env(), dataset.spaces):
        np.testing.assert_array_equal(Arena(env, data=tmp_path / "data.npz").sample.obs, played)


@pytest.mark.slow
def test_offline_dqn_finds_the_best_policy_in_random_play_and_that_policy_collects(cli):
    assert cli("collect", "--env", MAZE, "--steps", 3000, "--observation", "code", "--out", "data/random.npz")[0] == 0
    status, out, _ = cli(
        *("train", "--env", MAZE, "--data", "data/random.npz", "--steps", 6001, "--out", "run", "--json"),
        *("--hidden", 32, "--learning-rate", 3e-3, "--target-every", 100, "--discount", 0.8),
    )
    result = json.loads(out)
    assert (status, result["steps"], result["updates"]) == (0, 6001, 1500)
    assert result["eval_return"] == pytest.approx(result["reference_returns"][1])
    assert "train_return" not in Path("run/metrics.jsonl").read_text()
    agent = load_run("run")
    assert agent.settings.observation == "code"
    assert cli("report", "run")[0] == 0

    _, out, _ = cli("collect", "--env", MAZE, "--steps", 500, "--policy", "run", "--out", "best.npz", "--json")
    # The goal is five steps from the start.
    assert json.loads(out)["terminated_episodes"] == 100
    with np.load("best.npz", allow_pickle=False) as best:
        # Down and right tie to within rounding, so the actions' values are compared.
        values = agent.action_values(best["observations"])
        np.testing.assert_allclose(values[np.arange(500), best["actions"]], values.max(axis=1), atol=1e-5)
    status, _, error = cli("collect", "--env", "CartPole-v1", "--steps", 5, "--policy", "run", "--out", "other.npz")
    assert status == 2 and "the policy was trained on" in error


@pytest.mark.slow
def test_a_run_on_arrays_resumes_exactly_and_outlives_its_file(tmp_path, counted):
    file, out = tmp_path / "data.npz", tmp_path / "run"
    scaled = counted | {name: counted[name] / 2**20 for name in ("observations", "next_observations")}
    np.savez(file, **scaled)
    settings = SMALL | {"frame_stack": 2, "n_step": 2, "target_every": 30}
    options = {"tasks": "self_predictive(horizon=3)", "settings": settings}
    trainer = Trainer(data=file, host="pretrain", **options)
    whole = trainer.run(700)
    trainer.run(301, out=out)
    resumed = trainer.run(700, out=out)
    assert (resumed.resumed_from, resumed.updates) == (301, 175)
    jax.tree.map(np.testing.assert_array_equal, resumed.params, whole.params)

    np.savez(file, **scaled | {"rewards": counted["rewards"] + (np.arange(300) == 7)})
    with pytest.raises(UsageError, match=r"data\.content"):
        pretrain(data=file, steps=800, out=out, **options)
    file.unlink()
    stacks = trainer.arena.probes
    np.testing.assert_allclose(load_run(out).encode(stacks), whole.features, atol=1e-5)
    later = train("Counter-v0", steps=8, data=scaled, encoder_from=out, settings={"freeze_encoder": True})
    jax.tree.map(np.testing.assert_array_equal, later.params["encoder"], whole.params["encoder"])


def test_pretraining_takes_the_env_and_its_settings_from_the_file(cli):
    cli("collect", "--env", MAZE, "--steps", 100, "--distractors", 3, "--out", "data.npz")
    pretraining = ("pretrain", "--task", "random_cumulants", "--steps", 40, "--hidden", 8)
    status, out, _ = cli(*pretraining, "--data", "data.npz", "--json")
    assert (status, json.loads(out)["env"], json.loads(out)["updates"]) == (0, MAZE, 10)
    status, _, error = cli(*pretraining)
    assert status == 2 and "--data" in error


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1"])
def test_minari_datasets_are_read_by_id_and_by_folder(tmp_path, monkeypatch, env_id):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gymnasium.make(env_id))
    expected, ends = [], []
    for seed in range(5):
        obs, _ = env.reset(seed=seed)
        ended = False
        while not ended:
            expected.append(gymnasium.spaces.flatten(env.observation_space, obs))
            obs, _, terminated, truncated, _ = env.step(1)
            ended = terminated or truncated
            ends.append(ended)
    env.create_dataset("toy/random-v0")
    for source in ("toy/random-v0", tmp_path / "toy/random-v0"):
        dataset = load_dataset(source)
        np.testing.assert_array_equal(dataset.columns.observations, expected)
        np.testing.assert_array_equal(dataset.ends, ends)
    assert Arena(env_id, data=dataset).sample.obs.shape == Arena(dataset.env(), data=dataset).sample.obs.shape
    with pytest.raises(UsageError, match="holds no Minari dataset"):
        load_dataset("toy/absent-v0")
