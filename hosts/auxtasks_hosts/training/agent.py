"""A trained agent, loaded from its run folder."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from auxtasks import Registry, Tasks, TasksLike, UsageError
from auxtasks.errors import require_count
from auxtasks.folders import differences, read_manifest, replacing
from auxtasks.identity.format1 import upgraded
from auxtasks.objective import main_task
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.envs.base import push
from auxtasks_hosts.envs.catalogue import EnvLike, family_of
from auxtasks_hosts.networks.adapters import EncoderLike, by_name
from auxtasks_hosts.seeds import Stream, derive, env_seeds
from auxtasks_hosts.training.algorithm import Algorithm
from auxtasks_hosts.training.arena import Arena
from auxtasks_hosts.training.checkpoints import Checkpoints, from_arrays
from auxtasks_hosts.training.trainer import find_deep_host, make_loop

_GIF_SIDE = 320


class Agent:
    """What ``load_run`` returns.

    Its methods take observations as the env gives them: one, or a batch. With a frame stack of D, one
    observation is the last D of them, oldest first, along a leading axis. A ``tabular/`` env's is the
    state's index, and an Atari env's is 84x84 grey bytes.

    Attributes:
        step: that of the checkpoint loaded.
        params: those of the encoder and the main task.
    """

    def __init__(self, algorithm: Algorithm[Any], params: Any, step: int) -> None:
        self._algorithm, self._env, self._depth = algorithm, algorithm.env, algorithm.settings.frame_stack
        self.params, self.step = params, step
        self._greedy = jax.jit(lambda params, stacks: algorithm.greedy(params, self._env.observe(stacks)))

        def outputs(params: Any, stacks: Any) -> tuple[Any, Any]:
            features = algorithm.objective.encode(params["encoder"], self._env.observe(stacks))
            return features, algorithm.objective.main_values(params, features)

        self._outputs = jax.jit(outputs)

    def _apply(self, obs: Any, which: int) -> np.ndarray:
        env, depth = self._env, self._depth
        frames, shape = env.to_frames(obs), (depth,) * (depth > 1) + env.frame_shape
        leading = frames.shape[: max(frames.ndim - len(shape), 0)]
        if frames.shape[len(leading) :] != shape:
            raise UsageError(f"an observation has shape {shape}, so {frames.shape} is neither one nor a batch of them")
        outputs = self._outputs(self.params, frames.reshape(-1, depth, *env.frame_shape))[which]
        return np.asarray(outputs).reshape(*leading, -1)

    def encode(self, obs: Any) -> np.ndarray:
        """``[..., K]``: the features."""
        return self._apply(obs, 0)

    def action_values(self, obs: Any) -> np.ndarray:
        """``[..., A]``."""
        return self._apply(obs, 1)

    def act(self, obs: Any) -> Any:
        """The greedy action, as the env takes it."""
        return self.action_values(obs).argmax(axis=-1) + self._env.first_action

    def evaluate(self, episodes: int = 10, seed: int = 0, progress: bool = True) -> np.ndarray:
        """The raw returns of greedy episodes, under the run's ``eval_epsilon`` and ``eval_noops``."""
        require_count("episodes", episodes, most=100_000)
        loop = make_loop(self._algorithm, Compiler())
        return loop.evaluate(self.params, derive(seed, Stream.EVALUATION), episodes, progress)

    def record_gif(self, path: str | os.PathLike[str], seed: int = 0, steps: int = 1000, fps: float = 15) -> float:
        """Film one greedy episode, or its first ``steps``, and return what it scored."""
        from PIL import Image

        require_count("steps", steps, most=10_000)
        env, score = self._env, 0.0
        with contextlib.closing(env.film(env_seeds(derive(seed, Stream.EVALUATION), 1)[0])) as episode:
            stack, pictures = (
                env.first_stack(episode.first, self._depth),
                [episode.picture(episode.first[0])],
            )
            for _ in range(steps):
                result = episode.step(np.array(self._greedy(self.params, stack)))
                score += float(result.reward[0])
                pictures.append(episode.picture(result.frame[0]))
                if result.ended[0]:
                    break
                stack = push(stack, result.current, result.ended)
        zoom = max(_GIF_SIDE // max(pictures[0].shape[:2]), 1)
        first, *rest = (Image.fromarray(picture.repeat(zoom, axis=0).repeat(zoom, axis=1)) for picture in pictures)
        with replacing(Path(path)) as partial:
            first.save(partial, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
        return score


def load_run(
    folder: str | os.PathLike[str],
    *,
    env: EnvLike | None = None,
    main: TasksLike | None = None,
    encoder: EncoderLike | None = None,
    registry: Registry | None = None,
) -> Agent:
    """The agent at a run's last checkpoint. Its auxiliary tasks need not be installed.

    A folder holds no code, so an env factory, or an unregistered encoder or main task, that the run was
    given must be given again.
    """
    folder = Path(folder).expanduser().resolve()
    manifest = read_manifest(folder)
    if manifest["kind"] != "train":
        raise UsageError(f"{folder} was made by `{manifest['kind']}`. Give the folder of one training run.")
    run = upgraded(manifest["settings"])
    registry = registry or Registry()
    if encoder is None and run["encoder"] not in (None, "own"):
        encoder = by_name(run["encoder"], registry)
    for name, given, needed in (("env", env, "factory" in run["env_details"]), ("encoder", encoder, run["encoder"])):
        if needed and given is None:
            raise UsageError(f"{folder} was trained with your own {name}. Pass it again, as {name}=...")
    host = find_deep_host(run["host"], registry)
    settings = host.settings.of(run["agent"]).resolved(family_of(env or run["env"]))
    arena = Arena(env or run["env"], settings, registry)
    if env is None and (changes := differences(run["env_details"], arena.env.details())):
        raise UsageError(f"{run['env']} is no longer what {folder} was trained on: {'; '.join(changes)}")
    acting = main_task(main or _stored_main_task(run, host.default_main, registry), registry)
    algorithm = host.algorithm(arena, settings, acting, Tasks(), encoder)
    if not any(path.name.isdigit() for path in folder.glob("checkpoints/*")):
        raise UsageError(f"{folder} has no checkpoint yet")
    with contextlib.closing(Checkpoints(folder / "checkpoints", read_only=True)) as checkpoints:
        params = from_arrays({"params": algorithm.param_shapes}, checkpoints.load("learner"))["params"]
        return Agent(algorithm, params, checkpoints.latest)


def _stored_main_task(run: dict[str, Any], default: TasksLike, registry: Registry) -> TasksLike:
    stored = run["tasks"][run["main"]]
    if not isinstance(default, str) and str(main_task(default, registry)) == stored["name"]:
        # A host's own main task need not be registered.
        return default
    options = ", ".join(f"{name}={text}" for name, text in stored["options"].items() if text != "...")
    return f"{stored['name']}({options})"
