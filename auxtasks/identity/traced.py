"""Fingerprints of JAX code: encoders, tasks, optimisers and anything else that can be traced."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from auxtasks.batch import Batch, Future
from auxtasks.composition import Term
from auxtasks.devices import on_device
from auxtasks.identity.digests import digest
from auxtasks.identity.fingerprints import Fingerprint, Numbers, summarise, tracing_tools
from auxtasks.identity.programs import program_digest
from auxtasks.objective import Objective
from auxtasks.spec import Spec
from auxtasks.task import PyTree

# The fixed inputs below are part of the stored format: changing them would make every stored run look different.
_UPDATE_COUNTS = (0, 1, 30, 1_000, 10_000, 100_000, 1_000_000, 100_000_000)
_KEY = np.array([0, 2021], np.uint32)

_numbers_by_code: dict[str, Numbers] = {}


class Program:
    """A function as it was traced at one moment. Later edits to the function change neither its digest nor its results.

    It is traced and run on the CPU, so that a run's identity does not depend on its device.

    Attributes:
        outputs: the shapes of its results.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._x64 = jax.config.jax_enable_x64
        with on_device("cpu"), jax.default_matmul_precision("highest"):
            # JAX remembers the trace of a function that it has seen, so it is given a new one.
            self._jaxpr, self.outputs = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*arguments)
        self.digest = program_digest(self._jaxpr)
        jaxpr = self._jaxpr.jaxpr
        # It runs only a few times, so optimising it would cost more than it saved.
        self._compiled = jax.jit(
            lambda constants, inputs: jax.core.eval_jaxpr(jaxpr, constants, *inputs),
            compiler_options={"xla_backend_optimization_level": 0},
        )

    def __call__(self, *arguments: Any) -> Any:
        with on_device("cpu"), jax.enable_x64(self._x64):
            results = self._compiled(self._jaxpr.consts, jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.outputs), results)


def traced_fingerprint(function: Callable[[Array], PyTree]) -> Fingerprint:
    """The fingerprint of a function from a random key to arrays."""
    program = Program(lambda key: function(_as_key(key)), _KEY)
    return _fingerprint([program], lambda: [_summary(leaf) for leaf in jax.tree.leaves(program(_KEY))])


def encoder_fingerprint(
    init: Callable[[Array], PyTree], apply: Callable[[PyTree, Array], Any], obs_shape: tuple[int, ...]
) -> Fingerprint:
    """The fingerprint of an encoder, with any weights that it starts from."""
    obs = np.random.RandomState(0).uniform(size=(4, *obs_shape)).astype(np.float32)
    start = Program(lambda key: init(_as_key(key)), _KEY)
    forward = Program(apply, start.outputs, obs)

    def numbers() -> Numbers:
        params = start(_KEY)
        return [_summary(params), _summary(forward(_nudged(params, 1), obs))]

    return _fingerprint([start, forward], numbers)


def optimizer_fingerprint(optimizer: optax.GradientTransformation, param_shapes: PyTree) -> Fingerprint:
    """The fingerprint of an optimiser, with the whole of any schedule."""
    start = Program(optimizer.init, param_shapes)
    update = Program(optimizer.update, param_shapes, start.outputs, param_shapes)

    def numbers() -> Numbers:
        params = _random_like(param_shapes, 0)
        state = start(params)
        grads = _random_like(param_shapes, 1)
        summaries = []
        for i, count in enumerate(_UPDATE_COUNTS):
            # The gradients' sizes vary widely, so that both clipping and an epsilon show.
            scale = np.float32((1e-6, 1.0, -1e3)[i % 3])
            changes, state = update(jax.tree.map(scale.__mul__, grads), _at_count(state, count), params)
            summaries.append(_summary(changes))
        return summaries

    return _fingerprint([start, update], numbers)


