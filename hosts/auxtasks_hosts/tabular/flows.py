"""The joint flow of features and heads, under any tasks, on any finite MDP."""

from __future__ import annotations

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import ArrayLike

from auxtasks import Batch, Objective, Registry, StateValues, Tasks, TasksLike, UsageError, ValueTask
from auxtasks.errors import require_count, require_discount, unknown
from auxtasks.folders import claim, record_provenance, stored_settings
from auxtasks.identity import Identity, describe_tasks, inspect_code, metric_fingerprints, task_fingerprints
from auxtasks.identity.defaults import with_stored_task_defaults
from auxtasks.identity.format1 import upgraded
from auxtasks.identity.format1_tasks import task_changes
from auxtasks.output import progress_bar
from auxtasks.registry import resolve
from auxtasks_hosts.mdp import MDP, action_values, load_mdp, make_policy
from auxtasks_hosts.mdp.finite import as_distribution, as_numbers, digest
from auxtasks_hosts.mdp.planning import PolicyLike
from auxtasks_hosts.mdp.sampling import Sampler
from auxtasks_hosts.progress import busy, ticking
from auxtasks_hosts.tabular import field, solvers
from auxtasks_hosts.tabular.dynamics import Dynamics, require_room_to_start
from auxtasks_hosts.tabular.field import FlowArrays, Layout, Point, View
from auxtasks_hosts.tabular.inputs import MOST_STORED, as_columns, as_times
from auxtasks_hosts.tabular.linear import Advance, LinearFlow
from auxtasks_hosts.tabular.many_heads import Prediction
from auxtasks_hosts.tabular.results import FlowResult
from auxtasks_hosts.tabular.rules import Rule
from auxtasks_hosts.tabular.td_system import TDSystem

Solver = Literal["auto", "exact", "ode", "stepped"]

_ROUNDING_RESOLUTION = 1e-11
_USUAL_TOLERANCE = 1e-9
_MOST_FINGERPRINT_ROWS = 64
_log = logging.getLogger("auxtasks")


