"""A study takes the objects that ``train`` takes."""

import gymnasium
import gymnax
import optax
import pytest
from flax import linen

from auxtasks import Registry, UsageError
from auxtasks_benchmarks import Contender, Env, Study, compare, dry_run, load_comparison, load_study
from auxtasks_benchmarks.variants import expand
from auxtasks_hosts.mdp import chain
from auxtasks_hosts.training import collect


def names(**study):
    variants = expand(Study(contenders=(), **study), Registry())
    return [(variant.host, variant.env) for variant in variants]


def test_objects_with_one_name_are_numbered_and_spellings_of_one_id_are_one_env():
    short, long = chain(states=3), chain(states=4)
    assert names(envs=[short, long, short]) == [
        *(("tabular", short.name), ("tabular", f"{short.name} #2")),
        *(("dqn", f"tabular/{short.name}"), ("dqn", f"tabular/{short.name} #2")),
    ]
    spellings = ["FrozenLake-v1(is_slippery=False)", "FrozenLake-v1( is_slippery=false )"]
    assert names(envs=spellings) == [("dqn", spellings[0])]
    assert names(envs=gymnax.make("Catch-bsuite")) == [("dqn", "Catch")]
    with pytest.raises(UsageError, match="both called"):
        names(envs=[Env(short, name="a"), Env(long, name="a")])


def test_two_different_optimizers_need_names():
    with pytest.raises(UsageError, match="both called"):
        dry_run(Study(envs="CartPole-v1", contenders=[Contender(optimizer=optax.sgd(rate)) for rate in (0.1, 1)]))


@pytest.mark.slow
def test_own_envs_encoder_and_optimizer_are_never_pooled_and_resume(tmp_path):
    def study(*limits):
        return Study(
            envs=[lambda limit=limit: gymnasium.make("MountainCar-v0", max_episode_steps=limit) for limit in limits],
            contenders=(),
            seeds=1,
            steps=12,
            encoder=linen.Dense(3),
            optimizer=optax.sgd(0.1),
            agent={"num_envs": 1, "warmup": 8, "batch_size": 4, "eval_episodes": 1},
        )

    compare(study(3, 5), out=tmp_path, workers=1, progress=False)
    runs = load_comparison(tmp_path).runs
    assert {run.env: run.metrics["eval_return"] for run in runs} == {"<lambda>": -3, "<lambda> #2": -5}
    assert runs[0].features.shape[1] == 3
    assert [run["status"] for run in dry_run(study(3, 6), out=tmp_path)[0]] == ["finished", "pending"]


def test_a_study_file_names_a_dataset_and_the_dataset_its_env(tmp_path):
    collect("FrozenLake-v1(is_slippery=False)", steps=20, out=tmp_path / "lake.npz", progress=False)
    file = tmp_path / "study.toml"
    file.write_text(f"data = '{tmp_path / 'lake.npz'}'\ncontenders = []\nagent.optimizer = 'adam'")
    (variant,) = expand(load_study(file), Registry())
    assert variant.env == "FrozenLake-v1(is_slippery=False)"
    identity = Registry().hosts["dqn"].prepare(variant.config, Registry()).describe()
    assert identity.settings["data"]["transitions"] == 20
