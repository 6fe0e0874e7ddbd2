"""Watch a run: its losses, its tasks' gradients, its representation, and NaNs."""

from __future__ import annotations

import copy
import functools
import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl

from auxtasks import NonFiniteLoss, PyTree, metrics
from auxtasks.devices import current_device
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.data.replay import Sequences
from auxtasks_hosts.mdp import make_policy, state_values
from auxtasks_hosts.seeds import Stream, derive
from auxtasks_hosts.training.algorithm import LearnerState
from auxtasks_hosts.training.arena import Arena
from auxtasks_hosts.training.loop import Arrays, Loop
from auxtasks_hosts.training.results import Row

Measure = Callable[[np.ndarray], dict[str, float | None]]

_STATISTICS = ("cosine", "norm", "share")
# What checkpoints call the gradient statistics.
_SAVED_STATISTICS = "pulls"
_log = logging.getLogger("auxtasks")


class Monitor:
    """Measures between stretches of training, and changes nothing that is learned."""

    def __init__(self, loop: Loop[Any], arena: Arena, compiler: Compiler, measure: Measure) -> None:
        self._loop, self._measure = loop, measure
        self._probes: Any = arena.probes
        objective = loop.algorithm.objective

        def activations(params: PyTree, stacks: jax.Array) -> Any:
            features, layers = loop.algorithm.network.encoder_activations(params, loop.env.observe(stacks))
            # Only each unit's mean size leaves the device, because a conv layer's activations are large.
            return features, {name: jnp.abs(x).reshape(-1, x.shape[-1]).mean(axis=0) for name, x in layers.items()}

        self._activations = compiler(activations)
        self._gradient_statistics = compiler(loop.algorithm.gradient_statistics)
        self._snapshot = compiler(lambda state: (state, _all_finite(state.params)))
        self._terms = objective.terms
        self._optimal_values = None
        if arena.env.mdp is not None and arena.probes_every_state:
            mdp, discount = arena.env.mdp.episodic(), loop.settings.discount
            self._optimal_values = state_values(mdp, make_policy(mdp, "optimal", discount), discount)

    def compile_ahead(self, state: LearnerState) -> None:
        self._snapshot.prepare(state)

    def watching(self, loop: Loop[Any]) -> Monitor:
        """A monitor for a copy of this one's loop. The two share their compiled programs."""
        monitor = copy.copy(self)
        monitor._loop = loop
        return monitor

    def begin(self, params: PyTree, saved: Arrays) -> None:
        """Start on a run, given its parameters before any training, and whatever ``save`` gave."""
        self._statistics = saved.get(_SAVED_STATISTICS)
        self._probes = jax.device_put(self._probes, current_device())
        self.first_features = self.features(params)
        self._flagged: set[str] = set()

    def save(self) -> Arrays:
        return {} if self._statistics is None else {_SAVED_STATISTICS: self._statistics}

    def features(self, params: PyTree) -> np.ndarray:
        """``[probes, K]``."""
        return np.asarray(self._activations(params["encoder"], self._probes)[0], float)

    @property
    def gradient_lead(self) -> int:
        """How many steps before each log row the gradient statistics are measured.

        Rows usually fall on a copy to the target network, where every TD error is at its peak.
        """
        has_auxiliary_tasks = len(self._terms) > 1
        if not has_auxiliary_tasks:
            return 0
        return min(self._loop.algorithm.rule.target_every, self._loop.settings.log_every) // 2

    def measure_gradients(self) -> None:
        """Measure each task's gradient on one batch, for the next row."""
        self._statistics = self._measured_gradients()

    def row(self, partial: bool = False) -> Callable[[], Row]:
        """The metrics since the last row, as a function that does the slow part and may be called later.

        A ``partial`` row ends a run between two rows. It resets nothing, in case the run is extended.
        """
        loop = self._loop
        state, actor = loop.state, loop.actor
        *sums, updates = np.asarray(state.totals, float)
        episodes = int(np.sum(np.asarray(actor.ended_count)))
        row: Row = {
            "step": loop.step,
            "updates": int(state.updates),
            "target_syncs": int(state.syncs),
            "epsilon": loop.algorithm.epsilon(loop.step),
            "episodes": episodes,
            "train_return": np.asarray(actor.ended_score, float).sum() / episodes if episodes else None,
        }
        if loop.algorithm.data:
            del row["epsilon"]
        if loop.algorithm.data or not loop.algorithm.acts:
            del row["train_return"]
        activations = jax.device_get(self._activations(state.params["encoder"], self._probes))
        if updates:
            row |= {name: total / updates for name, total in zip(loop.algorithm.logged, sums, strict=True)}
        if updates and len(self._terms) > 1:
            row |= self._gradient_columns(row["updates"])
        if partial:
            row["partial"] = True
        else:
            self._statistics = None
            loop.state = state._replace(totals=np.zeros_like(state.totals))
            loop.actor = actor._replace(
                ended_score=np.zeros_like(actor.ended_score), ended_count=np.zeros_like(actor.ended_count)
            )
        return lambda: row | self._representation(*activations)

    def check_finite(self) -> None:
        """Raise if the run has turned NaN since the last check, and otherwise remember its state as sound."""
        state, finite = self._snapshot(self._loop.state)
        failed = [label for label, bad in zip(self._terms, np.asarray(state.failed), strict=True) if bad]
        # A NaN reward stays in its env's score, even if no update has met it yet.
        if failed or not finite or not np.isfinite(self._loop.actor.score).all():
            self._loop.require_sound_data()
        if failed or not finite:
            raise NonFiniteLoss(self._culprit(failed), f"by step {self._loop.step:,}")
        self._sound = state

    def _measured_gradients(self) -> np.ndarray:
        measured = jax.device_get(self._gradient_statistics(self._loop.state, self._batch()))
        return np.array([[measured[label][name] for name in _STATISTICS] for label in self._terms])

    def _gradient_columns(self, updates: int) -> Row:
        statistics = self._measured_gradients() if self._statistics is None else self._statistics
        is_frozen = self._loop.settings.freeze_encoder
        columns: Row = {}
        silent = []
        for (label, term), numbers in zip(self._terms.items(), statistics, strict=True):
            columns |= {f"{label}/gradient_{name}": value for name, value in zip(_STATISTICS, numbers, strict=True)}
            should_train_encoder = term.trains_encoder and term.weight_at(updates) and not is_frozen
            if should_train_encoder and columns[f"{label}/gradient_norm"] == 0:
                silent.append(label)
        if len(silent) == len(self._terms):
            self._warn_once("no task's gradient reached the encoder, so its features may all have died")
        else:
            for label in silent:
                self._warn_once(f"task {label!r} sent no gradient to the encoder")
        return columns

    def _warn_once(self, message: str) -> None:
        if message not in self._flagged:
            self._flagged.add(message)
            _log.warning("%s", message)

    def _representation(self, features: np.ndarray, layers: Arrays) -> dict[str, float | None]:
        # Woken for one small SVD, BLAS's other threads would spin on the cores that training needs.
        with one_blas_thread():
            row = self._measure(np.asarray(features, float))
            row["cka_to_start"] = metrics.linear_cka(features, self.first_features)
            if self._optimal_values is not None:
                row["value_probe"] = metrics.value_probe(features, self._optimal_values)
        return row | {f"{name}/dormant_share": metrics.dormant_share(sizes) for name, sizes in layers.items()}

    def _culprit(self, failed: list[str]) -> str:
        if len(failed) == 1:
            return failed[0]
        # A bad gradient spoils the shared encoder first, and then every loss at once. So go back to the
        # last sound state, and take updates until one task's gradient is to blame.
        state = self._sound
        learn = jax.jit(self._loop.algorithm.learn)
        suspects = failed or list(self._terms)
        for attempt in range(self._loop.schedule.most_updates):
            sequences = self._batch(attempt)
            measured = self._gradient_statistics(state, sequences)
            norms = np.nan_to_num([measured[label]["norm"] for label in suspects], nan=np.inf, posinf=np.inf)
            if np.isinf(norms).any():
                break
            state = learn(state, sequences)
        return suspects[norms.argmax()]

    def _batch(self, attempt: int = 0) -> Sequences:
        loop = self._loop
        generator = np.random.default_rng(derive(loop.seed, Stream.MEASUREMENT, loop.vector_step + attempt))
        uniforms = generator.random(loop.algorithm.rule.batch_size)
        return loop.read(loop.buffer.choose(np.asarray(loop.vector_step), uniforms))


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> Any:
    """A context in which NumPy's linear algebra starts no threads."""
    return _blas().limit(limits=1)


def _all_finite(params: PyTree) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
