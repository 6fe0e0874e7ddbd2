"""General value functions: declare a cumulant, a discount and a policy, and inherit the rest."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from auxtasks.errors import Unsupported, UsageError, require_count, require_discount
from auxtasks.masks import within_mask
from auxtasks.spec import Spec
from auxtasks.step import At, Step
from auxtasks.task import AuxTask, PyTree

MAX_HEADS = 100_000


class Bellman(NamedTuple):
    """The arrays of the heads' Bellman equation, with no gradient. Axes of size 1 stand for all heads.

    Attributes:
        cumulant: ``[B, M]``, summed over the steps of an n-step return.
        discount: ``[B, M]``, what the bootstrap is multiplied by; 0 after termination.
        weight: ``[B, M]``, how much each row counts.
        policy: ``[B, M, A]``, at ``step.end``, where the return bootstraps.
    """

    cumulant: Array
    discount: Array
    weight: Array
    policy: Array


class ValueTask(AuxTask):
    """M linear heads, each learning a general value function by temporal differences.

    Head m's target is ``c_m + γ_m · continues · E_{a ~ π_m} Q̄_m(x′, a)``, where the bar marks the target
    network. Override ``cumulant``, ``discount`` or ``policy``. With none overridden, this is Double DQN.

    Attributes:
        heads: M.
        gamma: the heads' discount, if not the main task's.
        control: each head follows its own greedy policy instead of the main one.
        double: under ``control``, the online network picks the greedy action, not the target network.
            None is the target network in the main task, and the online one in an auxiliary task.
        frozen: the heads keep their initial weights, as the theory assumes.
        blocks: cut the features into this many blocks, and start each head at zero outside its own.
        block: put all heads in this block, counted from 0. By default they are spread evenly.
    """

    heads: int = 1
    gamma: float | None = None
    control: bool = False
    double: bool | None = True
    frozen: bool = False
    blocks: int = 1
    block: int | None = None

    def __post_init__(self) -> None:
        require_count("heads", self.heads, most=MAX_HEADS)
        require_count("blocks", self.blocks)
        if self.gamma is not None:
            require_discount("gamma", self.gamma)
        if self.block is None and self.blocks > self.heads:
            raise UsageError(f"{self.heads} heads cannot fill {self.blocks} blocks; add heads, or pick a block")
        if self.block is not None and not 0 <= self.block < self.blocks:
            raise UsageError(f"block counts from 0 and must be below blocks={self.blocks}, not {self.block}")

    def cumulant(self, step: Step) -> ArrayLike:
        """What the heads accumulate; it broadcasts to ``[B, M]``. By default the reward."""
        return step.batch.reward[:, None]

    def discount(self, step: Step) -> ArrayLike:
        """The heads' discounts, which broadcast to ``[B, M]``. Termination is handled for you."""
        return step.spec.discount if self.gamma is None else self.gamma

    def policy(self, step: Step, at: At) -> Array:
        """``[B, M or 1, A]``: the heads' action probabilities at either end of the transitions."""
        if not self.control:
            return at.policy[:, None]
        return step.spec.values.greedy(self.greedy_values(step, at), at)

    def main_policy(self, step: Step, at: At) -> Array:
        """``[B, 1, A]``: the main policy, as the network that ``double`` names has it."""
        policy = at.policy if self._online_network_picks(step) else step.target_policy(at)
        return policy[:, None]

    def greedy_values(self, step: Step, at: At) -> Array:
        """The ``head_values`` that pick greedy actions: the online network's if ``double``, else the target's."""
        if self._online_network_picks(step):
            return self.head_values(step.params, at.features)
        return self.head_values(step.target_params, at.target_features)

    def init(self, key: Array, spec: Spec) -> PyTree:
        if self.blocks > spec.feature_dim:
            raise Unsupported(f"{self.blocks} blocks need as many features, but there are {spec.feature_dim}")
        params = spec.values.init_heads(key, spec, self.heads)
        feature_block = self.spread(self.blocks, spec.feature_dim)
        head_block = self.spread(self.blocks, self.heads) if self.block is None else [self.block] * self.heads
        inside = np.repeat(feature_block[:, None] == head_block, params["kernel"].shape[1] // self.heads, axis=1)
        return params | {"kernel": jnp.where(inside, params["kernel"], 0)}

    @staticmethod
    def spread(groups: int, members: int) -> np.ndarray:
        """The group of each member, when members are dealt out in even, consecutive runs."""
        return np.arange(members) * groups // members

    def predict(self, params: PyTree, features: Array) -> Array:
        """``[B, M, O]``: each head's outputs, one an action or one in all."""
        if self.frozen:
            params = jax.lax.stop_gradient(params)
        outputs = features @ params["kernel"]
        if "bias" in params:
            outputs += params["bias"][None]
        return outputs.reshape(len(features), self.heads, -1)

    def head_values(self, params: PyTree, features: Array) -> Array:
        """``[B, M or 1, O]``: the values that the heads stand for, if not their raw outputs."""
        return self.predict(params, features)

    def action_values(self, params: PyTree, features: Array) -> Array:
        """``[B, A]``: what the agent acts on when this is the main task. By default the heads' mean."""
        return self.head_values(params, features).mean(axis=1)

    def coupling(self, spec: Spec) -> np.ndarray | None:
        """``[M, M]``: S, if the expected loss of the TD errors δ is ½ δᵀSδ rather than ½ δᵀδ."""
        return None

    def bellman(self, step: Step) -> Bellman:
        """Gather ``cumulant``, ``discount`` and ``policy`` into the arrays that losses and solvers use."""
        cumulant, discount = self._one_step(step)
        for later, valid in step.later:
            later_cumulant, later_discount = self._one_step(later)
            cumulant = jnp.where(valid[:, None] > 0, cumulant + discount * later_cumulant, cumulant)
            discount = jnp.where(valid[:, None] > 0, discount * later_discount, discount)
        weight = step.spec.values.row_weight(step.batch, self._policy(step, step.here))
        return jax.lax.stop_gradient(Bellman(cumulant, discount, weight, self._policy(step, step.end)))

    def td_errors(self, step: Step, bellman: Bellman) -> Array:
        """``[B, M]``: target minus prediction. Only the prediction carries a gradient."""
        values = step.spec.values
        bootstrap = values.expected(self.predict(step.target_params, step.end.target_features), bellman.policy)
        prediction = values.taken(self.predict(step.params, step.features), step.batch)
        return jax.lax.stop_gradient(bellman.cumulant + bellman.discount * bootstrap) - prediction

    def loss(self, step: Step) -> Array:
        values, bellman = step.spec.values, self.bellman(step)
        return values.total(values.penalty(self.td_errors(step, bellman)), bellman.weight)

    def _online_network_picks(self, step: Step) -> bool:
        return not step.is_main if self.double is None else self.double

    def _one_step(self, step: Step) -> tuple[Array, Array]:
        cumulant = self.cumulant(step) if step.batch.cumulant is None else step.batch.cumulant
        discount = self._per_head("discount", self.discount(step), step)
        return self._per_head("cumulant", cumulant, step), discount * step.batch.continues[:, None]

    def _per_head(self, method: str, value: ArrayLike, step: Step) -> Array:
        array, rows = jnp.atleast_2d(jnp.asarray(value, step.spec.dtype)), len(step.batch.weight)
        if array.ndim > 2 or array.shape[0] not in (1, rows) or array.shape[1] not in (1, self.heads):
            raise ValueError(
                f"{method} must broadcast to [B, M] = [{rows}, {self.heads}], but has shape "
                f"{jnp.shape(value)}. For one value a row, return x[:, None]"
            )
        return jnp.broadcast_to(array, (rows, array.shape[1]))

    def _policy(self, step: Step, at: At) -> Array:
        policy = jnp.asarray(self.policy(step, at), step.spec.dtype)
        rows, actions = at.policy.shape
        if policy.ndim != 3 or policy.shape[1] not in (1, self.heads) or policy.shape[2] != actions:
            raise ValueError(
                f"policy must have shape [B, M or 1, A] = [{rows}, {self.heads} or 1, {actions}], not "
                f"{policy.shape}. For one policy shared by all heads, return x[:, None]"
            )
        return within_mask(jnp.broadcast_to(policy, (rows, *policy.shape[1:])), at.action_mask)
