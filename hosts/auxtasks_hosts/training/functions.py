"""``train`` and ``pretrain``: one run from one call."""

from __future__ import annotations

import os
from typing import Any

import optax

from auxtasks import Registry, TasksLike
from auxtasks.devices import Device
from auxtasks_hosts.data.loading import DataLike
from auxtasks_hosts.defaults import PRETRAINING_HOST, TRAINING_HOST
from auxtasks_hosts.envs.catalogue import EnvLike
from auxtasks_hosts.networks.adapters import EncoderLike
from auxtasks_hosts.progress import busy
from auxtasks_hosts.training.arena import SettingsLike
from auxtasks_hosts.training.records import Callback
from auxtasks_hosts.training.results import TrainResult
from auxtasks_hosts.training.trainer import Trainer


def train(
    env: EnvLike | None = None,
    tasks: TasksLike = (),
    *,
    steps: int,
    main: TasksLike | None = None,
    seed: int = 0,
    settings: SettingsLike = None,
    encoder: EncoderLike | str | None = None,
    optimizer: optax.GradientTransformation | None = None,
    encoder_from: str | os.PathLike[str] | None = None,
    data: DataLike | None = None,
    host: str = TRAINING_HOST,
    device: Device = "auto",
    out: str | os.PathLike[str] | None = None,
    registry: Registry | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    tensorboard: bool = False,
) -> TrainResult:
    """Train an agent with auxiliary tasks, and then evaluate its greedy policy.

    Args:
        env: an id, with any options; an ``MDP``; a gymnax env; or a function or class that makes a new env.
        tasks: the auxiliary tasks: a spec, a task, a weighted sum or a list.
        steps: agent steps in all, summed over envs.
        main: the task on whose values the agent acts; by default the host's own, which for DQN is ``q``.
        settings: those that differ from the env family's defaults, as the host's settings class or as a dict.
        encoder: a registered one's spec, a Linen module, an NNX module, or a function from ``(obs_shape, rngs)``
            to an NNX module. It maps a batch of observations to ``[B, K]`` features, or to those and a dict of
            named activations.
        optimizer: an optax one, for ``{"encoder": ..., "tasks": {label: ...}}``.
        encoder_from: the folder of a run whose encoder this one starts from, architecture and weights alike.
        data: a dataset to learn from, in any form that ``load_dataset`` takes. The env is then played only in
            evaluations, and may be left out if the dataset names it.
        host: the name of the algorithm's host.
        device: ``cpu`` or ``gpu``. By default a GPU is used only for large images, such as Atari's.
        out: a folder for the log and checkpoints. The same call on the same folder resumes, and more
            ``steps`` extend the run. Without it nothing is saved.
        registry: where names are looked up; by default the installed plugins.
        progress: show a bar on stderr.
        callback: called with each row of the log.
        tensorboard: also write the log for TensorBoard, in ``out``.
    """
    with busy(progress, "setting up"):
        trainer = Trainer(
            env,
            tasks,
            main=main,
            settings=settings,
            encoder=encoder,
            optimizer=optimizer,
            encoder_from=encoder_from,
            data=data,
            host=host,
            device=device,
            registry=registry,
        )
    return trainer.run(steps, seed=seed, out=out, progress=progress, callback=callback, tensorboard=tensorboard)


def pretrain(env: EnvLike | None = None, tasks: TasksLike = (), *, steps: int, **options: Any) -> TrainResult:
    """Train an encoder with tasks alone, on random play or on ``data``. The options are those of ``train``."""
    return train(env, tasks, steps=steps, host=PRETRAINING_HOST, **options)
