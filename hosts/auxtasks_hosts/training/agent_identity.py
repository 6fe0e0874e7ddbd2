"""The identity of a training run."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from auxtasks import Registry
from auxtasks.calls import parse_call
from auxtasks.composition import lasting_repr
from auxtasks.identity import (
    Fingerprint,
    Identity,
    describe_tasks,
    encoder_fingerprint,
    inspect_code,
    metric_fingerprints,
    optimizer_fingerprint,
    task_fingerprints,
)
from auxtasks.identity.descriptions import Description
from auxtasks.identity.fingerprints import python_version
from auxtasks.identity.format1_source import source_digest
from auxtasks.identity.format1_tasks import task_changes
from auxtasks.output import to_json
from auxtasks_hosts.envs.spaces import UnplayableEnv
from auxtasks_hosts.networks.adapters import EncoderLike, is_linen_module
from auxtasks_hosts.training.algorithm import Algorithm
from auxtasks_hosts.training.arena import SAMPLE_SIZE, Arena

_MOST_ROWS = 256
# Our own optimisers treat every parameter alike, so one small array shows all that they do.
_ANY_PARAMS = {"weights": jax.ShapeDtypeStruct((4, 4), np.float32)}


class AgentIdentity:
    """Describes the runs of one trainer.

    Args:
        defaults: the default of each setting, as it is in force for these runs.
        encoder, optimizer: the user's own, if there are any.
    """

    def __init__(
        self,
        host: str,
        arena: Arena,
        algorithm: Algorithm[Any],
        defaults: Mapping[str, Any],
        encoder: EncoderLike | str | None,
        optimizer: optax.GradientTransformation | None,
        registry: Registry,
    ) -> None:
        self.host, self._arena, self._algorithm, self._defaults = host, arena, algorithm, defaults
        self._encoder, self._optimizer, self._registry = encoder, optimizer, registry

    @property
    def is_traced(self) -> bool:
        return "_traced" in vars(self)

    def of_seed(self, seed: int) -> Identity:
        algorithm, settings = self._algorithm, self._algorithm.settings
        description = {
            "host": self.host,
            "env": algorithm.env.name,
            "env_details": algorithm.env.details(),
            "seed": seed,
            "main": algorithm.objective.main,
            "tasks": describe_tasks(algorithm.objective.terms),
            "agent": {name: getattr(settings, name) for name in settings.names("agent", "env")},
            "env_settings": settings.names("env"),
            "defaults": [name for name, value in settings.given().items() if value == self._defaults[name]],
            "encoder": _spec_of(self._encoder) if isinstance(self._encoder, str) else _own(self._encoder),
            "optimizer": _own(self._optimizer),
        }
        if algorithm.data:
            description["data"] = algorithm.data.description
        fingerprints = {} if isinstance(algorithm.env, UnplayableEnv) else {"env": self._arena.fingerprint}
        fingerprints |= self._traced | metric_fingerprints(self._registry)
        return Identity(description, fingerprints, self._format1_changes)

    @functools.cached_property
    def _traced(self) -> dict[str, Fingerprint]:
        algorithm = self._algorithm
        objective, network = algorithm.objective, algorithm.network
        rows = min(algorithm.rule.batch_size, _MOST_ROWS)
        extras = {
            name: jax.ShapeDtypeStruct((rows, *column.shape[1:]), column.dtype)
            for name, column in algorithm.batch_shapes.extras.items()
        }
        fingerprints = {"encoder": encoder_fingerprint(network.init, network.apply, objective.spec.obs_shape)}
        fingerprints |= task_fingerprints(objective, algorithm.param_shapes["encoder"], rows, SAMPLE_SIZE, extras)
        params = _ANY_PARAMS if self._optimizer is None else algorithm.param_shapes
        fingerprints["optimizer"] = optimizer_fingerprint(algorithm.optimizer, params)
        # The hosts that ship with auxtasks are known by their settings. This notices an edit to any other.
        code, data = inspect_code(type(algorithm))
        fingerprints["algorithm"] = Fingerprint(code=code, made_with=python_version(), numbers=[], data=data)
        return fingerprints

    def _format1_changes(self, stored: Description) -> list[str]:
        original = stored["format1"]
        changes = task_changes(stored, self._algorithm.objective.terms)
        if "code" in original["env_details"] and original["env_details"]["code"] != source_digest(
            self._arena.source.source
        ):
            changes.append("the source of the env has changed")
        if original["encoder"] and not self._format1_encoder().items() <= _hashable(original["encoder"]).items():
            changes.append("the source of the encoder has changed")
        if original["optimizer"] and original["optimizer"] != self._format1_optimizer():
            changes.append("the optimizer computes something else")
        return changes

    def _format1_encoder(self) -> dict[str, str]:
        encoder: Any = self._encoder
        if isinstance(encoder, str):
            encoder = self._registry.encoders[parse_call(encoder, "encoder").name]
        return _hashable(
            {
                "code": source_digest(encoder),
                "settings": lasting_repr(encoder) if is_linen_module(encoder) else None,
                "shapes": [leaf.shape for leaf in jax.tree.leaves(self._algorithm.param_shapes["encoder"])],
            }
        )

    def _format1_optimizer(self) -> list[str]:
        """Format 1 knew an optimiser by the sizes of three updates."""
        assert self._optimizer is not None
        params = jax.tree.map(lambda leaf: jnp.ones((1,) * leaf.ndim), self._algorithm.param_shapes)
        state = self._optimizer.init(params)
        sizes = []
        for gradient in (1e3, -1.0, 1e-6):
            changes, state = self._optimizer.update(optax.tree.full_like(params, gradient), state, params)
            sizes.append(f"{optax.tree.norm(changes):.4g}")
        return sizes


def _hashable(values: dict[str, Any]) -> dict[str, str]:
    return {name: json.dumps(json.loads(to_json(value))) for name, value in values.items()}


def _own(part: Any) -> str | None:
    return None if part is None else "own"


def _spec_of(encoder: str) -> str:
    call = parse_call(encoder, "encoder")
    options = ", ".join(f"{name}={value!r}" for name, value in sorted(call.options.items()))
    return f"{call.name}({options})"
