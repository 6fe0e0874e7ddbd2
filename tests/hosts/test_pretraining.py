"""Pretrain, freeze and transfer."""

import json

import jax
import numpy as np
import optax
import pytest

from auxtasks import Registry, UsageError
from auxtasks_benchmarks import Contender, Pretrain, Study, compare, dry_run, load_comparison
from auxtasks_hosts.mdp import goal_transfer, load_mdp
from auxtasks_hosts.training import load_run, pretrain, train

MAZE = "tabular/grid(rows=3, columns=4, start=anywhere)"
NEW_GOAL = "tabular/grid(rows=3, columns=4, goal=(0, 3))"
STATES = np.arange(12)
TINY = {"warmup": 40, "batch_size": 8}


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    settings = {"hidden": (32, 16), "observation": "code", "checkpoint_every": 1000, "keep_checkpoints": 3}
    return pretrain(
        MAZE, "random_cumulants(heads=20)", steps=4000, settings=settings, out=tmp_path_factory.mktemp("run")
    )


@pytest.mark.slow
def test_the_command_prints_what_train_does_less_the_returns(cli):
    command = ["pretrain", "--env", MAZE, "--task", "inverse_dynamics", "--steps", 200, "--warmup", 40, "--hidden", 4]
    status, out, _ = cli(*command, "--out", "run", "--json")
    result = json.loads(out)
    assert status == 0 and result["updates"] == 40 and not any("return" in key for key in result)
    features = load_run("run").encode(STATES)
    expected = goal_transfer(load_mdp(MAZE.removeprefix("tabular/")), features)
    assert result["representation"]["goal_transfer"] == pytest.approx(expected, abs=1e-3)
    assert cli("report", "run")[0] == 0
    assert "at least one task" in cli("pretrain", "--env", MAZE)[2]


@pytest.mark.parametrize("head", [(), (32,)])
@pytest.mark.slow
def test_a_frozen_encoder_stays_as_it_was_while_the_head_learns_a_new_goal(pretrained, head, tmp_path):
    settings = {"freeze_encoder": True, "head_hidden": head, "epsilon_steps": 4000}
    optimizer = optax.adamw(5e-3, weight_decay=0.01)
    result = train(
        NEW_GOAL, steps=8000, settings=settings, encoder_from=pretrained.out, optimizer=optimizer, out=tmp_path
    )
    np.testing.assert_array_equal(result.features, pretrained.features)
    np.testing.assert_allclose(load_run(tmp_path).encode(STATES), pretrained.features, atol=1e-6)
    assert result.eval_return == 1


def test_an_encoder_that_is_not_frozen_starts_as_it_was_and_moves(pretrained):
    result = train(NEW_GOAL, steps=200, settings=TINY, encoder_from=pretrained.out)
    np.testing.assert_array_equal(result.untrained_features, pretrained.features)
    assert not np.allclose(result.features, pretrained.features)


@pytest.mark.slow
def test_what_does_not_fit_a_stored_encoder_is_refused(pretrained, tmp_path):
    for env, settings, complaint in [("CartPole-v1", {}, "does not fit"), (MAZE, {"hidden": (8,)}, "head_hidden")]:
        with pytest.raises(UsageError, match=complaint):
            train(env, steps=8, settings=settings, encoder_from=pretrained.out)
    for seed in (0, 1):
        pretrain(MAZE, "q", steps=8, seed=seed, out=tmp_path / str(seed))
    train(MAZE, steps=8, encoder_from=tmp_path / "0", out=tmp_path / "run")
    with pytest.raises(UsageError, match="first_weights"):
        train(MAZE, steps=16, encoder_from=tmp_path / "1", out=tmp_path / "run")


def test_a_loaded_run_has_its_heads_its_checkpoints_and_pure_functions(pretrained):
    agent = load_run(pretrained.out)
    head = pretrained.params["tasks"]["random_cumulants"]
    expected = (pretrained.features @ head["kernel"] + head["bias"]).reshape(12, 20, 4)
    predicted = jax.jit(lambda params, obs: agent.apply_task("random_cumulants", params, obs))(agent.params, STATES)
    np.testing.assert_allclose(predicted, expected, atol=1e-5)
    grads = jax.grad(lambda params: agent.apply_encoder(params, STATES).sum())(agent.params)
    np.testing.assert_allclose(grads["encoder"]["dense"][1]["bias"], (pretrained.features > 0).sum(axis=0))
    assert agent.checkpoints == [2000, 3000, 4000]
    assert not np.allclose(load_run(pretrained.out, step=2000).encode(STATES), pretrained.features)
    with pytest.raises(UsageError, match="cannot act"):
        agent.act(0)


def test_the_head_of_a_task_that_is_not_installed_comes_as_arrays(tmp_path):
    (tmp_path / "idea.py").write_text("import auxtasks\nclass Idea(auxtasks.ValueTask):\n    heads = 3")
    result = pretrain(
        MAZE, "idea", steps=80, settings=TINY, registry=Registry(tmp_path / "idea.py"), out=tmp_path / "run"
    )
    jax.tree.map(np.testing.assert_array_equal, load_run(tmp_path / "run").params["tasks"], result.params["tasks"])


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
def test_a_study_pretrains_once_for_all_the_runs_that_need_it(workers, tmp_path):
    def study(seeds):
        return Study(
            envs=[MAZE, NEW_GOAL],
            contenders=[Contender("random_cumulants", grid={"heads": [2]})],
            pretrain=Pretrain(MAZE, steps=120, agent=TINY),
            agent=TINY | {"hidden": (4,), "freeze_encoder": True, "eval_episodes": 1},
            seeds=seeds,
            steps=80,
        )

    comparison = compare(study(2), out=tmp_path, workers=workers, progress=False)
    encoders = {(run.task, run.seed): run.features for run in comparison.runs if run.host == "pretrain"}
    agents = [run for run in load_comparison(tmp_path).runs if run.host == "dqn"]
    assert (len(encoders), len(agents)) == (4, 8)
    assert len({features.tobytes() for features in encoders.values()}) == 4
    for run in agents:
        np.testing.assert_array_equal(run.features, encoders[run.task, run.seed])
    assert list(comparison.standings) == ["q", "random_cumulants(heads=2)"]
    assert {run["seed"] for run in dry_run(study(3), out=tmp_path)[0] if run["status"] == "pending"} == {2}


def test_a_study_ranks_by_its_score_with_a_baseline_of_its_own_settings():
    options = {"envs": MAZE, "hosts": "pretrain", "seeds": 1, "steps": 80, "agent": TINY | {"hidden": (4,)}}
    study = Study(contenders="inverse_dynamics", alone=True, baseline={"learning_rate": 0.01}, **options)
    comparison = compare(study, workers=1, progress=False)
    baseline, contender = (variant.description for variant in comparison.variants)
    assert (baseline["agent"]["learning_rate"], contender["agent"]["learning_rate"]) == (0.01, 0.001)
    assert list(contender["tasks"]) == ["inverse_dynamics"] and "inverse_dynamics/loss" in comparison.runs[1].metrics
    assert comparison.standings["inverse_dynamics"].iqm.value == comparison.runs[1].metrics["goal_transfer"]
    with pytest.raises(UsageError, match="Did you mean 'goal_transfer'"):
        dry_run(Study(contenders=(), score="goal_transfr", **options))
