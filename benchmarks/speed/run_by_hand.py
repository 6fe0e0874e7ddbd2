"""One timed run of a lean Double DQN written by hand, for against_peers.py: what the framework itself costs.

It is compiled as the host is. It has no tasks, log, checks or checkpoints, and its periods must divide evenly.
"""

import itertools
import json
import sys
import time
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import optax

from auxtasks_hosts.compiler import TunedJit

work = json.loads(sys.argv[1])
envs, batch, slots = work["num_envs"], work["batch_size"], work["replay_size"]
ticks = work["target_every"] // envs
env, rules = gymnax.make(work["env"].removeprefix("gymnax/"))
optimizer = optax.adam(5e-4)


def values(layers: list, x: jax.Array) -> jax.Array:
    for kernel, bias in layers[:-1]:
        x = jax.nn.relu(x @ kernel + bias)
    return x @ layers[-1][0] + layers[-1][1]


def loss(layers: list, target: list, obs: Any, action: Any, reward: Any, terminated: Any, arrived: Any) -> jax.Array:
    best = jax.nn.one_hot(values(layers, arrived).argmax(axis=1), env.num_actions)
    wanted = reward + 0.99 * ~terminated * (values(target, arrived) * best).sum(axis=1)
    return jnp.mean(((values(layers, obs) * jax.nn.one_hot(action, env.num_actions)).sum(axis=1) - wanted) ** 2)


def stretch(carry: tuple, number: jax.Array, learns: bool) -> tuple:
    """The ticks from one copy of the target network to the next, with their randomness drawn at once."""
    keys, target = jax.random.split(jax.random.fold_in(jax.random.key(1), number), 4), carry[0]
    steps = (number * ticks + jnp.arange(ticks)) * envs
    epsilon = jnp.interp(steps - work["warmup"], jnp.array([0, 20_000]), jnp.array([1, 0.05]))
    explore = jax.random.uniform(keys[0], (ticks, envs)) < epsilon[:, None]
    random = jnp.where(explore, jax.random.randint(keys[1], (ticks, envs), 0, env.num_actions), -1)
    chosen = (jax.random.uniform(keys[2], (ticks, batch)) * jnp.minimum(steps + envs, slots)[:, None]).astype(int)

    def tick(carry: tuple, drawn: tuple) -> tuple:
        (layers, moments, states, obs, replay), (step, random, chosen, env_keys) = carry, drawn
        action = jnp.where(random < 0, values(layers, obs).argmax(axis=1), random)
        arrived, states, reward, terminated, truncated = jax.vmap(play)(env_keys[0], states, action)
        row = (obs, action, reward, terminated, arrived)
        replay = jax.tree.map(
            lambda ring, x: jax.lax.dynamic_update_slice_in_dim(ring, x, step % slots, 0), replay, row
        )
        ended = terminated | truncated

        def restart() -> tuple:
            return jax.tree.map(
                lambda new, old: jnp.where(ended, new.T, old.T).T, reset(env_keys[1]), (arrived, states)
            )

        obs, states = jax.lax.cond(ended.any(), restart, lambda: (arrived, states))
        if learns:
            change, moments = optimizer.update(jax.grad(loss)(layers, target, *(x[chosen] for x in replay)), moments)
            layers = optax.apply_updates(layers, change)
        return (layers, moments, states, obs, replay), None

    return jax.lax.scan(tick, carry, (steps, random, chosen, jax.random.split(keys[3], (ticks, 2, envs))))[0]


def reset(keys: jax.Array) -> tuple:
    return jax.tree.map(lambda x: x.astype(x.dtype), jax.vmap(lambda key: env.reset_env(key, rules))(keys))


def play(key: jax.Array, state: Any, action: jax.Array) -> tuple:
    obs, state, reward, terminated, _ = env.step_env(key, state, action, rules)
    return obs, state, reward.astype(float), terminated, env.is_truncated(state, rules)


def train(key: jax.Array) -> tuple:
    obs, states = reset(jax.random.split(key, envs))
    shapes, draw = itertools.pairwise([obs.shape[1], 64, 64, env.num_actions]), jax.nn.initializers.lecun_normal()
    layers = [(draw(jax.random.fold_in(key, i), shape), jnp.zeros(shape[1])) for i, shape in enumerate(shapes)]
    frames = jnp.zeros((slots, obs.shape[1]))
    replay = (frames, jnp.zeros(slots, int), jnp.zeros(slots), jnp.zeros(slots, bool), frames)
    carry, warm = (layers, optimizer.init(layers), states, obs, replay), work["warmup"] // work["target_every"]
    carry = jax.lax.fori_loop(0, warm, lambda i, carry: stretch(carry, i, False), carry)
    return jax.lax.fori_loop(warm, work["steps"] // work["target_every"], lambda i, x: stretch(x, i, True), carry)


compiled = TunedJit(train).jitted().lower(jax.random.key(0)).compile()
began = time.perf_counter()
_, moments, *_ = jax.block_until_ready(compiled(jax.random.key(0)))
speed = (work["steps"] - work["warmup"]) / (time.perf_counter() - began)
print(json.dumps({"steps_per_second": speed, "updates": int(moments[0].count)}))
