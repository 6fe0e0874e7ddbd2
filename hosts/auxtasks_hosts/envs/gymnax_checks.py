"""Check a gymnax env before training, mostly by tracing it. Every error names the env."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnax.environments import spaces as gymnax_spaces

from auxtasks import UsageError
from auxtasks_hosts.envs.base import JaxEnv

_RESULTS = {
    "reset": ("obs", "state"),
    "reset_env": ("obs", "state"),
    "step": ("obs", "state", "reward", "terminated", "truncated", "info"),
    "step_env": ("obs", "state", "reward", "terminated", "info"),
}
_CHECKED_STEPS = 200


def needs_whole_steps(env: Any) -> bool:
    """Whether ``step_env`` and ``reset_env`` would bypass some of the env's code, as they do a wrapper's."""
    if not hasattr(type(env), "step_env"):
        return True
    owners = [base for base in type(env).__mro__ if {"step", "reset"} & vars(base).keys()]
    return any(not base.__module__.startswith("gymnax.environments.") for base in owners)


def count_actions(name: str, env: Any, params: Any) -> int:
    with _calling(name, "action_space"):
        actions = env.action_space(params)
    if not isinstance(actions, gymnax_spaces.Discrete | spaces.Discrete):
        is_box = isinstance(actions, gymnax_spaces.Box | spaces.Box)
        kind = "continuous actions" if is_box else f"a {type(actions).__name__} of actions"
        raise UsageError(f"{name} has {kind}. DQN needs discrete ones, as in gymnax/CartPole-v1.")
    return int(actions.n)


def check_interface(name: str, env: Any, params: Any) -> jax.ShapeDtypeStruct:
    """Check what a reset and a step return, and give the shape and the dtype of an observation."""
    first, later = _trace(name, env, params)
    observations = [first["obs"], later["obs"]]
    if "truncated" in later:
        if "final_observation" not in later["info"]:
            raise UsageError(f"{name}: step must put the last observation of an episode in info['final_observation']")
        observations.append(later["info"]["final_observation"])
    else:
        with _calling(name, "is_truncated"):
            later["truncated"] = jax.eval_shape(lambda state: env.is_truncated(state, params), later["state"])
    for obs in observations:
        if not isinstance(obs, jax.ShapeDtypeStruct):
            raise UsageError(
                f"{name} observes a {type(obs).__name__}, and a gymnax env must observe one array. Join its parts."
            )
        if obs.shape != first["obs"].shape:
            raise UsageError(f"{name} gives observations of shape {first['obs'].shape} and of shape {obs.shape}")
    if getattr(later["reward"], "size", None) != 1:
        raise UsageError(f"{name}: a reward must be one number, not {_outline(later['reward'])}")
    for flag in ("terminated", "truncated"):
        if getattr(later[flag], "shape", None) != ():
            raise UsageError(f"{name}: {flag} must be one boolean, not {_outline(later[flag])}")
    return jax.ShapeDtypeStruct(first["obs"].shape, jnp.result_type(*observations))


def check_own_env(name: str, env: Any, params: Any) -> spaces.Space:
    """Check the user's own env, and give its observation space as a gymnasium one."""
    obs = check_interface(name, env, params)
    first, later = _trace(name, env, params)
    _require_a_steady_state(name, first["state"], later["state"])
    declared = None
    with _calling(name, "observation_space"), contextlib.suppress(NotImplementedError):
        declared = env.observation_space(params)
    if isinstance(declared, gymnax_spaces.Discrete | spaces.Discrete):
        if obs.shape != () or not jnp.issubdtype(obs.dtype, jnp.integer):
            raise UsageError(f"{name} has a Discrete observation space, but gives {_outline(obs)}")
        return spaces.Discrete(int(declared.n))
    if not isinstance(declared, gymnax_spaces.Box | spaces.Box):
        declared = gymnax_spaces.Box(0, 255, obs.shape, obs.dtype)
    shape = tuple(np.atleast_1d(declared.shape).tolist())
    if shape != obs.shape:
        raise UsageError(f"{name} gives observations of shape {obs.shape}, but its observation space has {shape}")
    if declared.dtype == np.uint8 and jnp.issubdtype(obs.dtype, jnp.floating):
        raise UsageError(f"{name} gives observations of {obs.dtype}, but its observation space says uint8")
    if np.uint8 in (declared.dtype, obs.dtype):
        return spaces.Box(0, int(min(np.max(declared.high), 255)), shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def require_known_states(env: JaxEnv, space: spaces.Discrete) -> None:
    """Play a little, since a state beyond the space would silently become the zero vector."""
    with contextlib.closing(env.film(0)) as episodes:
        actions = np.random.default_rng(0).integers(env.num_actions, size=(_CHECKED_STEPS, 1), dtype=np.int32)
        frames = np.concatenate([episodes.first, *(episodes.step(action).frame for action in actions)])
    for obs in env.to_observations(frames):
        if not 0 <= obs < space.n:
            raise UsageError(f"{env.name} gave the observation {obs}, which lies outside its space, {space}")


def _require_a_steady_state(name: str, first: Any, later: Any) -> None:
    """A compiled loop keeps the types of the first state, so it would round a later fraction away."""
    if jax.tree.structure(first) != jax.tree.structure(later):
        raise UsageError(f"{name}: a step must return a state with the same fields as the one that a reset returns")
    for (path, before), after in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(later), strict=True):
        is_rounded = jnp.issubdtype(after.dtype, jnp.floating) and not jnp.issubdtype(before.dtype, jnp.floating)
        if is_rounded or before.shape != after.shape:
            raise UsageError(
                f"{name}: state{jax.tree_util.keystr(path)} is {_outline(before)} after a reset, and "
                f"{_outline(after)} after a step. Give it the same shape and dtype in both."
            )


def _trace(name: str, env: Any, params: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """By name, the shapes of what a reset and a step return."""

    def results_of(method: str, *arguments: Any) -> dict[str, Any]:
        with _calling(name, method):
            results = jax.eval_shape(lambda *traced: getattr(env, method)(*traced, params), *arguments)
        wanted = _RESULTS[method]
        count = len(results) if isinstance(results, tuple | list) else 1
        if count != len(wanted):
            raise UsageError(f"{name}: {method} must return {len(wanted)} values, ({', '.join(wanted)}), not {count}")
        return dict(zip(wanted, results, strict=True))

    reset, step = ("reset", "step") if needs_whole_steps(env) else ("reset_env", "step_env")
    key = jax.random.key(0)
    first = results_of(reset, key)
    return first, results_of(step, key, first["state"], jax.ShapeDtypeStruct((), np.int32))


@contextlib.contextmanager
def _calling(name: str, method: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise UsageError(f"{name}: {method} raised {type(error).__name__}: {error}") from error


def _outline(value: Any) -> str:
    if isinstance(value, jax.ShapeDtypeStruct):
        return f"{value.dtype} of shape {value.shape}"
    return f"a {type(value).__name__}"
