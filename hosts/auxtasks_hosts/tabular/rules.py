"""Learning rules: how far ahead a value's target looks."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
from scipy import sparse

from auxtasks.calls import construct, parse_call
from auxtasks.errors import UsageError, require_count, unknown
from auxtasks_hosts.mdp.resolvent import Resolvent


@dataclasses.dataclass(frozen=True)
class Rule:
    """The error signal ``Σ_{k < steps} (trace · γP)^k δ``, where δ is the expected one-step TD error.

    Attributes:
        steps: None for no limit.
        trace: TD(λ)'s λ.
    """

    steps: int | None = 1
    trace: float = 1.0

    def __post_init__(self) -> None:
        if self.steps is not None:
            require_count("steps", self.steps, most=10_000)
        if not 0 <= self.trace <= 1:
            raise UsageError(f"trace is λ, so it must lie in [0, 1], not {self.trace}")

    @classmethod
    def of(cls, rule: Rule | str) -> Rule:
        """Read ``td0``, ``n_step(steps=3)``, ``td_lambda(trace=0.7)`` or ``monte_carlo``."""
        if isinstance(rule, Rule):
            return rule
        call = parse_call(rule, "rule")
        if call.name not in _NAMED:
            raise UsageError(unknown("rule", rule, _NAMED))
        return construct(_NAMED[call.name], call)  # type: ignore[arg-type]


def _n_step(steps: int) -> Rule:
    return Rule(steps)


def _td_lambda(trace: float) -> Rule:
    return Rule(None, trace)


_NAMED = {"td0": lambda: Rule(), "n_step": _n_step, "td_lambda": _td_lambda, "monte_carlo": lambda: Rule(None)}


@dataclasses.dataclass(frozen=True, eq=False)
class Backup:
    """A rule on one chain.

    Attributes:
        discounted: γP, sparse.
    """

    discounted: sparse.csr_array
    rule: Rule

    @functools.cached_property
    def resolvent(self) -> Resolvent:
        return Resolvent.of(self.discounted, 1)

    @functools.cached_property
    def _traced(self) -> Resolvent:
        return self.resolvent if self.rule.trace == 1 else Resolvent.of(self.discounted, self.rule.trace)

    def signal(self, errors: np.ndarray) -> np.ndarray:
        """The rule's error signal, from one-step errors."""
        if self.rule.steps is None:
            return self._traced.solve(errors)
        total = errors
        for _ in range(self.rule.steps - 1):
            total = errors + self.rule.trace * (self.discounted @ total)
        return total

    def decay(self, values: np.ndarray) -> np.ndarray:
        """``G V``, where ``dV/dt = −G(V − V^π)``."""
        if self.rule.steps is None and self.rule.trace == 1:
            return values
        return self.signal(values - self.discounted @ values)
