"""The checks that one task gets on one kind of input."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from auxtasks.batch import Batch
from auxtasks.errors import TaskError
from auxtasks.task import PyTree
from auxtasks.task_errors import NotScalar, StateDrift
from auxtasks.testing.synthetic import ROWS, Inputs, SyntheticProblem
from auxtasks.testing.tracing import Mark, marks_of_loss

Finding = tuple[str, str]

_UPDATES = 3
# Each program runs a few times on a few rows, so optimising it would only cost time.
_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def findings(problem: SyntheticProblem) -> Iterator[Finding]:
    """Each failed check's name, with what it found. Raises ``Unsupported`` if the task does."""
    try:
        compiled = _CompiledTask(problem)
        if problem.objective.rewriting:
            jax.eval_shape(problem.trace, jax.random.key(0))
    except TaskError as error:
        yield _kind_of(error, problem), str(error)
        return
    yield from compiled.transformations()
    if non_finite := next(compiled.non_finite(), None):
        yield non_finite
        return
    marks = marks_of_loss(problem, compiled.inputs)
    if problem.term.trains_encoder and not compiled.trains_encoder():
        yield "gradient", "the loss sends no gradient to the encoder, so the task cannot change the representation."
    if Mark.LIVE_TARGET in marks and Mark.REUSED not in marks:
        yield (
            "target",
            "a gradient flows through the target, which pulls the next features towards the prediction.",
        )
    if problem.tabular and Mark.NARROWED in marks:
        yield "float64", "the loss is cast to float32 on the way, which loses the precision that the flow relies on."
    yield from compiled.row_weights()
    yield from compiled.episode_ends(bootstraps=Mark.BOOTSTRAP in marks)