def _in_float64[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapped


class Flow:
    """``dΦ/dt = α Σ_j c_j E_j W_jᵀ`` and ``dW_j/dt = β c_j Φᵀ E_j``, where E_j comes from task j's own loss.

    Args:
        mdp: an ``MDP``, or anything that ``load_mdp`` takes.
        tasks: a spec, a task, a weighted sum or a list. No main task is added.
        features: K, for a standard normal Φ₀; or Φ₀ itself, ``[n, K]``.
        policy: the fixed main policy, in any form that ``make_policy`` takes.
        weighting: ``[n]``, how often each state is updated; by default equally often.
        alpha: the features' learning rate.
        beta: that of the tasks' parameters. By default the heads of a ``ValueTask`` stay frozen, as the
            theory assumes, and any other task's parameters learn at 1/n, which is rate 1 on its mean loss.
        scaling: ``"sum"`` draws heads of variance 1/M and sums their losses; ``"mean"`` draws variance 1
            and averages.
        rule: the value tasks' targets: ``td0``, ``n_step(steps=3)``, ``td_lambda(trace=0.7)`` or ``monte_carlo``.
        heads: by label, a value task's ``[K, M]`` initial heads.
        cumulants: by label, a value task's ``[n, M]`` cumulants.
        policies: by label, a main policy for that task alone.
        seed: draws Φ₀, the heads, and whatever else the tasks draw.
        registry: where names are looked up; by default the installed plugins.
        snapshots: how many times will be recorded, so that too large a result is refused before any work.

    Attributes:
        start: the initial features, and the tasks' initial parameters by label.
        transitions, rewards: the main policy's sparse P, and its R.
    """

    @_in_float64
    def __init__(
        self,
        mdp: MDP | str | os.PathLike[str],
        tasks: TasksLike,
        *,
        features: Any = 4,
        policy: PolicyLike = "uniform",
        discount: float = 0.9,
        weighting: ArrayLike | None = None,
        alpha: float = 1.0,
        beta: float | None = None,
        scaling: Literal["sum", "mean"] = "sum",
        rule: Rule | str = "td0",
        heads: Mapping[str, ArrayLike] | None = None,
        cumulants: Mapping[str, ArrayLike] | None = None,
        policies: Mapping[str, PolicyLike] | None = None,
        seed: int = 0,
        registry: Registry | None = None,
        snapshots: int = 1,
    ) -> None:
        require_discount("discount", discount)
        require_count("seed", seed, least=0, most=2**63 - 1)
        for name, rate in (("alpha", alpha), ("beta", beta or 0)):
            if not 0 <= rate < math.inf:
                raise UsageError(f"{name} is a learning rate, so it must be finite, and zero or more, not {rate}")
        if scaling not in ("sum", "mean"):
            raise UsageError(unknown("scaling", scaling, ["sum", "mean"]))
        self._registry = registry
        self.tasks, self.rule = resolve(tasks, registry), Rule.of(rule)
        self.terms = self.tasks.labelled()
        if not self.terms:
            raise UsageError("a flow needs at least one task, such as ensemble")
        self.mdp, self.discount, self.seed = load_mdp(mdp, registry), discount, seed
        states = self.mdp.num_states
        initial = None
        if np.ndim(features) == 0:
            require_count("features", features, most=MOST_STORED // states)
            width = int(features)
        else:
            initial = as_columns("the features", features, states)
            width = initial.shape[1]
        self.policy = make_policy(self.mdp, policy, discount)
        self.transitions, self.rewards = self.mdp.under(self.policy)
        self.given_heads = self._per_head("heads", heads, width)

        terms = tuple(self.terms.items())
        code = repr(inspect_code(*(term.task for term in self.terms.values())))
        self.layout = Layout(terms, states, self.mdp.num_actions, width, discount, StateValues(scaling), code)
        problem = self._gather(weighting, alpha, beta, self._per_head("cumulants", cumulants, states), policies)
        init_key, key = jax.random.split(jax.random.key(seed))
        require_room_to_start(self.layout, problem, init_key, snapshots)
        if initial is None:
            initial = np.random.default_rng(seed).normal(size=(states, width))
        params, state = field.initialise(self.layout, problem, initial, init_key)
        params = jax.device_get(params)
        for label, kernel in self.given_heads.items():
            params[label] = params[label] | {"kernel": kernel}
        self.start = Point(initial, params)

        self._dynamics = Dynamics(self.layout, problem, self.start, state, key)
        self._system = self._dynamics.as_matrices(self.mdp)
        if self._system is None:
            # So that a task that cannot be followed says so now.
            self._dynamics.require_room()
            self._dynamics.velocity(self.start)
        if self.rule != Rule() and self._system is None:
            raise UsageError(
                f"only td0 suits {self.tasks}. Other rules need every task to be a ValueTask with a squared "
                "TD loss and fixed cumulants, such as ensemble or random_cumulants."
            )

    @functools.cached_property
    def registry(self) -> Registry:
        return self._registry or Registry()

    def _per_head(self, name: str, given: Mapping[str, ArrayLike] | None, rows: int) -> dict[str, np.ndarray]:
        counts = {label: term.task.heads for label, term in self.terms.items() if isinstance(term.task, ValueTask)}
        for label in given or {}:
            if label not in counts:
                raise UsageError(f"{name}: {unknown('value task', label, counts)}")
        return {label: as_numbers(f"{name}[{label!r}]", x, (rows, counts[label])) for label, x in (given or {}).items()}

    def _gather(
        self, weighting: Any, alpha: float, beta: float | None, cumulants: Mapping[str, Any], policies: Any
    ) -> FlowArrays:
        mdp, policies = self.mdp, policies or {}
        for label in policies:
            if label not in self.terms:
                raise UsageError(f"policies: {unknown('task', label, self.terms)}")
        shared = action_values(mdp, self.policy, self.discount)
        views, rates = {}, {}
        for label, term in self.terms.items():
            policy, values = self.policy, shared
            if label in policies:
                policy = make_policy(mdp, policies[label], self.discount)
                values = action_values(mdp, policy, self.discount)
            views[label] = View(policy, values, cumulants.get(label))
            rates[label] = np.float64((not isinstance(term.task, ValueTask)) / mdp.num_states if beta is None else beta)
        columns: Any = {"obs": mdp.state, "action": mdp.action, "reward": mdp.reward, "next_obs": mdp.next_state}
        outcomes = Batch(**columns | {"continues": mdp.continues.astype(float), "weight": mdp.probability})
        looks_ahead = any(term.task.horizon > 1 for term in self.terms.values())
        shares = as_distribution(
            "the weighting", np.ones(mdp.num_states) if weighting is None else weighting, mdp.num_states
        )
        parts: Any = (outcomes, shares, views, Sampler.of(mdp) if looks_ahead else None, np.float64(alpha), rates)
        return jax.device_put(FlowArrays(*parts))

    @_in_float64
    def velocity(self, point: Point | None = None) -> Point:
        """The rate of change of the features and the parameters; by default at the start."""
        point = self.start if point is None else point
        return (self._dynamics if self.rule == Rule() else self._ruled).velocity(point)

    @functools.cached_property
    def _ruled(self) -> TDSystem:
        assert self._system is not None
        return self._system.under(self.rule)

    @functools.cached_property
    def linear(self) -> LinearFlow | None:
        """The closed form, if every task is a TD task with frozen heads."""
        if self._system is None or self._system.frozen != self.terms.keys():
            return None
        return self._ruled.linear(self.start.params)

    def _require_linear(self, what: str) -> LinearFlow:
        if self.linear is None:
            raise UsageError(
                f"{what} needs frozen heads, and every task to be a ValueTask with a squared TD loss and fixed "
                f"cumulants. That does not hold for {self.tasks} here."
            )
        return self.linear

    @functools.cached_property
    def limit(self) -> np.ndarray:
        """``[n, K]``: Φ∞ for frozen TD heads. Raises ``Diverged`` if the flow is unstable."""
        return self._require_linear("a limit in closed form").limit(np.asarray(self.start.features))

    def predict(self) -> Prediction:
        """What the theory says this flow becomes as each task's heads grow many."""
        self._require_linear("a many-head prediction")
        return Prediction(self._ruled, self.start, self.layout.values, self.given_heads.keys())

    @_in_float64
    def solve(
        self,
        times: ArrayLike = 50.0,
        *,
        solver: Solver = "auto",
        tolerance: float = _USUAL_TOLERANCE,
        step: float = solvers.LONGEST_STEP,
        out: str | os.PathLike[str] | None = None,
        progress: bool = True,
    ) -> FlowResult:
        """Follow the flow.

        Args:
            times: when to record it, or the end of evenly spaced times from 0.
            solver: by default ``exact`` for frozen TD heads, ``stepped`` if a task is stochastic or has
                state that changes or if ``ode`` crawls, and otherwise ``ode``.
            tolerance: the relative error allowed in each step of ``ode``.
            step: the longest step of ``stepped``.
            out: a folder for the numbers and pictures.
            progress: show a bar on stderr.
        """
        grid = as_times(times, sum(leaf.size for leaf in jax.tree.leaves(self.start)))
        if not (1e-13 <= tolerance <= 1e-3 and 0 < step < math.inf):
            raise UsageError(f"tolerance must lie in [1e-13, 1e-3] and step above 0, not {tolerance} and {step}")
        if solver == "exact":
            self._require_linear("the exact solver")
        elif solver == "ode" and not self._dynamics.steady:
            raise UsageError(f"{self.tasks} is stochastic, or has state that changes, so it needs the stepped solver")
        elif solver == "stepped" and self.rule != Rule():
            raise UsageError("the stepped solver follows td0 alone. Use exact or ode")
        elif solver not in ("auto", "ode", "stepped"):
            raise UsageError(unknown("solver", solver, ["auto", "exact", "ode", "stepped"]))
        if out is None:
            return self._solve(grid, solver, tolerance, step, progress)
        solving = {"time": grid[-1], "times": digest(grid), "solver": solver, "tolerance": tolerance, "step": step}
        identity = self.describe().with_settings(**solving)
        with claim(
            out, "flow", identity.description, lambda stored: identity.changes_since(upgraded(stored))
        ) as folder:
            result = dataclasses.replace(self._solve(grid, solver, tolerance, step, progress), out=folder)
            with busy(progress, "measuring and saving"):
                result.save()
            record_provenance(folder)
        return result

    def _solve(self, times: np.ndarray, solver: Solver, tolerance: float, step: float, progress: bool) -> FlowResult:
        bar_format = "{l_bar}{bar}| time {n:.3g}/{total:.3g} [{elapsed}<{remaining}]"
        with progress_bar(progress, total=times[-1] * (1 + 1e-9), bar_format=bar_format) as bar, ticking(bar):
            try:
                result = self._follow(times, solver, tolerance, step, bar.update)
            except solvers.Crawling:
                bar.reset()
                result = self._follow(times, "stepped", tolerance, step, bar.update)
        last = Point(result.features[-1], jax.tree.map(lambda path: path[-1], result.params))
        if result.solver == "stepped" or self._system is None or self._dynamics.matches(self._system, last):
            return result
        if solver == "exact" or self.rule != Rule():
            raise UsageError(f"{self.tasks} stops being linear along the way. Use the ode solver, and td0")
        self._system = self.linear = None
        return self._solve(times, solver, tolerance, step, progress)

    def _follow(self, times: np.ndarray, solver: Solver, tolerance: float, step: float, advance: Advance) -> FlowResult:
        if solver in ("auto", "exact") and self.linear:
            features = self.linear.solve(self.start.features, times, advance)
            params = jax.tree.map(lambda x: np.broadcast_to(x, (len(times), *x.shape)), self.start.params)
            return FlowResult(self, times, features, params, "exact", _ROUNDING_RESOLUTION)
        if solver == "stepped" or not self._system:
            self._dynamics.require_room()
        if solver != "stepped" and self._dynamics.steady:
            name, resolution = "ode", max(100 * tolerance, _ROUNDING_RESOLUTION)
            # The matrices give the same field, at a fraction of the cost.
            velocity = self._ruled.velocity if self._system else self._dynamics.velocity
            # Whoever tightens the tolerance wants accuracy, however long it takes.
            patient = solver == "ode" or bool(self._system) or tolerance < _USUAL_TOLERANCE
            points = solvers.adaptive(velocity, self.start, times, tolerance, advance, patient)
        else:
            name, resolution = "stepped", _ROUNDING_RESOLUTION
            points = solvers.stepped(self._dynamics, times, step, advance)
        path = jax.tree.map(lambda *leaves: np.stack(leaves), *points)
        return FlowResult(self, times, path.features, path.params, name, resolution)

    @_in_float64
    def describe(self) -> Identity:
        """All that decides the flow."""
        problem = self._dynamics.problem
        settings = {
            "host": "tabular",
            "env": self.mdp.name,
            "env_details": {"mdp": self.mdp.digest()},
            "tasks": describe_tasks(self.terms),
            "features": self.layout.features,
            "discount": self.discount,
            "alpha": float(problem.alpha),
            "beta": {label: float(rate) for label, rate in problem.rates.items()},
            "scaling": self.layout.values.scaling,
            "rule": dataclasses.asdict(self.rule),
            "seed": self.seed,
            "policy": digest(*(view.policy for view in problem.views.values())),
            "weighting": digest(problem.weighting),
            "start": digest(self.start.features, *self.given_heads.values()),
            "cumulants": digest(*(view.cumulants for view in problem.views.values())),
        }
        objective = Objective(self.layout.spec(), lambda table, obs: table[obs], self.tasks)
        table = jax.ShapeDtypeStruct(self.start.features.shape, np.float64)
        rows = min(len(self.mdp.state), _MOST_FINGERPRINT_ROWS)
        fingerprints = task_fingerprints(objective, table, rows, rows) | metric_fingerprints(self.registry)
        return Identity(settings, fingerprints, lambda stored: task_changes(stored, self.terms))


def flow(mdp: MDP | str | os.PathLike[str], tasks: TasksLike, times: ArrayLike = 50.0, **options: Any) -> FlowResult:
    """Set a flow up and solve it. The options are those of ``Flow`` and of ``Flow.solve``."""
    solving = {
        name: options.pop(name) for name in ("solver", "tolerance", "step", "out", "progress") if name in options
    }
    options.setdefault("snapshots", len(as_times(times, 1)))
    if stored := stored_settings(solving.get("out"), "flow"):
        tasks = resolve(tasks, options.get("registry"))
        _, tasks, kept = with_stored_task_defaults(Tasks(), tasks, upgraded(stored))
        if kept:
            _log.warning("%s keeps the defaults that it was begun with: %s.", solving["out"], ", ".join(kept))
    with busy(solving.get("progress", True), "compiling"):
        ready = Flow(mdp, tasks, **options)
    return ready.solve(times, **solving)
