"""Check a gymnax env before training, mostly by tracing it. Every error names the env."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnax.environments import spaces as gymnax_spaces

from auxtasks import UsageError
from auxtasks_hosts.envs.base import JaxEnv
from auxtasks_hosts.envs.masks import MASK_KEY
from auxtasks_hosts.envs.random_actions import draw_range, drawn_actions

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


def action_space_of(name: str, env: Any, params: Any) -> spaces.Discrete | spaces.Box:
    """The env's action space, as a gymnasium one."""
    with _calling(name, "action_space"):
        actions = env.action_space(params)
    if isinstance(actions, gymnax_spaces.Discrete | spaces.Discrete):
        return spaces.Discrete(int(actions.n))
    if not isinstance(actions, gymnax_spaces.Box | spaces.Box):
        raise UsageError(f"{name} has a {type(actions).__name__} of actions. A gymnax env needs a Discrete or a Box.")
    low, high = (np.broadcast_to(bound, actions.shape).astype(actions.dtype) for bound in (actions.low, actions.high))
    dtype: Any = low.dtype
    return spaces.Box(low, high, dtype=dtype)


def check_interface(name: str, env: Any, params: Any) -> Any:
    """Check what a reset and a step return, and give the shape and the dtype of each array of an observation."""
    first, later = _trace(name, env, params)
    observations = [first["obs"], later["obs"]]
    if "truncated" in later:
        if "final_observation" not in later["info"]:
            raise UsageError(f"{name}: step must put the last observation of an episode in info['final_observation']")
        observations.append(later["info"]["final_observation"])
    else:
        with _calling(name, "is_truncated"):
            later["truncated"] = jax.eval_shape(lambda state: env.is_truncated(state, params), later["state"])
    shapes = [jax.tree.map(lambda leaf: leaf.shape, obs) for obs in observations]
    for shape in shapes:
        if shape != shapes[0]:
            raise UsageError(f"{name} gives observations of shape {shapes[0]} and of shape {shape}")
    if isinstance(later["info"], Mapping) and MASK_KEY in later["info"] and MASK_KEY not in _keys(first["obs"]):
        raise UsageError(
            f"{name} has an {MASK_KEY} in the info of a step, but a gymnax reset gives no info, so an episode's first "
            f"step would have no mask. Make the observation a dict with the key {MASK_KEY}."
        )
    if getattr(later["reward"], "size", None) != 1:
        raise UsageError(f"{name}: a reward must be one number, not {_outline(later['reward'])}")
    for flag in ("terminated", "truncated"):
        if getattr(later[flag], "shape", None) != ():
            raise UsageError(f"{name}: {flag} must be one boolean, not {_outline(later[flag])}")
    return jax.tree.map(lambda *each: jax.ShapeDtypeStruct(each[0].shape, jnp.result_type(*each)), *observations)


def _keys(obs: Any) -> Collection[str]:
    return obs.keys() if isinstance(obs, Mapping) else ()


def check_own_env(name: str, env: Any, params: Any) -> spaces.Space:
    """Check the user's own env, and give its observation space as a gymnasium one."""
    obs = check_interface(name, env, params)
    first, later = _trace(name, env, params)
    _require_a_steady_state(name, first["state"], later["state"])
    declared = None
    with _calling(name, "observation_space"), contextlib.suppress(NotImplementedError):
        declared = env.observation_space(params)
    return _space_of(name, obs, declared)


def _space_of(name: str, obs: Any, declared: Any) -> spaces.Space:
    """The space of an observation or of a part of it, from its shapes and from whatever the env has declared."""
    inner: Any = getattr(declared, "spaces", None)
    if isinstance(obs, Mapping | tuple | list) and declared is not None and inner is None:
        raise UsageError(f"{name} observes {_outline(obs)}, but its observation space is a {type(declared).__name__}")
    if isinstance(obs, Mapping):
        return spaces.Dict({key: _space_of(name, part, inner and inner.get(key)) for key, part in obs.items()})
    if isinstance(obs, tuple | list):
        return spaces.Tuple([_space_of(name, part, inner and inner[i]) for i, part in enumerate(obs)])
    if not isinstance(obs, jax.ShapeDtypeStruct):
        raise UsageError(f"{name} observes a {type(obs).__name__}. Give an array, or a dict or a tuple of arrays.")
    if isinstance(declared, gymnax_spaces.Discrete | spaces.Discrete):
        if obs.shape != () or not jnp.issubdtype(obs.dtype, jnp.integer):
            raise UsageError(f"{name} has a Discrete observation space, but gives {_outline(obs)}")
        return spaces.Discrete(int(declared.n))
    if not isinstance(declared, gymnax_spaces.Box | spaces.Box):
        declared = gymnax_spaces.Box(0, 255 if obs.dtype == np.uint8 else np.inf, obs.shape, obs.dtype)
    shape = tuple(np.atleast_1d(declared.shape).tolist())
    if shape != obs.shape:
        raise UsageError(f"{name} gives observations of shape {obs.shape}, but its observation space has {shape}")
    if declared.dtype == np.uint8 and jnp.issubdtype(obs.dtype, jnp.floating):
        raise UsageError(f"{name} gives observations of {obs.dtype}, but its observation space says uint8")
    if np.uint8 in (declared.dtype, obs.dtype):
        return spaces.Box(0, int(min(np.max(declared.high), 255)), shape, np.uint8)
    least, most = float(np.min(declared.low)), float(np.max(declared.high))
    if len(shape) > 1 and jnp.issubdtype(obs.dtype, jnp.integer) and np.isfinite(most - least):
        return spaces.Box(int(least), int(most), shape, np.int32)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def require_known_states(env: JaxEnv, space: spaces.Discrete) -> None:
    """Play a little, since a state beyond the space would silently become the zero vector."""
    with contextlib.closing(env.film(0)) as episodes:
        draws = np.random.default_rng(0).integers(draw_range(env), size=(_CHECKED_STEPS, 1), dtype=np.int32)
        played = (episodes.step(drawn_actions(env, draw, None)).frame for draw in draws)
        frames = np.concatenate([episodes.first, *played])
    for obs in env.to_observations(frames):
        if not 0 <= obs < space.n:
            raise UsageError(f"{env.name} gave the observation {obs}, which lies outside its space, {space}")


def _require_a_steady_state(name: str, first: Any, later: Any) -> None:
    """A compiled loop keeps the types of the first state, so it would round a later fraction away."""
    if len({jax.tree.structure(first), jax.tree.structure(later)}) > 1:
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
    actions = action_space_of(name, env, params)
    action = jax.ShapeDtypeStruct(actions.shape, np.float32 if isinstance(actions, spaces.Box) else np.int32)
    return first, results_of(step, key, first["state"], action)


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
