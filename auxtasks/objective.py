"""A weighted sum of tasks on one encoder, for a host or for anyone's own training loop."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient

from auxtasks import balance
from auxtasks.attachment import attached_spec, attached_step
from auxtasks.batch import Batch
from auxtasks.composition import Tasks, TasksLike
from auxtasks.errors import Unsupported, UsageError, require_count
from auxtasks.main_policy import Policy, UniformPolicy, main_task
from auxtasks.masks import greedy_policy, within_mask
from auxtasks.registry import Registry, resolve
from auxtasks.rewriting import only_if, restarted_where_changed
from auxtasks.spec import Spec
from auxtasks.spelling import require_no_misspelt_method
from auxtasks.step import NO_ACTION_VALUES, At, Moment, Step
from auxtasks.task import AuxTask, PyTree
from auxtasks.task_errors import checked_loss, checked_shape, checked_state, naming_task

Encode = Callable[[PyTree, Array], Array | tuple[Array, Mapping[str, Array]]]


class Report(NamedTuple):
    """What one evaluation gives beside the total loss.

    Attributes:
        state: the tasks' states for the next update, by label.
        losses: each task's loss before weighting, by label.
        metrics: the scalars that tasks logged, as ``label/name``, with the ``weight`` of each scheduled task
            and the ``gradient_scale`` of each balanced one.
    """

    state: dict[str, PyTree]
    losses: dict[str, Array]
    metrics: dict[str, Array]


class Objective:
    """The losses of several tasks that share an encoder.

    ``params`` is ``{"encoder": ..., "tasks": {label: ...}}`` and ``state`` is ``{label: ...}``. The
    methods are pure, so they go under ``jax.jit``, ``jax.grad`` and ``jax.vmap``.

    Args:
        spec: the shapes and conventions that tasks are told.
        encode: ``encode(encoder_params, obs)``, giving features or ``(features, named activations)``.
        tasks: a spec string, a task, a weighted sum or a list of these.
        main: the task whose greedy policy, or ``action_probabilities`` if it has them, is the main policy; its
            loss joins the sum. Or a ``Policy``.
            Without either, the main policy is uniform and its action values are zero.
        registry: where names in spec strings are looked up; by default the installed plugins.

    Attributes:
        terms: the weighted tasks by label, the main one first.
        main: the main task's label, if there is one.
        horizon: how many steps ``batch.future`` must hold, if above 1.
        rewarding, rewriting: the labels of the tasks that define ``intrinsic_reward``, and ``rewrite_params``.
        explores: whether the main task defines ``exploration_values``.
    """

    def __init__(
        self,
        spec: Spec,
        encode: Encode,
        tasks: TasksLike = (),
        main: TasksLike | Policy | None = None,
        registry: Registry | None = None,
    ) -> None:
        self.spec, self._encode = spec, encode
        self._policy: Policy = main if isinstance(main, Policy) else UniformPolicy(spec)
        acting = Tasks() if main is None or isinstance(main, Policy) else main_task(main, registry)
        self.terms = (acting + resolve(tasks, registry)).labelled()
        self.main = next(iter(self.terms)) if acting else None
        for label, term in self.terms.items():
            require_count(f"the horizon of {label}", term.task.horizon, most=1000)
            with naming_task(label, term):
                require_no_misspelt_method(type(term.task))
        self.horizon = max([spec.n_step, *(term.task.horizon for term in self.terms.values())])
        self._balance = balance.Balance.of(self.terms, self.main)
        self.rewarding = self._defining("intrinsic_reward")
        self.rewriting = self._defining("rewrite_params")
        self.explores = self.main in self._defining("exploration_values")
        for label in self.rewriting:
            require_count(f"rewrite_every of {label}", _rewrite_period(self.terms[label].task), most=2**31 - 1)

    def _defining(self, method: str) -> list[str]:
        return [label for label, term in self.terms.items() if term.weight and hasattr(term.task, method)]

    def init(self, key: Array, encoder_params: PyTree) -> tuple[PyTree, dict[str, PyTree]]:
        """``(params, state)``. A task's numbers depend on ``key`` and its label, and on no other task."""
        heads, state, spec = {}, {}, self.spec
        for label, term in self.terms.items():
            params_key, state_key = jax.random.split(_key_for(label, key))
            with naming_task(label, term):
                if label in self.rewarding and self.main is None:
                    raise Unsupported("its intrinsic reward needs a main task that learns from it")
                own_spec = attached_spec(term.task, spec)
                heads[label] = term.task.init(params_key, own_spec)
                state[label] = term.task.init_state(state_key, own_spec, heads[label], encoder_params)
            if label == self.main:
                spec = dataclasses.replace(spec, main_params=heads[label])
        if self._balance:
            state[balance.KEY] = self._balance.init(spec.dtype)
        # A state may be the very array that a parameter is, and a buffer can be donated only once.
        return {"encoder": encoder_params, "tasks": heads}, jax.tree.map(jnp.array, state)

    def refresh_params(self, params: PyTree, state: dict[str, PyTree]) -> PyTree:
        """``params``, with what tasks copy into them from their states. Call it after each optimiser step.

        Acting sees no state, so this is how ``main_values`` learns of a support that has grown.
        """
        heads = dict(params["tasks"])
        for label, term in self.terms.items():
            if refresh := getattr(term.task, "refresh_params", None):
                with naming_task(label, term):
                    heads[label] = refresh(heads[label], state[label])
        return params | {"tasks": heads}

    def encode(self, encoder_params: PyTree, obs: Array) -> Array:
        """``[B, K]``: the features."""
        return self.activations(encoder_params, obs)[0]

    def activations(self, encoder_params: PyTree, obs: Array) -> tuple[Array, Mapping[str, Array]]:
        """The features, and the encoder's named activations."""
        encoded = self._encode(encoder_params, obs)
        return encoded if isinstance(encoded, tuple) else (encoded, {})

    def main_values(self, params: PyTree, features: Array) -> Array:
        """``[B, A]``: the action values on which the agent acts."""
        return self._main_values(features, params["tasks"].get(self.main))

    def _main_values(self, features: Array, main_params: PyTree) -> Array:
        if self.main is None:
            return self._policy.action_values(features)
        task: Any = self.terms[self.main].task
        with naming_task(self.main, self.terms[self.main]):
            return task.action_values(main_params, features)

    def _listed_values(self, features: Array, main_params: PyTree) -> Array:
        if self.spec.continuous:
            raise Unsupported(NO_ACTION_VALUES)
        return self._main_values(features, main_params)

    def _learned_policy(self, params: PyTree, features: Array, values: Array, mask: Array | None) -> Array:
        """``[B, A]``: the main task's own action probabilities, or else the greedy policy of its ``values``."""
        assert self.main is not None
        if actor := getattr(self.terms[self.main].task, "action_probabilities", None):
            return within_mask(stop_gradient(actor(params["tasks"][self.main], features)), mask)
        return greedy_policy(values, mask)

    def steps(
        self,
        params: PyTree,
        state: dict[str, PyTree],
        batch: Batch,
        key: Array,
        target_params: PyTree = None,
        count: Array | int = 0,
    ) -> dict[str, Step]:
        """What each task is given, by label. The arguments are those of ``loss``."""
        if self.horizon > 1 and (batch.future is None or batch.future.valid.shape[1] < self.horizon):
            raise UsageError(f"these tasks need batch.future to hold {self.horizon} steps")
        target = stop_gradient(params if target_params is None else target_params)

        # Eager, because a feature cached on first use inside a task's own scan would leak a tracer.
        def at(obs: Array, mask: Array | None) -> At:
            features, layers = self.activations(params["encoder"], obs)
            lagged = stop_gradient(features) if target_params is None else self.encode(target["encoder"], obs)
            if self.spec.continuous:
                policy, values = jnp.ones((len(obs), 1), self.spec.dtype), None
            elif self.main is None:
                policy, values = stop_gradient(self._policy.at(obs, features))
                policy = within_mask(policy, mask)
            else:
                values = stop_gradient(self.main_values(params, features))
                policy = self._learned_policy(params, features, values, mask)
            return At(
                obs=obs,
                features=features,
                target_features=lagged,
                layers=layers,
                policy=policy,
                listed_values=values,
                action_mask=mask,
            )

        def target_policy(at: At) -> Array:
            if self.main is None or self.spec.continuous:
                return at.policy
            values = self.main_values(target, at.target_features)
            return self._learned_policy(target, at.target_features, values, at.action_mask)

        path = [batch, *(batch.later(i) for i in range(1, self.spec.n_step))]
        ends = [at(batch.obs, batch.action_mask), *(at(each.next_obs, each.next_action_mask) for each in path)]
        valid, end = [], ends[1]
        if batch.future is not None and self.spec.n_step > 1:
            valid = list(batch.future.valid[:, 1 : self.spec.n_step].T)
            last = sum(valid, jnp.zeros_like(valid[0])).astype(int)
            arrivals = (batch.future.obs, batch.future.action_mask)
            end = at(*jax.tree.map(lambda column: column[jnp.arange(len(last)), last], arrivals))

        steps = {}
        for label, term in self.terms.items():
            first = Step(
                spec=self.spec,
                batch=batch.within(term.task.horizon),
                here=ends[0],
                next=ends[1],
                params=params["tasks"][label],
                target_params=target["tasks"][label],
                state=state[label],
                key=_key_for(label, key),
                count=jnp.asarray(count),
                encode=self.encode,
                activations=self.activations,
                encoder_params=params["encoder"],
                target_encoder_params=target["encoder"],
                main_label=self.main,
                main_params=params["tasks"].get(self.main),
                values_under=self._listed_values,
                is_main=label == self.main,
                target_policy=target_policy,
                later=(),
                end=end,
            )
            later = [
                dataclasses.replace(first, batch=path[i], here=ends[i], next=ends[i + 1]) for i in range(1, len(path))
            ]
            whole = dataclasses.replace(first, later=tuple(zip(later, valid, strict=True)))
            steps[label] = attached_step(term.task, whole)
            if term.task.stop_gradient:
                steps[label] = steps[label].map_shared(stop_gradient)
        if self.rewarding and self.main is not None:
            steps[self.main] = steps[self.main].with_rewards_added(self._intrinsic_rewards(steps))
        return steps

    def _intrinsic_rewards(self, steps: Mapping[str, Step]) -> list[Array]:
        """For each transition of an n-step return, the ``[B]`` weighted sum of the tasks' intrinsic rewards."""
        by_task = []
        for label in self.rewarding:
            term: Any = self.terms[label]
            path = [steps[label], *(later for later, _ in steps[label].later)]
            with naming_task(label, term):
                rewards = [
                    checked_shape("intrinsic_reward", term.task.intrinsic_reward(step), step.batch.reward.shape)
                    for step in path
                ]
            by_task.append(term.weight_at(steps[label].count) * jnp.stack(rewards))
        return list(stop_gradient(jnp.stack(by_task).sum(axis=0)))

    def main_reward(self, params: PyTree, state: dict[str, PyTree], batch: Batch, *args: Any, **kwargs: Any) -> Array:
        """``[B]``: the env's rewards and any intrinsic ones. The arguments are those of ``loss``.

        The main task's ``step.batch.reward`` is already this. Call it for returns that you compute beforehand.
        """
        if not self.rewarding or self.main is None:
            return batch.reward
        return self.steps(params, state, batch, *args, **kwargs)[self.main].batch.reward

    def init_episodes(self, keys: Array) -> PyTree:
        """The main task's state for one new episode a key, or None if it keeps none."""
        if self.main is None or not self.explores:
            return None
        term: Any = self.terms[self.main]
        with naming_task(self.main, term):
            return jax.vmap(term.task.init_episode)(keys) if hasattr(term.task, "init_episode") else None

    def exploration_values(
        self, params: PyTree, state: dict[str, PyTree], obs: Array, episodes: PyTree, key: Array
    ) -> tuple[Array, PyTree]:
        """The ``[N, A]`` values to act on in training, and the episodes' next states."""
        features = self.encode(params["encoder"], obs)
        if self.main is None or not self.explores:
            return self.main_values(params, features), episodes
        term: Any = self.terms[self.main]
        own = {"params": params["tasks"][self.main], "state": state[self.main]}
        moment = Moment(spec=self.spec, obs=obs, features=features, episode=episodes, key=key, **own)
        with naming_task(self.main, term):
            values, renewed = term.task.exploration_values(moment)
            values = checked_shape("exploration_values", values, (len(obs), self.spec.num_actions))
            return values, checked_state(episodes, renewed, "exploration_values")

    def rewritten_by(self, label: str, params: PyTree, *args: Any, **kwargs: Any) -> PyTree:
        """What one task's ``rewrite_params`` makes of ``params``. The other arguments are those of ``loss``."""
        step = self.steps(params, *args, **kwargs)[label]
        term: Any = self.terms[label]
        with naming_task(label, term):
            # The task gets containers of its own, which it may edit.
            rewritten = term.task.rewrite_params(step, jax.tree.map(lambda leaf: leaf, params))
            return checked_state(params, rewritten, "rewrite_params")

    def rewrite(
        self,
        optimizer: optax.GradientTransformation,
        optimizer_state: PyTree,
        params: PyTree,
        state: dict[str, PyTree],
        batch: Batch,
        key: Array,
        target_params: PyTree = None,
        count: Array | int = 0,
    ) -> tuple[PyTree, PyTree]:
        """``(params, optimizer_state)`` after any rewriting that is due. Call it after each optimiser step.

        ``count`` and the arguments before it are those that ``loss`` was given for that step.
        """
        for label in self.rewriting:

            def apply(before: tuple[PyTree, PyTree], label: str = label) -> tuple[PyTree, PyTree]:
                rewritten = self.rewritten_by(label, before[0], state, batch, key, target_params, count)
                return rewritten, restarted_where_changed(optimizer, before[1], before[0], rewritten)

            term = self.terms[label]
            due = ((jnp.asarray(count) + 1) % _rewrite_period(term.task) == 0) & (term.weight_at(count) > 0)
            params, optimizer_state = only_if(due, apply, (params, optimizer_state))
        return params, optimizer_state

    def loss(
        self,
        params: PyTree,
        state: dict[str, PyTree],
        batch: Batch,
        key: Array,
        target_params: PyTree = None,
        count: Array | int = 0,
    ) -> tuple[Array, Report]:
        """The weighted total and a ``Report``, ready for ``jax.grad(..., has_aux=True)``.

        Args:
            params, state: as ``init`` gives them.
            batch: the transitions.
            key: a fresh one for each update.
            target_params: a lagged copy of ``params``; by default ``params`` itself, with no gradient.
            count: the number of updates so far.
        """
        total, report = jnp.zeros((), self.spec.dtype), Report({}, {}, {})
        arguments, scales = (state, batch, key, target_params, count), {}
        if self._balance:
            fixed, balanced = stop_gradient((params, *arguments)), self._balance.shares

            def norms() -> dict[str, Array]:
                return {
                    label: optax.tree.norm(grads["encoder"])
                    * (1 if label in balanced else self.terms[label].weight_at(count))
                    for label, grads in self._gradients({}, *fixed).items()
                }

            report.state[balance.KEY] = self._balance.updated(state[balance.KEY], count, norms)
            arguments = (state, balance.after(report.state[balance.KEY], batch), *arguments[2:])
            scales = self._balance.scales(report.state[balance.KEY])
            report.metrics.update({f"{label}/gradient_scale": scale for label, scale in scales.items()})
        for label, step in self.steps(params, *arguments).items():
            term = self.terms[label]
            loss, metrics = self._task_loss(label, step, scales)
            with naming_task(label, term):
                report.state[label] = stop_gradient(checked_state(step.state, _next_state(term.task, step)))
                weight = term.weight_at(count)
            if term.task.weight_schedule is not None:
                metrics["weight"] = jnp.asarray(weight, float)
            report.losses[label] = loss
            report.metrics.update({f"{label}/{name}": value for name, value in metrics.items()})
            # Left out rather than multiplied by 0, so that the other gradients stay equal to the bit.
            if term.weight:
                total += weight * loss
        return total, report

    def _task_loss(self, label: str, step: Step, scales: Mapping[str, Array]) -> tuple[Array, dict[str, Array]]:
        if label in scales:
            step = step.map_shared(lambda tree: balance.scale_gradient(tree, scales[label]))
        with naming_task(label, self.terms[label]):
            return checked_loss(self.terms[label].task.loss(step))

    def _gradients(self, scales: Mapping[str, Array], params: PyTree, *arguments: Any) -> dict[str, PyTree]:
        """Of each unweighted loss, from one forward pass. No task's NaN reaches another's gradient."""

        def losses(own: PyTree) -> dict[str, Array]:
            return {
                label: self._task_loss(label, step, scales)[0] for label, step in self.steps(own, *arguments).items()
            }

        values, linear = jax.linearize(losses, params)

        def gradient(label: str) -> PyTree:
            return jax.linear_transpose(lambda change: linear(change)[label], params)(jnp.ones_like(values[label]))[0]

        return {label: gradient(label) for label in self.terms}

    def gradients(
        self,
        params: PyTree,
        state: dict[str, PyTree],
        batch: Batch,
        key: Array,
        target_params: PyTree = None,
        count: Array | int = 0,
    ) -> dict[str, PyTree]:
        """The gradient of each task's weighted loss, by label. The arguments are those of ``loss``."""
        scales = self._balance.scales(state[balance.KEY]) if self._balance else {}
        unweighted = self._gradients(scales, params, state, batch, key, target_params, count)
        return {label: optax.tree.scale(term.weight_at(count), unweighted[label]) for label, term in self.terms.items()}

    def gradient_shares(self, params: PyTree, *args: Any, **kwargs: Any) -> dict[str, dict[str, Array]]:
        """Statistics of each task's gradient on the encoder. The arguments are those of ``loss``.

        For each label: the ``norm`` of its gradient, that norm's ``share`` of all the norms, and its
        ``cosine`` with the main task's gradient. The last two are 0 where there is no gradient.
        """
        encoder_grads = {label: grads["encoder"] for label, grads in self.gradients(params, *args, **kwargs).items()}
        norms = {label: optax.tree.norm(grad) for label, grad in encoder_grads.items()}
        first = next(iter(encoder_grads))

        def ratio(part: Array, whole: Any) -> Array:
            return jnp.where(whole == 0, 0, part / whole)

        return {
            label: {
                "norm": norms[label],
                "share": ratio(norms[label], sum(norms.values())),
                "cosine": ratio(optax.tree.vdot(grad, encoder_grads[first]), norms[label] * norms[first]),
            }
            for label, grad in encoder_grads.items()
        }


def _next_state(task: AuxTask, step: Step) -> PyTree:
    """The state after ``update_state``, and after ``rescale_state`` if the task has one.

    An exact batch holds nothing that ``init`` has not seen, so ``rescale_state`` is left out there. That keeps
    the flow of such a task an ODE, which a task that defines ``update_state`` gives up.
    """
    state = task.update_state(step)
    rescale = getattr(task, "rescale_state", None)
    if rescale is None or step.spec.exact:
        return state
    return rescale(dataclasses.replace(step, state=state))


def _rewrite_period(task: AuxTask) -> int:
    return getattr(task, "rewrite_every", 1)


def _key_for(label: str, key: Array) -> Array:
    return jax.random.fold_in(key, zlib.crc32(label.encode()))
