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
from auxtasks_hosts.dqn.envs import Env, JaxEnv
from auxtasks_hosts.dqn.learner import Learner
from auxtasks_hosts.dqn.schedule import Schedule

if TYPE_CHECKING:
    from auxtasks_hosts.dqn.arena import Arena

_FLOAT_BYTES = 4
# While a sample is planned it is held as a uniform number and four indices, of 8 bytes each.
_PLANNED_SAMPLE_BYTES = 40


def require_room_to_sample(env: Env, settings: Any, transitions: int) -> None:
    """Tasks are shown a sample of random play before training, as one batch."""
    numbers = _observation_size(env, settings)
    memory.require_room(
        f"a sample of {transitions:,} transitions, with {numbers:,} numbers in an observation,",
        2 * transitions * numbers * _FLOAT_BYTES,
        memory.device_memory(),
        "Use smaller observations, or a lower --frame-stack.",
    )


def require_room_to_play(arena: Arena) -> None:
    """Replay, the envs and the plan of updates. Replay takes memory as it fills, so a run would die hours in."""
    env, settings, ring = arena.env, arena.settings, arena.ring
    main_memory = memory.available_memory()
    memory.require_room(
        f"running {settings.num_envs:,} envs", settings.num_envs * env.bytes_per_copy, main_memory, "Lower --num-envs."
    )
    schedule = Schedule(settings, ring, env.num_actions, arena.loop.most_ticks)
    memory.require_room(
        f"drawing {schedule.most_updates:,} batches of {settings.batch_size:,} for one step of the envs",
        schedule.most_updates * settings.batch_size * _PLANNED_SAMPLE_BYTES,
        main_memory,
        "Lower --num-envs or --batch-size, or raise --update-every.",
    )
    free = memory.device_memory() if isinstance(env, JaxEnv) else main_memory
    fitting = int(0.7 * ring.size * free / arena.replay_bytes)
    memory.require_room(
        f"a replay of {ring.size:,} transitions", arena.replay_bytes, free, f"A --replay-size of {fitting:,} would fit."
    )


def require_room_to_learn(arena: Arena, learner: Learner) -> None:
    """The network with its optimiser, and the largest batches that pass through it."""
    settings, free = arena.settings, memory.device_memory()
    key = jax.ShapeDtypeStruct((2,), np.uint32)
    state = jax.eval_shape(learner.init, key, key)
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

    observation = _observation_size(arena.env, settings)
    acting = observation + _layer_outputs(state.params["encoder"])
    # An update also looks ahead, and holds a gradient for each output.
    learning = observation * (1 + learner.objective.horizon) + 2 * _layer_outputs(state.params)
    passes = [
        ("an update on {:,} transitions", settings.batch_size, learning, "--batch-size"),
        ("acting in {:,} envs", settings.num_envs, acting, "--num-envs"),
    ]
    if isinstance(arena.env, JaxEnv):
        passes.append(("playing {:,} episodes at once", settings.eval_episodes, acting, "--eval-episodes"))
    for what, rows, numbers, flag in passes:
        advice = f"Lower {flag}, or use narrower layers or fewer heads."
        memory.require_room(what.format(rows), held + rows * numbers * _FLOAT_BYTES, free, advice)


def _observation_size(env: Env, settings: Any) -> int:
    stack = jax.ShapeDtypeStruct((1, settings.frame_stack, *env.frame_shape), env.frame_dtype)
    return jax.eval_shape(env.observe, stack).size


def _layer_outputs(params: Any) -> int:
    """How many numbers the layers with these kernels make of one row."""
    return sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(params) if leaf.ndim > 1)
