"""Tasks that reward, explore and rewrite."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

from auxtasks import AuxTask, Registry, ValueTask
from auxtasks.rewriting import restarted_where_changed
from auxtasks_hosts.training import load_run, train

SMALL = {"hidden": (8,), "warmup": 40, "batch_size": 16, "eval_episodes": 1, "target_every": 20, "log_every": 200}


class Idle(gymnasium.Env):
    """Episodes of four steps that pay nothing."""

    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = []
        return 0, {}

    def step(self, action):
        self.actions.append(int(action))
        return len(self.actions), 0.0, len(self.actions) == 4, False, {}


class Bonus(AuxTask):
    trains_encoder = False

    def loss(self, step):
        return 0.0, {"own_reward": step.batch.mean(step.batch.reward)}

    def intrinsic_reward(self, step):
        return 1.0 * (step.batch.action == 2)


@pytest.mark.parametrize(
    "options",
    [
        {"settings": SMALL | {"learning_rate": 1e-2, "n_step": 2}, "main": "quantile(heads=3)"},
        {"settings": {"num_envs": 2, "rollout_steps": 16, "learning_rate": 1e-2, "log_every": 200}, "host": "ppo"},
    ],
    ids=["dqn", "ppo"],
)
@pytest.mark.slow
def test_the_agent_learns_from_a_bonus_that_no_return_and_no_other_task_sees(options, tmp_path):
    result = train(Idle, Bonus(), steps=1600, out=tmp_path, **options)
    assert load_run(tmp_path, env=Idle).act([0, 1, 2, 3]).tolist() == [2] * 4
    assert result.eval_return == 0
    assert {(row["train_return"], row["bonus/own_reward"]) for row in result.log} == {(0, 0)}


def test_an_episode_keeps_the_state_that_it_began_with():
    episodes = []

    class Recorded(Idle):
        def step(self, action):
            result = super().step(action)
            episodes.extend([self.actions] * result[2])
            return result

    class Stubborn(ValueTask):
        def init_episode(self, key):
            return jax.random.randint(key, (), 0, 3)

        def exploration_values(self, moment):
            return jax.nn.one_hot(moment.episode, 3), moment.episode

    settings = SMALL | {"warmup": 0, "epsilon": 0, "epsilon_steps": 0}
    train(Recorded, main=Stubborn(), steps=160, settings=settings, callback=lambda _: episodes.append(None))
    # The env is played at random before training, and greedily after it.
    in_training = episodes[: episodes.index(None)][-30:]
    assert {tuple(actions) for actions in in_training} == {(0,) * 4, (1,) * 4, (2,) * 4}


@pytest.mark.slow
def test_bootstrapped_finds_a_reward_that_dithering_misses():
    """Random play finds it once in 16,384 episodes, and this run has about 2,100."""
    assert train("gymnax/DeepSea-bsuite(size=14)", main="bootstrapped", steps=30_000).eval_return > 0.9


def test_rnds_error_falls_on_what_it_has_seen():
    losses = train(Idle, "rnd", steps=2000, settings=SMALL).curve("rnd/loss")[1]
    assert losses[-1] < 0.1 * losses[0]


def test_the_optimiser_starts_afresh_on_rewritten_entries_alone():
    optimizer, params = optax.adam(0.1), {"w": jnp.ones(3), "b": jnp.ones(3)}
    state = optimizer.update(params, optimizer.init(params))[1]
    restarted, _ = restarted_where_changed(optimizer, state, params, params | {"w": jnp.array([1.0, 5, 1])})
    np.testing.assert_allclose([restarted.mu["w"], restarted.mu["b"]], [[0.1, 0, 0.1], [0.1] * 3], rtol=1e-5)
    assert restarted.count == 1


@pytest.mark.slow
def test_redo_revives_dead_units_and_leaves_the_values_as_they_were(tmp_path):
    class KillHalf(AuxTask):
        """Silences the first four features, at the tenth update."""

        rewrite_every = 10
        trains_encoder = False

        def loss(self, step):
            return 0.0

        def rewrite_params(self, step, params):
            dead = (jnp.arange(8) < 4) & (step.count == 9)
            return params | {"encoder": jax.tree.map(lambda leaf: jnp.where(dead, -1, leaf), params["encoder"])}

    def after(tasks, name):
        settings = SMALL | {"learning_rate": 0, "batch_size": 128}
        train(Idle, tasks, steps=40 + 4 * 15, settings=settings, out=tmp_path / name)
        agent = load_run(tmp_path / name, env=Idle)
        return agent.encode([0, 1, 2, 3]), agent.action_values([0, 1, 2, 3])

    redo = Registry().tasks["redo"](rewrite_every=15, threshold=0)
    (dead, values), (revived, values_after) = after(KillHalf(), "dead"), after(KillHalf() + redo, "revived")
    assert not dead[:, :4].any() and revived[:, :4].any()
    np.testing.assert_allclose(values_after, values, atol=1e-6)