def task_fingerprints(
    objective: Objective, encoder_shapes: PyTree, rows: int, sample_rows: int, extras: dict[str, Any] | None = None
) -> dict[str, Fingerprint]:
    """The fingerprint of each task of an objective, as ``task LABEL``.

    Args:
        encoder_shapes: the shapes of the encoder's parameters.
        rows, sample_rows: the sizes of a batch and of ``spec.sample``.
        extras: the shapes of whatever the host puts in ``batch.extras``.
    """
    # The real sample differs each time in an env that ignores its seed.
    sample = jax.device_put(_made_up_batch(objective.spec, sample_rows, horizon=1))
    spec = dataclasses.replace(objective.spec, sample=sample)
    fingerprints = {}
    for label, alone in _each_task_alone(objective, spec):
        batch = _made_up_batch(spec, rows, alone.horizon)
        if extras:
            batch = dataclasses.replace(batch, extras=_random_like(extras, 5))
        fingerprints[f"task {label}"] = _task_fingerprint(alone, label, encoder_shapes, batch)
    return fingerprints


def _each_task_alone(objective: Objective, spec: Spec) -> Iterator[tuple[str, Objective]]:
    """An objective for each task, in which the main task sets the policy and adds no loss."""
    terms = {label: dataclasses.replace(term, name=label) for label, term in objective.terms.items()}
    main: Term | _FixedPolicy = _FixedPolicy(spec.num_choices)
    if objective.main is not None:
        main = dataclasses.replace(terms[objective.main], weight=0)
    for label, term in terms.items():
        if label == objective.main:
            yield label, Objective(spec, objective.activations, main=term)
        else:
            yield label, Objective(spec, objective.activations, term, main=main)


def _task_fingerprint(objective: Objective, label: str, encoder_shapes: PyTree, batch: Batch) -> Fingerprint:
    start = Program(lambda key, encoder: objective.init(_as_key(key), encoder), _KEY, encoder_shapes)
    param_shapes, state_shapes = start.outputs

    def evaluate(params: PyTree, target: PyTree, state: PyTree, batch: Batch, key: Array, count: Array) -> Any:
        grads, report = jax.grad(objective.loss, has_aux=True)(params, state, batch, _as_key(key), target, count)
        results = [report.losses[label], grads["encoder"], grads["tasks"], report.state[label]]
        results.append(objective.refresh_params(params, report.state)["tasks"][label])
        if label == objective.main:
            results.append(objective.main_values(params, objective.encode(params["encoder"], batch.obs)))
        return results + _beyond_the_loss(objective, label, (params, state, batch, _as_key(key), target, count))

    update = Program(evaluate, param_shapes, param_shapes, state_shapes, batch, _KEY, np.int32(0))

    def numbers() -> Numbers:
        params, state = start(_KEY, _random_like(encoder_shapes, 2))
        summaries = [_summary(params["tasks"][label]), _summary(state[label])]
        online, target = _nudged(params, 3), _nudged(params, 4)
        for count in _UPDATE_COUNTS:
            results = update(online, target, state, batch, _KEY, np.int32(count))
            summaries += [_summary(result) for result in results]
        return summaries

    return _fingerprint([start, update], numbers)


def _beyond_the_loss(objective: Objective, label: str, arguments: tuple[Any, ...]) -> list[PyTree]:
    """The results of the optional methods that the task defines, given the arguments of ``Objective.loss``."""
    params, state, batch, key = arguments[:4]
    results: list[PyTree] = []
    if label in objective.rewarding:
        results.append(objective.main_reward(*arguments))
    if label in objective.rewriting:
        period = getattr(objective.terms[label].task, "rewrite_every", 1)
        results += [objective.rewritten_by(label, *arguments), jnp.asarray(period)]
    if label == objective.main and objective.explores:
        episodes = objective.init_episodes(jax.random.split(key, len(batch.obs)))
        results.append(objective.exploration_values(params, state, batch.obs, episodes, key))
    return results


