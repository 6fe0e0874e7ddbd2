"""The authors' kit: it passes what is sound, and names what is not."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.lax import stop_gradient

from auxtasks import AuxTask, Registry, Unsupported, ValueTask
from auxtasks.testing import CheckFailed, check_task, examine, kit

TASKS = Registry().tasks


BUILT_IN = [name for name in TASKS if TASKS.plugin_of(name).startswith("auxtasks ")]
QUICK = ("q", "inverse_dynamics", "redo")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in BUILT_IN]
)
def test_every_built_in_passes(name):
    (result,) = examine(name)
    assert result.problems == []
    assert {"the dqn host", "the ppo host"} <= set(result.tried)
    without_flow = ("pixel_control", "past_policies", "rnd", "bootstrapped", "redo")
    assert ("the tabular host" in result.unsupported) == (name in without_flow)
    assert ("continuous-action inputs" in result.unsupported) == (
        name in ("multi_policy", "proto_value", "pixel_control", "past_policies")
    )


def task(loss, outputs=1, inputs=1, **members):
    """A task with one linear head, from ``loss(step, head)``."""

    def init(self, key, spec):
        return spec.mlp(key, inputs * spec.feature_dim, outputs or spec.feature_dim)

    body = {"__module__": __name__, "init": init, "loss": lambda self, step: loss(step, step.params)}
    return type("Idea", (AuxTask,), body | members)()


def errors(step, head):
    return (head(step.features)[:, 0] - step.batch.reward) ** 2


def td(step, head, ahead):
    return step.batch.mean((step.batch.reward + ahead - head(step.features)[:, 0]) ** 2)


def sound(step, head):
    return step.batch.mean(errors(step, head))


def guess(step, logits):
    return step.batch.mean(optax.softmax_cross_entropy_with_integer_labels(logits, step.batch.action))


def lagged(step):
    return step.target_params(step.target_next_features)[:, 0]


def cosine(first, second):
    return optax.cosine_similarity(first + 1e-3, second + 1e-3)


def pairs(step, head, continues):
    here, ahead, reward = head(step.features), lagged(step)[:, None], step.batch.reward[:, None]
    wanted = abs(reward - reward.T) + 0.9 * continues * (ahead - ahead.T) ** 2
    return step.batch.mean(step.batch.mean(((here - here.T) ** 2 - wanted) ** 2))


def refuse(self, key, spec):
    raise Unsupported("never")


def echo(x):
    return jax.pure_callback(np.asarray, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


BROKEN = {
    "rows left in": ("scalar", task(errors)),
    "log of zero": ("finite", task(lambda s, h: sound(s, h) * jnp.log(s.batch.mean(abs(s.batch.reward))))),
    "dead features": ("finite", task(lambda s, h: s.batch.mean(s.features[:, 0] / s.features.sum(axis=1)))),
    "stopped features": ("gradient", task(lambda s, h: s.batch.mean(h(stop_gradient(s.features))[:, 0] ** 2))),
    "residual": ("target", task(lambda s, h: td(s, h, 0.9 * s.batch.continues * h(s.next_features)[:, 0]))),
    "live latent": ("target", task(lambda s, h: s.batch.mean(((h(s.features) - s.next_features) ** 2).sum(1)), 0)),
    "live cosine": ("target", task(lambda s, h: -s.batch.mean(cosine(h(s.features), s.next_features)), 0)),
    "plain mean": ("weights", task(lambda s, h: errors(s, h).mean())),
    "squared weights": ("weights", task(lambda s, h: s.batch.mean(s.batch.weight * errors(s, h)))),
    "no continues": ("termination", task(lambda s, h: td(s, h, s.spec.discount * lagged(s)))),
    "inverted": ("termination", task(lambda s, h: td(s, h, 0.9 * (1 - s.batch.continues) * lagged(s)))),
    "no reward": (
        "termination",
        task(lambda s, h: s.batch.mean((1 + stop_gradient(0.9 * h(s.next_features)) - h(s.features))[:, 0] ** 2)),
    ),
    "half a pair": ("termination", task(lambda s, h: pairs(s, h, s.batch.continues[None]))),
    "no valid": ("termination", task(lambda s, h: td(s, h, s.batch.future.reward[:, 2]), horizon=3)),
    "growing state": (
        "state",
        task(sound, init_state=lambda *_: jnp.zeros(1), update_state=lambda _, s: s.batch.reward),
    ),
    "int to float": ("state", task(sound, init_state=lambda *_: 0, update_state=lambda _, s: s.state + 0.5)),
    "branch": ("jit", task(lambda s, h: sound(s, h) if s.batch.reward.sum() > 0 else 0.0)),
    "mask": ("jit", task(lambda s, h: errors(s, h)[s.batch.reward > 0].sum())),
    "callback": ("vmap", task(lambda s, h: sound(s, h) * echo(jax.random.uniform(s.key)))),
    "typo": ("runs", task(lambda s, h: s.feature.sum())),
    "nowhere": ("runs", task(sound, init=refuse)),
}
BROKEN_IN_THE_FLOW = {
    "narrowed": ("float64", task(lambda s, h: s.batch.mean(h(s.features.astype(jnp.float32))[:, 0] ** 2))),
    "mixed": ("float64", task(lambda s, h: jax.lax.add(sound(s, h), jnp.float32(1)))),
    "reads pixels": ("runs", task(lambda s, h: td(s, h, s.batch.obs[:, 0]))),
}
SOUND = {
    "td": task(lambda s, h: td(s, h, 0.9 * s.batch.continues * lagged(s))),
    "pairs": task(lambda s, h: pairs(s, h, s.batch.continues[None] * s.batch.continues[:, None])),
    "td with where": task(lambda s, h: td(s, h, jnp.where(s.batch.continues > 0, 0.9 * lagged(s), 0))),
    "inverse on a difference": task(lambda s, h: guess(s, h(s.next_features - s.features)), 3),
    "inverse by two passes": task(lambda s, h: guess(s, h(s.next_features) - h(s.features)), 3),
    "slowness": task(lambda s, h: s.batch.mean(((s.features - s.next_features) ** 2).sum(1))),
    "scaled latent": task(lambda s, h: s.batch.mean(((h(s.features) - 0.5 * s.target_next_features) ** 2).sum(1)), 0),
    "noisy": task(lambda s, h: td(s, h, jax.random.normal(s.key, s.batch.reward.shape))),
    "late starter": task(lambda s, h: sound(s, h) * (s.count > 5000)),
    "nnx": task(sound, init=lambda _, key, spec: nnx.Linear(spec.feature_dim, 1, rngs=nnx.Rngs(key))),
}


def found(idea, kind, monkeypatch):
    monkeypatch.setattr(kit, "KINDS", [kind])
    return [problem.check for problem in examine(idea, skip=["host"])[0].problems]


@pytest.mark.parametrize("name", BROKEN | BROKEN_IN_THE_FLOW)
def test_a_mistake_fails_its_own_check_and_no_other(name, monkeypatch):
    check, idea = (BROKEN | BROKEN_IN_THE_FLOW)[name]
    assert found(idea, "vector" if name in BROKEN else "tabular", monkeypatch) == [check]


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.slow
def test_what_resembles_a_mistake_passes(name, monkeypatch):
    assert found(SOUND[name], "tabular" if name == "nnx" else "vector", monkeypatch) == []


def test_a_failure_on_a_real_host_alone_is_found(monkeypatch):
    class ThreeActions(ValueTask):
        def policy(self, step, at):
            return jnp.array([[[0.5, 0.5, 0]]])

    monkeypatch.setattr(kit, "KINDS", ["vector"])
    with pytest.raises(
        CheckFailed, match=r"\[host\] On the dqn host, the ppo host, the tabular host: .*three_actions"
    ) as failure:
        check_task(ThreeActions())
    assert "Unsupported" in failure.value.problems[0].mend


def test_the_command_says_how_to_mend_and_exits_1(cli, monkeypatch):
    monkeypatch.setattr(kit, "KINDS", ["tabular"])
    source = "import auxtasks\nclass Mine(auxtasks.AuxTask):\n    def loss(self, step): return step.features.mean()\n"
    Path("idea.py").write_text(source)
    status, out, _ = cli("check", "mine", "--plugin", "idea.py")
    assert status == 1 and "[weights]" in out and "step.batch.mean" in out
    status, out, _ = cli("check", "mine", "--plugin", "idea.py", "--skip", "weights", "--json")
    assert status == 0 and json.loads(out)["passed"]
    status, _, err = cli("check", "q", "--skip", "weight")
    assert status == 2 and "Did you mean 'weights'" in err