def _kind_of(error: TaskError, problem: SyntheticProblem) -> str:
    cause = error.__cause__
    if isinstance(cause, NotScalar | StateDrift):
        return "scalar" if isinstance(cause, NotScalar) else "state"
    if isinstance(cause, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return "jit"
    return "float64" if problem.tabular and "float32" in str(cause) and "float64" in str(cause) else "runs"


class _CompiledTask:
    """A task's compiled loss and gradient, at parameters that have moved off their initial values."""

    def __init__(self, problem: SyntheticProblem) -> None:
        self._problem = problem
        params, state = jax.device_get(_jit(problem.init)(jax.random.key(0)))
        self._start = Inputs(params, state, problem.batch(1), jax.random.key(1), params, np.int32(0))

        def evaluate(inputs: Inputs) -> Any:
            return jax.value_and_grad(lambda params: problem.loss(inputs._replace(params=params)), has_aux=True)(
                inputs.params
            )

        self._evaluate, self._compiled = evaluate, _jit(evaluate)
        self._grads = jax.device_get(self._compiled(self._start)[1])
        self.inputs = self._start._replace(params=self._nudged(2), target=self._nudged(3), updates=np.int32(1000))

    def _nudged(self, seed: int) -> PyTree:
        generator, own = np.random.default_rng(seed), self._problem.term.name

        def nudge(path: Any, leaf: np.ndarray, grad: np.ndarray) -> np.ndarray:
            # A task may keep constants, such as a support, among its parameters.
            if not leaf.size or (path[1].key == own and leaf.any() and not grad.any()):
                return leaf
            return np.asarray(leaf + 0.2 * (leaf.std() or 0.1) * generator.normal(size=leaf.shape), leaf.dtype)

        return jax.tree.map_with_path(nudge, self._start.params, self._grads)

    def _outcome(self, **changes: Any) -> np.ndarray:
        """The loss, then the size of its gradient on the encoder."""
        (loss, _), grads = jax.device_get(self._compiled(self.inputs._replace(**changes)))
        return np.array([loss, np.sqrt(sum((leaf**2).sum() for leaf in jax.tree.leaves(grads["encoder"])))])

    def _differ(self, first: dict[str, Any], second: dict[str, Any]) -> bool:
        return not np.allclose(self._outcome(**first), self._outcome(**second), rtol=2e-4, atol=0)

    def transformations(self) -> Iterator[Finding]:
        def seeded(key: jax.Array) -> Any:
            params, state = self._problem.init(key)
            return self._evaluate(self._start._replace(params=params, state=state, key=key, batch=batch))

        batch = jax.device_put(self._start.batch)
        try:
            jax.eval_shape(jax.vmap(seeded), jax.random.split(jax.random.key(0)))
        except Exception as error:
            yield "vmap", f"it cannot be mapped over seeds: {error}"

    def non_finite(self) -> Iterator[Finding]:
        batch, start = self._start.batch, self._start
        collapsed = start.params | {"encoder": jax.tree.map(np.zeros_like, start.params["encoder"])}
        cases = {
            "at the start": start,
            "on ordinary transitions": self.inputs,
            "on a batch with no reward": start._replace(batch=_filled(batch, reward=0)),
            "on a batch in which every step is terminal": start._replace(batch=_terminal(batch)),
            "where a step changes nothing": start._replace(batch=_filled(batch, obs=batch.obs)),
        }
        if not self._problem.tabular:
            cases["where the features are all zero, as they are once ReLUs die"] = start._replace(params=collapsed)
        for name, inputs in cases.items():
            for _ in range(_UPDATES):
                (loss, state), grads = self._compiled(inputs)
                if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((loss, grads))):
                    yield "finite", f"the {'gradient' if np.isfinite(loss) else 'loss'} is NaN or infinite {name}."
                inputs = inputs._replace(state=state, updates=inputs.updates + 1)

    def trains_encoder(self) -> bool:
        # A task may wait for its state to fill, or act only at some counts.
        state = self.inputs.state
        for updates in (0, 1, 2, 1000, 1_000_000):
            (_, state), grads = self._compiled(self.inputs._replace(state=state, updates=np.int32(updates)))
            if any(np.any(leaf) for leaf in jax.tree.leaves(grads["encoder"])):
                return True
        return False

    def row_weights(self) -> Iterator[Finding]:
        problem, batch = self._problem, self.inputs.batch
        kept = np.arange(ROWS) < ROWS // 2
        weight = np.where(kept, batch.weight, 0) / batch.weight[kept].sum()
        padded, repadded = (problem.weighted(_blend(kept, batch, problem.batch(seed)), weight) for seed in (4, 5))
        if self._differ({"batch": padded}, {"batch": repadded}):
            yield "weights", "rows of weight 0 change the loss, so it is wrong wherever rows differ in probability."
        elif not self._differ({}, {"key": jax.random.key(6)}):
            # Only without noise, since the two halves of a row would draw different numbers.
            rows = np.arange(ROWS) % (ROWS // 2)
            halved = problem.weighted(jax.tree.map(lambda x: x[rows], batch), weight[rows] * np.where(kept, 0.3, 0.7))
            if self._differ({"batch": padded}, {"batch": halved}):
                yield "weights", "splitting a row in two, and sharing its weight out, changes the loss."

    def episode_ends(self, bootstraps: bool) -> Iterator[Finding]:
        batch, other = self.inputs.batch, self._problem.batch(7)
        ended = _terminal(batch)
        if bootstraps:
            heads = self.inputs.target | {"tasks": self._nudged(8)["tasks"]}
            ignores_ending = not self._differ({"batch": ended}, {"batch": _filled(ended, continues=1)})
            reads_target = self._differ({"batch": ended}, {"batch": ended, "target": heads})
            reads_next = self._differ({"batch": ended}, {"batch": _filled(ended, obs=other.obs)})
            if reads_next and (ignores_ending or reads_target):
                yield "termination", "the target counts the next state's value even where the episode has terminated."
            elif not reads_next:
                # Where rows are paired, one row's ending may hide another's.
                live = np.arange(ROWS) % 2 == 0
                mixed, moved = (
                    _blend(live, _filled(batch, continues=1), x) for x in (ended, _filled(ended, obs=other.obs))
                )
                if self._differ({"batch": mixed}, {"batch": moved}):
                    yield "termination", "a terminated row's next state still counts, when other rows go on."
        if ended.future is not None and other.future is not None:
            filler = jax.tree.map(lambda x, y: np.concatenate([x[:, :1], y[:, 1:]], axis=1), ended.future, other.future)
            future = dataclasses.replace(filler, valid=ended.future.valid)
            if self._differ({"batch": ended}, {"batch": dataclasses.replace(ended, future=future)}):
                yield "termination", "steps of batch.future that lie past the episode's end change the loss."


def _blend(kept: np.ndarray, batch: Batch, other: Batch) -> Batch:
    return jax.tree.map(lambda x, y: np.where(kept.reshape(-1, *[1] * (x.ndim - 1)), x, y), batch, other)


def _filled(batch: Batch, **columns: Any) -> Batch:
    """The batch with a column of every step set to one value, or to one a row. ``obs`` is where steps arrive."""
    future = batch.future
    for name, value in columns.items():
        own = "next_obs" if name == "obs" else name
        column = np.broadcast_to(value, getattr(batch, own).shape).astype(getattr(batch, own).dtype)
        batch = dataclasses.replace(batch, **{own: column})  # type: ignore[arg-type]
        if future is not None:
            repeated: Any = np.repeat(column[:, None], future.valid.shape[1], axis=1)
            future = dataclasses.replace(future, **{name: repeated})
    return dataclasses.replace(batch, future=future)


def _terminal(batch: Batch) -> Batch:
    batch = _filled(batch, continues=0)
    if batch.future is None:
        return batch
    valid: Any = batch.future.valid * (np.arange(batch.future.valid.shape[1]) == 0)
    return dataclasses.replace(batch, future=dataclasses.replace(batch.future, valid=valid))