@dataclasses.dataclass(frozen=True)
class _FixedPolicy:
    """A main policy for an objective that has no main task. It is not constant, which could hide an edit."""

    num_actions: int

    def at(self, obs: Array, features: Array) -> tuple[Array, Array]:
        values = self.action_values(features)
        return jax.nn.softmax(values), values

    def action_values(self, features: Array) -> Array:
        frequencies = jnp.arange(1, self.num_actions + 1, dtype=features.dtype)[None]
        return jax.lax.stop_gradient(jnp.sin(features.sum(axis=1, keepdims=True) * frequencies))


def _fingerprint(programs: list[Program], numbers: Callable[[], Numbers]) -> Fingerprint:
    code = digest([program.digest for program in programs])

    def remembered_numbers() -> Numbers:
        # A study's contenders share their encoder and main task, which are then compiled only once.
        if code not in _numbers_by_code:
            _numbers_by_code[code] = numbers()
        return _numbers_by_code[code]

    return Fingerprint(code=code, made_with=tracing_tools(), numbers=remembered_numbers)


def _made_up_batch(spec: Spec, rows: int, horizon: int) -> Batch:
    # NumPy promises never to change the numbers that RandomState draws.
    generator = np.random.RandomState(rows)
    obs: Any
    if spec.num_states is None:
        distinct = generator.uniform(size=(61, *spec.obs_shape)).astype(spec.dtype)
        obs = distinct[generator.randint(len(distinct), size=(rows, horizon + 1))]
    else:
        obs = generator.randint(spec.num_states, size=(rows, horizon + 1), dtype=np.int32)
    action: Any
    if spec.continuous:
        action = generator.uniform(-1, 1, (rows, horizon, *spec.action_shape)).astype(spec.dtype)
    else:
        action = generator.randint(spec.num_actions, size=(rows, horizon), dtype=np.int32)
    reward: Any = generator.choice([-1, 0, 0, 0.5, 1, 3], (rows, horizon)).astype(spec.dtype)
    continues: Any = (generator.uniform(size=(rows, horizon)) < 0.8).astype(spec.dtype)
    valid: Any = np.c_[np.ones(rows), continues[:, :-1].cumprod(axis=1)].astype(spec.dtype)
    weight: Any = generator.dirichlet(np.full(rows, 3)).astype(spec.dtype)
    future = Future(action=action, obs=obs[:, 1:], reward=reward, continues=continues, valid=valid)
    return Batch(
        obs=obs[:, 0],
        action=action[:, 0],
        reward=reward[:, 0],
        continues=continues[:, 0],
        next_obs=obs[:, 1],
        weight=weight,
        future=future if horizon > 1 else None,
        any_action_weight=weight * spec.num_actions if spec.exact else None,
    )


def _as_key(data: Array) -> Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def _random_like(shapes: PyTree, seed: int) -> PyTree:
    """Arrays of the size at which a network's weights start."""

    def draw(leaf: Any) -> np.ndarray:
        fan_in = max(np.prod(leaf.shape[:-1]), 10)
        return (np.random.RandomState(seed).uniform(-2, 2, leaf.shape) / np.sqrt(fan_in)).astype(leaf.dtype)

    return jax.tree.map(draw, shapes)


def _nudged(params: PyTree, seed: int) -> PyTree:
    """Parameters that have moved off their initial values, where many would be zero."""

    def nudge(leaf: Any) -> Any:
        if not _is_float(leaf):
            return leaf
        return np.asarray(np.asarray(leaf) + 0.3 * _random_like(leaf, seed), leaf.dtype)

    return jax.tree.map(nudge, params)


def _at_count(state: PyTree, count: int) -> PyTree:
    """An optimiser's state, with each of its counters moved on."""

    def move(leaf: Any) -> Any:
        is_counter = leaf.shape == () and leaf.dtype == np.int32
        return np.int32(count) if is_counter else leaf

    return jax.tree.map(move, state)


def _summary(tree: PyTree) -> list[float | None]:
    leaves = jax.tree.leaves(tree)
    return summarise(leaf for leaf in leaves if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key))
