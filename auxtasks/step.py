"""What a task is given at each update."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import jax.numpy as jnp
from jax import Array

from auxtasks.batch import Batch
from auxtasks.errors import Unsupported
from auxtasks.masks import greedy_policy, within_mask
from auxtasks.spec import Spec
from auxtasks.task import PyTree

NO_ACTION_VALUES = "it needs the value of every action, and continuous actions cannot be listed"


@dataclasses.dataclass(frozen=True, kw_only=True)
class At:
    """One end of each transition in the batch.

    Attributes:
        obs: ``[B, ...]``.
        features: ``[B, K]``, from the online encoder.
        target_features: ``[B, K]``, from the target encoder, with no gradient.
        layers: the online encoder's named activations.
        policy: ``[B, A]``, the main policy's probabilities. Where actions are continuous, ``[B, 1]`` ones.
        listed_values: ``main_values``, or None where actions are continuous.
        action_mask: ``[B, A]`` booleans, the actions that the env allows here. None if all are.
    """

    obs: Array
    features: Array
    target_features: Array
    layers: Mapping[str, Array]
    policy: Array
    listed_values: Array | None
    action_mask: Array | None = None

    @property
    def main_values(self) -> Array:
        """``[B, A]``: the main action values, with no gradient."""
        if self.listed_values is None:
            raise Unsupported(NO_ACTION_VALUES)
        return self.listed_values

    def greedy(self, values: Array) -> Array:
        """``[B, ..., A]``: the policy that takes the allowed action of the highest of such ``values``."""
        return greedy_policy(values, self.action_mask)

    @property
    def uniform_policy(self) -> Array:
        """``[B, A]``: equal probabilities for the allowed actions."""
        if self.listed_values is None:
            raise Unsupported("it follows a policy of its own, which needs discrete actions, and these are continuous")
        return within_mask(jnp.full_like(self.policy, 1 / self.policy.shape[-1]), self.action_mask)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Step:
    """One task's view of one update. Read what you like: XLA drops the passes that nobody reads.

    Attributes:
        here, next: the two ends of each transition.
        params, target_params, state: this task's own. Only ``params`` carries a gradient.
        key: fresh at every update, and the same whatever other tasks are present.
        count: the number of updates so far.
        encode: ``encode(encoder_params, obs) -> [B, K]``, for observations or weights of your own.
        activations: the same, giving the features and the named activations.
        encoder_params, target_encoder_params: the online encoder's weights, and the target encoder's.
        main_label: the main task's key in the agent's ``params["tasks"]``, if there is a main task.
        main_params: the main task's parameters; None where the main policy is not learned.
        values_under: ``values_under(features, main_params) -> [B, A]``, for a main task's weights of your own.
        is_main: whether this task is the one on which the agent acts.
        target_policy: ``target_policy(at) -> [B, A]``, the main policy as the target network has it.
        later: under n-step returns, the n - 1 transitions that follow, each with its ``[B]`` validity.
        end: where the n-step return bootstraps. With one-step returns it is ``next``.
    """

    spec: Spec
    batch: Batch
    here: At
    next: At
    params: PyTree
    target_params: PyTree
    state: PyTree
    key: Array
    count: Array
    encode: Callable[[PyTree, Array], Array]
    activations: Callable[[PyTree, Array], tuple[Array, Mapping[str, Array]]]
    encoder_params: PyTree
    target_encoder_params: PyTree
    main_label: str | None
    main_params: PyTree
    values_under: Callable[[Array, PyTree], Array]
    is_main: bool
    target_policy: Callable[[At], Array]
    later: tuple[tuple[Step, Array], ...]
    end: At

    @property
    def features(self) -> Array:
        """``[B, K]``: the online encoder at ``batch.obs``."""
        return self.here.features

    @property
    def next_features(self) -> Array:
        """``[B, K]``: the online encoder at ``batch.next_obs``. It carries a gradient."""
        return self.next.features

    @property
    def target_next_features(self) -> Array:
        """``[B, K]``: the target encoder at ``batch.next_obs``, with no gradient."""
        return self.next.target_features

    @property
    def layers(self) -> Mapping[str, Array]:
        """The online encoder's named activations at ``batch.obs``."""
        return self.here.layers

    def main_values(self, features: Array) -> Array:
        """``[B, A]``: the main action values of any features."""
        return self.values_under(features, self.main_params)

    def with_rewards_added(self, rewards: Sequence[Array]) -> Step:
        """This step, with one of ``rewards`` added to its own transition's, and one to that of each in ``later``."""
        later = zip(self.later, rewards[1:], strict=True)
        return dataclasses.replace(
            self,
            batch=dataclasses.replace(self.batch, reward=self.batch.reward + rewards[0]),
            later=tuple((step.with_rewards_added([reward]), valid) for (step, valid), reward in later),
        )

    def map_shared(self, function: Callable[[PyTree], PyTree]) -> Step:
        """This step, with ``function`` applied to all through which a gradient could reach the agent."""

        def mapped(at: At) -> At:
            return dataclasses.replace(at, features=function(at.features), layers=function(at.layers))

        return dataclasses.replace(
            self,
            here=mapped(self.here),
            next=mapped(self.next),
            end=mapped(self.end),
            encoder_params=function(self.encoder_params),
            main_params=function(self.main_params),
            later=tuple((step.map_shared(function), valid) for step, valid in self.later),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Moment:
    """What the main task's ``exploration_values`` is given, when N envs each need an action.

    Attributes:
        obs: ``[N, ...]``.
        features: ``[N, K]``.
        params, state: this task's own.
        episode: what ``init_episode`` or the last call gave for each env's episode, with a leading axis of N.
        key: fresh at every step.
    """

    spec: Spec
    obs: Array
    features: Array
    params: PyTree
    state: PyTree
    episode: PyTree
    key: Array
