"""A trained agent, loaded from its run folder."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from jax import Array

from auxtasks import PyTree, Registry, Tasks, TasksLike, UsageError, ValueTask
from auxtasks.errors import require_count, unknown
from auxtasks.folders import differences, replacing
from auxtasks.main_policy import main_task
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.envs.base import push
from auxtasks_hosts.envs.catalogue import EnvLike, env_of_format1, family_of
from auxtasks_hosts.envs.masks import as_flags, leading_axes
from auxtasks_hosts.envs.spaces import Spaces
from auxtasks_hosts.networks.adapters import EncoderLike, by_name
from auxtasks_hosts.seeds import Stream, derive, env_seeds
from auxtasks_hosts.training.algorithm import Algorithm
from auxtasks_hosts.training.arena import Arena
from auxtasks_hosts.training.checkpoints import from_arrays
from auxtasks_hosts.training.runner import make_loop
from auxtasks_hosts.training.stored_encoder import open_checkpoints, read_description
from auxtasks_hosts.training.trainer import find_deep_host

_GIF_SIDE = 320


class Agent:
    """What ``load_run`` returns.

    Its methods take observations as the env gives them: one, or a batch. With a frame stack of D, one
    observation is the last D of them, oldest first, along a leading axis. A ``tabular/`` env's is the
    state's index, and an Atari env's is 84x84 grey bytes. A batch or a stack of nested observations is a list
    of them, or one nest of arrays with leading axes.

    ``apply_encoder``, ``apply_action_values`` and ``apply_task`` are pure functions of the parameters and a batch
    of observations, so they work under ``jax.jit`` and ``jax.grad``.

    Attributes:
        env, settings: those of the run.
        step: that of the checkpoint loaded.
        checkpoints: the steps of all that the folder has kept.
        params: ``{"encoder": ..., "tasks": {label: ...}}``. The head of a task that is not installed comes as
            nested dicts of arrays.
    """

    def __init__(self, algorithm: Algorithm[Any], params: Any, step: int, checkpoints: list[int]) -> None:
        self._algorithm, self.env, self._depth = algorithm, algorithm.env, algorithm.settings.frame_stack
        self.settings = algorithm.settings
        self.params, self.step, self.checkpoints = params, step, checkpoints
        self.greedy_on_stacks = jax.jit(self._greedy)
        self._jitted_features = jax.jit(self._features)
        self._jitted_action_values = jax.jit(self._action_values)

    def encode(self, obs: Any) -> np.ndarray:
        """``[..., K]``: the encoder's features, whatever head lies on top."""
        return np.asarray(self._on_frames(self._jitted_features, self.params, self.env.to_frames(obs)))

    def action_values(self, obs: Any) -> np.ndarray:
        """``[..., A]``. An actor gives its logits, or the means of its continuous actions, scaled to [-1, 1]."""
        return np.asarray(self._on_frames(self._jitted_action_values, self.params, self.env.to_frames(obs)))

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """The greedy action, as the env takes it.

        It is one that any ``action_mask`` in the observation allows. Pass a mask from the env's info as
        ``action_mask``.
        """
        frames = self.env.to_frames(obs)
        values = np.asarray(self._on_frames(self._jitted_action_values, self.params, frames))
        if self.env.action_shape:
            return self.env.actions.to_env(values)
        allowed = np.ones(values.shape, bool)
        if self.env.masks_actions:
            masks = self.env.action_mask(frames)
            allowed &= masks[..., -1, :] if self._depth > 1 else masks
        if action_mask is not None:
            given = self.env.actions.allowed(as_flags(action_mask))
            if given.shape not in (values.shape, values.shape[-1:]):
                raise UsageError(f"there are masks for a batch of {given.shape[:-1]}, not of {values.shape[:-1]}")
            allowed &= given
        if not allowed.any(axis=-1).all():
            raise UsageError("the action_mask allows no action")
        return self.env.actions.to_env(np.where(allowed, values, -np.inf).argmax(axis=-1))

    def apply_encoder(self, params: PyTree, obs: Any) -> Array:
        return self._on_frames(self._features, params, self.env.traced_frames(obs))

    def apply_action_values(self, params: PyTree, obs: Any) -> Array:
        return self._on_frames(self._action_values, params, self.env.traced_frames(obs))

    def apply_task(self, label: str, params: PyTree, obs: Any) -> Array:
        """``[..., M, A]``: what each head of a value task predicts for each action."""
        objective = self._algorithm.objective
        value_tasks = {name: term.task for name, term in objective.terms.items() if isinstance(term.task, ValueTask)}
        if label not in value_tasks:
            raise UsageError(unknown("installed value task", label, value_tasks))

        def predict(params: PyTree, stacks: Array) -> Array:
            features = objective.encode(params["encoder"], self.env.observe(stacks))
            return value_tasks[label].predict(params["tasks"][label], features)

        return self._on_frames(predict, params, self.env.traced_frames(obs))

    def _greedy(self, params: PyTree, stacks: Array) -> Array:
        return self._algorithm.greedy(params, self.env.observe(stacks), self.env.action_mask(stacks[:, -1]))

    def _features(self, params: PyTree, stacks: Array) -> Array:
        return self._algorithm.network.encoder_activations(params["encoder"], self.env.observe(stacks))[0]

    def _action_values(self, params: PyTree, stacks: Array) -> Array:
        self.require_a_policy()
        return self._algorithm.action_values(params, self.env.observe(stacks))

    def require_a_policy(self) -> None:
        if self._algorithm.objective.main is None:
            raise UsageError("this run only pretrained an encoder, so it cannot act. Train on it with --encoder-from.")

    def _on_frames(self, function: Callable[[PyTree, Any], Array], params: PyTree, frames: Any) -> Array:
        """Apply a function of ``[B, D, ...]`` stacks to one observation's frames, or to any batch of them."""
        frame_shape = self.env.frame_shape
        shape = (self._depth, *frame_shape) if self._depth > 1 else frame_shape
        leading = leading_axes(frames, shape)
        outputs = function(params, frames.reshape(-1, self._depth, *frame_shape))
        return outputs.reshape(*leading, *outputs.shape[1:])

    def evaluate(self, episodes: int = 10, seed: int = 0, progress: bool = True) -> np.ndarray:
        """The raw returns of greedy episodes, under the run's ``eval_epsilon`` and ``eval_noops``."""
        self.require_a_policy()
        require_count("episodes", episodes, most=100_000)
        loop = make_loop(self._algorithm, Compiler())
        return loop.evaluate(self.params, derive(seed, Stream.EVALUATION), episodes, progress)

    def record_gif(self, path: str | os.PathLike[str], seed: int = 0, steps: int = 1000, fps: float = 15) -> float:
        """Film one greedy episode, or its first ``steps``, and return what it scored."""
        from PIL import Image

        self.require_a_policy()
        require_count("steps", steps, most=10_000)
        env, score = self.env, 0.0
        with contextlib.closing(env.film(env_seeds(derive(seed, Stream.EVALUATION), 1)[0])) as episode:
            stack, pictures = (
                env.first_stack(episode.first, self._depth),
                [episode.picture(episode.first[0])],
            )
            for _ in range(steps):
                result = episode.step(np.array(self.greedy_on_stacks(self.params, stack)))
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
    step: int | None = None,
    env: EnvLike | None = None,
    main: TasksLike | None = None,
    encoder: EncoderLike | None = None,
    registry: Registry | None = None,
) -> Agent:
    """The agent at a run's last checkpoint, or at the one of ``step``. Its auxiliary tasks need not be installed.

    A folder holds no code, so an env factory, or an unregistered encoder or main task, that the run was
    given must be given again.
    """
    folder = Path(folder).expanduser().resolve()
    run = read_description(folder)
    registry = registry or Registry()
    if encoder is None and run["encoder"] not in (None, "own"):
        encoder = by_name(run["encoder"], registry)
    for name, given, needed in (("env", env, "factory" in run["env_details"]), ("encoder", encoder, run["encoder"])):
        if needed and given is None:
            raise UsageError(f"{folder} was trained with your own {name}. Pass it again, as {name}=...")
    host = find_deep_host(run["host"], registry)
    spaces = run["env_details"].get("spaces")
    source = env or (Spaces.from_json(spaces) if spaces else run["env"])
    if "format1" in run and env is None:
        source = env_of_format1(run["env"])
    settings = host.settings.of(run["agent"]).resolved(family_of(source, registry))
    arena = Arena(source, settings, registry)
    if env is None and (changes := differences(run["env_details"], arena.env.details())):
        raise UsageError(f"{run['env']} is no longer what {folder} was trained on: {'; '.join(changes)}")
    acting = Tasks()
    if run["main"] is not None:
        acting = main_task(main or _stored_main_task(run, host.default_main, registry), registry)
    with contextlib.closing(open_checkpoints(folder)) as checkpoints:
        if step is not None and step not in checkpoints.steps:
            raise UsageError(f"{folder} has no checkpoint at step {step}. It has kept {checkpoints.steps}.")
        arrays = checkpoints.load("learner", step)
        step, kept = step or checkpoints.latest, checkpoints.steps

    def restored(tasks: Tasks) -> tuple[Algorithm[Any], PyTree]:
        algorithm = host.algorithm(arena, settings, acting, tasks, encoder)
        return algorithm, from_arrays({"params": algorithm.param_shapes}, arrays)["params"]

    auxiliary = [label for label in run["tasks"] if label != run["main"]]
    try:
        installed = [label for label in auxiliary if run["tasks"][label]["name"] in registry.tasks]
        terms = [dataclasses.replace(registry.parse(_spec(run["tasks"][x])).terms[0], name=x) for x in installed]
        algorithm, params = restored(Tasks(tuple(terms)))
    except UsageError:
        # A task has changed since, which must not keep the run from opening.
        algorithm, params = restored(Tasks())
    for label in auxiliary:
        if label not in params["tasks"]:
            prefix = f"params/tasks/{label}/"
            own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
            params["tasks"][label] = traverse_util.unflatten_dict(own, sep="/")
    return Agent(algorithm, params, step, kept)


def _stored_main_task(run: dict[str, Any], default: TasksLike, registry: Registry) -> TasksLike:
    stored = run["tasks"][run["main"]]
    if not isinstance(default, str) and str(main_task(default, registry)) == stored["name"]:
        # A host's own main task need not be registered.
        return default
    return _spec(stored)


def _spec(stored: dict[str, Any]) -> str:
    options = ", ".join(f"{name}={text}" for name, text in stored["options"].items() if text != "...")
    return f"{stored['name']}({options})"
