"""What a task sees when it attaches to only one of an actor's and a critic's encoders.

The features are then the actor's and the critic's side by side, and the layers are named ``actor/...`` and
``critic/...``. A task that attaches to one side is shown that side as if it were the whole encoder.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array

from auxtasks.errors import Unsupported
from auxtasks.spec import Spec
from auxtasks.step import At, Step
from auxtasks.task import AuxTask, PyTree

SIDES = ("actor", "critic")


def attached_spec(task: AuxTask, spec: Spec) -> Spec:
    if task.attach not in SIDES:
        return spec
    if not spec.separate_encoders:
        raise Unsupported(
            f"it attaches to the {task.attach}, but there is only one encoder. "
            "Leave attach out, or use the ppo host with separate_encoders."
        )
    return dataclasses.replace(spec, feature_dim=spec.feature_dim // 2, separate_encoders=False)


def attached_step(task: AuxTask, step: Step) -> Step:
    if task.attach not in SIDES:
        return step
    side = SIDES.index(task.attach)
    prefix = f"{task.attach}/"

    def own_features(features: Array) -> Array:
        return jnp.split(features, 2, axis=-1)[side]

    def own_layers(layers: Mapping[str, Array]) -> dict[str, Array]:
        return {name.removeprefix(prefix): layer for name, layer in layers.items() if name.startswith(prefix)}

    def own_end(at: At) -> At:
        features = own_features(at.features)
        target_features = own_features(at.target_features)
        return dataclasses.replace(at, features=features, target_features=target_features, layers=own_layers(at.layers))

    def activations(encoder_params: PyTree, obs: Array) -> tuple[Array, dict[str, Array]]:
        features, layers = step.activations(encoder_params, obs)
        return own_features(features), own_layers(layers)

    def values_under(features: Array, main_params: PyTree) -> Array:
        if task.attach != "actor":
            raise Unsupported("it reads the main policy from its features, so it must attach to the actor or to both")
        # The policy does not read the critic's half.
        return step.values_under(jnp.tile(features, 2), main_params)

    def target_policy(at: At) -> Array:
        whole = step.encode(step.target_encoder_params, at.obs)
        return step.target_policy(dataclasses.replace(at, target_features=whole))

    return dataclasses.replace(
        step,
        spec=attached_spec(task, step.spec),
        here=own_end(step.here),
        next=own_end(step.next),
        end=own_end(step.end),
        encode=lambda encoder_params, obs: activations(encoder_params, obs)[0],
        activations=activations,
        values_under=values_under,
        target_policy=target_policy,
        later=tuple((attached_step(task, later), valid) for later, valid in step.later),
    )
