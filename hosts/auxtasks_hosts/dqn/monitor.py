"""Watch a run: its losses, its tasks' pull on the encoder, its representation, and NaNs."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl

from auxtasks import NonFiniteLoss, PyTree, metrics
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.dqn.arena import Arena
from auxtasks_hosts.dqn.loop import Arrays, Loop
from auxtasks_hosts.dqn.replay import Windows
from auxtasks_hosts.dqn.schedule import Stream, derive
from auxtasks_hosts.mdp import make_policy, state_values

Measure = Callable[[np.ndarray], dict[str, float | None]]

_PULL = ("cosine", "norm", "share")
_log = logging.getLogger("auxtasks")


class Monitor:
    """Measures between stretches of training, and changes nothing that is learned."""

    def __init__(self, loop: Loop, arena: Arena, compiler: Compiler, measure: Measure) -> None:
        self._measure = measure
        self._loop, self._probes, learner = loop, jnp.asarray(arena.probes), loop.learner

        def activations(params: PyTree, stacks: jax.Array) -> Any:
            features, layers = learner.objective.activations(params, loop.env.observe(stacks))
            # Only each unit's mean size leaves the device: a conv layer's activations are large.
            return features, {name: jnp.abs(x).reshape(-1, x.shape[-1]).mean(axis=0) for name, x in layers.items()}

        self._activations = compiler(activations)
        self._shares = compiler(learner.gradient_shares)
        self._snapshot = compiler(lambda state: (state, _all_finite(state.params)))
        self._labels = list(learner.objective.terms)
        self._values = None
        if arena.env.mdp is not None and arena.probes_every_state:
            mdp, discount = arena.env.mdp.episodic(), arena.settings.discount
            self._values = state_values(mdp, make_policy(mdp, "optimal", discount), discount)

    def begin(self, params: PyTree, saved: Arrays | None = None) -> None:
        """Start on a run, given its parameters before any training, and perhaps what ``save`` gave."""
        self._pulls = (saved or {}).get("pulls")
        self._first_features, self._flagged = self.features(params), set[str]()

    def save(self) -> Arrays:
        return {} if self._pulls is None else {"pulls": self._pulls}

    @property
    def lead(self) -> int:
        """The steps before a row at which to call ``measure_pulls``, or 0 for no need.

        Rows usually fall on a copy to the target network, where every TD error is at its peak.
        """
        settings = self._loop.settings
        return min(settings.target_every, settings.log_every) // 2 if len(self._labels) > 1 else 0

    def measure_pulls(self) -> np.ndarray:
        """Each task's gradient on one minibatch, for the next row."""
        shares = jax.device_get(self._shares(self._loop.state, self._minibatch()))
        self._pulls = np.array([[shares[label][name] for name in _PULL] for label in self._labels])
        return self._pulls

    def features(self, params: PyTree) -> np.ndarray:
        """``[probes, K]``."""
        return np.asarray(self._activations(params["encoder"], self._probes)[0], float)

    def _representation(self, features: np.ndarray, layers: Arrays) -> dict[str, float | None]:
        # Woken for one small SVD, BLAS's other threads would spin on the cores that training needs.
        with _blas().limit(limits=1):
            row = self._measure(np.asarray(features, float))
            row["cka_to_start"] = metrics.linear_cka(features, self._first_features)
            if self._values is not None:
                row["value_probe"] = metrics.value_probe(features, self._values)
        return row | {f"{name}/dormant_share": metrics.dormant_share(sizes) for name, sizes in layers.items()}

    def check(self) -> None:
        """Raise if the run has turned NaN since the last check, and otherwise remember it as sound."""
        state, finite = self._snapshot(self._loop.state)
        failed = [label for label, bad in zip(self._labels, np.asarray(state.failed), strict=True) if bad]
        if finite and not failed:
            self._sound = state
            return
        when = f"by step {self._loop.tick * self._loop.settings.num_envs:,}"
        raise NonFiniteLoss(self._culprit(failed), when)

    def _culprit(self, failed: list[str]) -> str:
        if len(failed) == 1:
            return failed[0]
        # A bad gradient spoils the shared encoder first, and then every loss at once. So go back to the
        # last sound state, and take updates until one task's gradient is to blame.
        state, update = self._sound, jax.jit(self._loop.learner.update)
        suspects = failed or self._labels
        for attempt in range(self._loop.schedule.most_updates):
            windows = self._minibatch(attempt)
            shares = self._shares(state, windows)
            norms = np.nan_to_num([shares[label]["norm"] for label in suspects], nan=np.inf, posinf=np.inf)
            if np.isinf(norms).any():
                break
            state = update(state, windows)
        return suspects[norms.argmax()]

    def _minibatch(self, attempt: int = 0) -> Windows:
        loop = self._loop
        generator = np.random.default_rng(derive(loop.seed, Stream.MEASUREMENT, loop.tick + attempt))
        return loop.read(loop.ring.choose(np.asarray(loop.tick), generator.random(loop.settings.batch_size)))

    def row(self) -> Callable[[], dict[str, Any]]:
        """The metrics since the last row, as a function that does the slow part and may be called later."""
        loop = self._loop
        state, actor = loop.state, loop.actor
        *sums, updates = np.asarray(state.totals, float)
        episodes = int(np.sum(np.asarray(actor.ended_count)))
        row: dict[str, Any] = {
            "step": loop.tick * loop.settings.num_envs,
            "updates": int(state.updates),
            "target_syncs": int(state.syncs),
            "epsilon": loop.schedule.epsilon(loop.tick * loop.settings.num_envs),
            "episodes": episodes,
            "train_return": np.asarray(actor.ended_score, float).sum() / episodes if episodes else None,
        }
        activations = jax.device_get(self._activations(state.params["encoder"], self._probes))
        if updates:
            row |= {name: total / updates for name, total in zip(loop.learner.logged, sums, strict=True)}
        if updates and len(self._labels) > 1:
            pulls = self.measure_pulls() if self._pulls is None else self._pulls
            for label, numbers in zip(self._labels, pulls, strict=True):
                pull = dict(zip(_PULL, numbers, strict=True))
                row |= {f"{label}/gradient_{name}": value for name, value in pull.items()}
                term = loop.learner.objective.terms[label]
                if pull["norm"] == 0 and term.pulls and term.weight_at(row["updates"]) and label not in self._flagged:
                    self._flagged.add(label)
                    _log.warning("task %r sent no gradient to the encoder at update %d", label, row["updates"])
        self._pulls = None
        loop.state = state._replace(totals=np.zeros_like(state.totals))
        loop.actor = actor._replace(
            ended_score=np.zeros_like(actor.ended_score), ended_count=np.zeros_like(actor.ended_count)
        )
        return lambda: row | self._representation(*activations)


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _all_finite(params: PyTree) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
