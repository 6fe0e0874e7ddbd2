"""The fingerprint of an env."""

import functools

import jax
import numpy as np
from jax import Array

from auxtasks import PyTree
from auxtasks.identity import Fingerprint, python_fingerprint, traced_fingerprint
from auxtasks_hosts.data.random_play import play_compiled, random_play
from auxtasks_hosts.envs.base import Environment, JaxEnv, PythonEnv
from auxtasks_hosts.envs.random_actions import draw_range

# These probes are part of the stored format. A compiled one is short, because chaos would magnify float32's rounding.
_COMPILED_PROBE = (12, 8)
_PYTHON_PROBE_STEPS = 200


def env_fingerprint(env: Environment) -> Fingerprint:
    if isinstance(env, JaxEnv):
        return traced_fingerprint(functools.partial(_compiled_probe, env))
    assert isinstance(env, PythonEnv)
    return python_fingerprint(env.inspect, functools.partial(_python_probe, env))


def _compiled_probe(env: JaxEnv, key: Array) -> PyTree:
    draws = np.random.RandomState(0).randint(draw_range(env), size=_COMPILED_PROBE, dtype=np.int32)
    # The actions must not be constants, in whose light an edit might seem to change nothing.
    draws = (draws + jax.random.key_data(key)[0].astype(np.int32)) % draw_range(env)
    played = play_compiled(env, 1, key, draws)
    return played.reward, played.terminated, env.observe(played.frames[:, :, 1:])


def _python_probe(env: PythonEnv) -> dict[str, np.ndarray]:
    played = random_play(env, 1, np.random.SeedSequence(0), envs=1, steps=_PYTHON_PROBE_STEPS)
    return {"observations": played.frames, "rewards": played.reward, "endings": played.terminated}
