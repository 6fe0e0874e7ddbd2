"""Refuse a run that cannot fit in memory, from shapes alone.

The sizes here are lower bounds, so that nothing that fits is refused. ``Compiler`` checks each program's
exact needs later, before its first call.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from auxtasks import memory
from auxtasks_hosts.compiler import bytes_of
from auxtasks_hosts.envs.base import Environment, JaxEnv
from auxtasks_hosts.envs.settings import EnvSettings

if TYPE_CHECKING:
    from auxtasks_hosts.training.algorithm import Algorithm
    from auxtasks_hosts.training.loop import Loop

_FLOAT_BYTES = 4
# While a sample is planned it is held as a uniform number and four indices, of 8 bytes each.
_PLANNED_SAMPLE_BYTES = 40


def require_room_to_sample(env: Environment, settings: EnvSettings, transitions: int) -> None:
    """Tasks are shown a sample of random play before training, as one batch."""
    numbers = _observation_size(env, settings)
    memory.require_room(
        f"a sample of {transitions:,} transitions, with {numbers:,} numbers in an observation,",
        2 * transitions * numbers * _FLOAT_BYTES,
        memory.device_memory(),
        "Use smaller observations, or a lower --frame-stack.",
    )


def require_room_to_train(loop: Loop[Any]) -> None:
    if not loop.algorithm.data:
        _require_room_to_play(loop)
    _require_room_to_learn(loop.algorithm)


def _require_room_to_play(loop: Loop[Any]) -> None:
    """Replay, the envs and the plan of updates. Replay takes memory as it fills, so a run would die hours in."""
    env, settings, rule = loop.env, loop.settings, loop.algorithm.rule
    main_memory = memory.available_memory()
    memory.require_room(
        f"running {settings.num_envs:,} envs", settings.num_envs * env.bytes_per_copy, main_memory, "Lower --num-envs."
    )
    schedule = loop.schedule
    memory.require_room(
        f"drawing {schedule.most_updates:,} batches of {rule.batch_size:,} for one step of the envs",
        schedule.most_updates * rule.batch_size * _PLANNED_SAMPLE_BYTES,
        main_memory,
        "Lower --num-envs or --batch-size, or raise --update-every.",
    )
    free = memory.device_memory() if isinstance(env, JaxEnv) else main_memory
    fitting = int(0.7 * rule.size * free / loop.replay_bytes)
    memory.require_room(
        f"a replay of {rule.size:,} transitions", loop.replay_bytes, free, f"A --replay-size of {fitting:,} would fit."
    )


def _require_room_to_learn(algorithm: Algorithm[Any]) -> None:
    """The network with its optimiser, and the largest batches that pass through it."""
    settings, rule = algorithm.settings, algorithm.rule
    free = memory.device_memory()
    key = jax.ShapeDtypeStruct((2,), np.uint32)
    state = jax.eval_shape(algorithm.init, key, key)
    parts = {"the encoder": state.params["encoder"]}
    parts |= {f"task {label!r}": params for label, params in state.params["tasks"].items()}
    largest = max(parts, key=lambda name: bytes_of(parts[name]))
    # The last sound state is kept beside the current one, and an update adds a gradient.
    held = 2 * bytes_of(state) + bytes_of(state.params)
    memory.require_room(
        f"training {sum(leaf.size for leaf in jax.tree.leaves(state.params)):,} parameters",
        held,
        free,
        f"The largest part is {largest}. Use narrower layers (--hidden), or fewer heads.",
    )

    observation = _observation_size(algorithm.env, settings)
    acting = observation + _layer_outputs(state.params["encoder"])
    # An update also looks ahead, and holds a gradient for each output.
    learning = observation * (1 + algorithm.objective.horizon) + 2 * _layer_outputs(state.params)
    passes = [
        ("an update on {:,} transitions", rule.batch_size, learning, "--batch-size"),
        ("acting in {:,} envs", settings.num_envs, acting, "--num-envs"),
    ]
    if isinstance(algorithm.env, JaxEnv):
        passes.append(("playing {:,} episodes at once", settings.eval_episodes, acting, "--eval-episodes"))
    for what, rows, numbers, flag in passes:
        advice = f"Lower {flag}, or use narrower layers or fewer heads."
        memory.require_room(what.format(rows), held + rows * numbers * _FLOAT_BYTES, free, advice)


def _observation_size(env: Environment, settings: EnvSettings) -> int:
    stack = jax.ShapeDtypeStruct((1, settings.frame_stack, *env.frame_shape), env.frame_dtype)
    return jax.eval_shape(env.observe, stack).size


def _layer_outputs(params: Any) -> int:
    """How many numbers the layers with these kernels make of one row."""
    return sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(params) if leaf.ndim > 1)
