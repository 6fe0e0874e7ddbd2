import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import At, Batch, Bellman, PyTree, Spec, Step, UsageError, ValueTask

# The ends lie this factor beyond the targets, since a distribution is wider than its mean.
_HEADROOM = 1.25


class Categorical(ValueTask):
    """The return's distribution, as probabilities on evenly spaced atoms.

    C51 (Bellemare et al. 2017). The heads are the atoms' logits. The target distribution at ``(x′, a*)``
    is moved to ``r + γz``, shared between the nearest atoms, and fitted by cross-entropy. As the main
    task it picks ``a*`` with the target network, as Dopamine's C51 target does, and acts on the distribution's mean.

    Departures: the source's atoms stay at ∓10, which suits Atari's clipped rewards and is ``low=-10, high=10``
    here. Ours grow to hold the returns. As an auxiliary task, ``a*`` is the main policy's action. The optimiser
    is the run's.

    Attributes:
        low, high: the first and last atoms, which stay where they are put. One that is left out starts at ∓10,
            or at the mean reward before training over ``1 − γ`` if that lies further out.
        grow: an end that was left out moves outwards, to stay a quarter beyond the mean of every target so far.
            Where the batch is exact, it starts a quarter beyond any return that the rewards allow, and stays.
    """

    heads: int = 51
    double: bool | None = None
    low: float | None = None
    high: float | None = None
    grow: bool = True
    gradient_share: float | None = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.heads < 2:
            raise UsageError("the heads are the atoms, so there must be at least 2")
        low, high = self._nominal_range()
        if not low < high:
            raise UsageError(f"low must be below high, but they are {low} and {high}")

    def init(self, key: Array, spec: Spec) -> PyTree:
        atoms = jnp.linspace(*self._nominal_range(), self.heads, dtype=spec.dtype)
        if spec.sample is not None:
            atoms = self._widened(atoms, *self._range_of_sample(spec, spec.sample))
        # Among the parameters, though it never learns, because acting needs it and sees no state.
        return super().init(key, spec) | {"atoms": atoms}

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        """The atoms, if they may still move."""
        has_free_end = self.low is None or self.high is None
        return {"atoms": params["atoms"]} if self.grow and has_free_end and not spec.exact else None

    def rescale_state(self, step: Step) -> PyTree:
        """The state, with atoms that hold this batch's targets."""
        if not _holds_atoms(step.state):
            return step.state
        bellman = self.bellman(step)
        means = self.target_mean(step, bellman)
        # A row cannot carry returns past what it would pay if repeated for ever. Without this limit, an
        # overestimate would widen the atoms, and wider atoms would raise the estimate.
        limits = bellman.cumulant / jnp.maximum(1 - bellman.discount, 1e-6)
        lowest = jnp.where(bellman.weight > 0, jnp.maximum(means, limits), jnp.inf).min()
        highest = jnp.where(bellman.weight > 0, jnp.minimum(means, limits), -jnp.inf).max()
        return step.state | {"atoms": self._widened(step.state["atoms"], _HEADROOM * lowest, _HEADROOM * highest)}

    def refresh_params(self, params: PyTree, state: PyTree) -> PyTree:
        return params | {"atoms": state["atoms"]} if _holds_atoms(state) else params

    def atoms(self, step: Step) -> Array:
        """``[M]``: the atoms on which this update's target is laid."""
        return step.state["atoms"] if _holds_atoms(step.state) else step.target_params["atoms"]

    def target_atoms(self, step: Step) -> Array:
        """``[M]``: the atoms that the target network's logits stand for, which lag as its weights do."""
        if not _holds_atoms(step.state):
            return step.target_params["atoms"]
        # In a loop that never calls refresh_params, both networks still carry the initial atoms.
        refreshed = (step.params["atoms"] == step.state["atoms"]).all()
        return jnp.where(refreshed, step.target_params["atoms"], step.state["atoms"])

    def policy(self, step: Step, at: At) -> Array:
        return super().policy(step, at) if self.control else self.main_policy(step, at)

    def head_values(self, params: PyTree, features: Array) -> Array:
        return (self.probabilities(params, features) @ jax.lax.stop_gradient(params["atoms"]))[:, None]

    def probabilities(self, params: PyTree, features: Array) -> Array:
        """``[B, O, M]``. The atoms go last, since a softmax along any other axis is several times slower."""
        return jax.nn.softmax(jax.lax.optimization_barrier(self.predict(params, features).swapaxes(1, 2)))

    def target_mean(self, step: Step, bellman: Bellman) -> Array:
        """``[B, 1]``: ``r + γ Q̄(x′, a*)``, which may lie outside the atoms."""
        params = step.target_params | {"atoms": self.target_atoms(step)}
        ahead = step.spec.values.expected(self.head_values(params, step.end.target_features), bellman.policy)
        return bellman.cumulant + bellman.discount * ahead

    def target(self, step: Step, bellman: Bellman) -> Array:
        """``[B, M]``: the probabilities to fit."""
        atoms = self.atoms(step)
        ahead = self.probabilities(step.target_params, step.end.target_features).swapaxes(1, 2)
        chances = step.spec.values.expected(ahead, bellman.policy)
        moved = jnp.clip(bellman.cumulant + bellman.discount * self.target_atoms(step)[None], atoms[0], atoms[-1])
        nearness = jax.nn.relu(1 - jnp.abs(moved[:, :, None] - atoms[None, None]) / (atoms[1] - atoms[0]))
        return (chances[:, :, None] * nearness).sum(axis=1)

    def loss(self, step: Step) -> Array:
        values, bellman = step.spec.values, self.bellman(step)
        target = jax.lax.stop_gradient(self.target(step, bellman))
        logits = values.taken(self.predict(step.params, step.features), step.batch)
        return values.total(-(target * jax.nn.log_softmax(logits)).sum(axis=1, keepdims=True), bellman.weight)

    def _nominal_range(self) -> tuple[float, float]:
        return (-10.0 if self.low is None else self.low, 10.0 if self.high is None else self.high)

    def _range_of_sample(self, spec: Spec, sample: Batch) -> tuple[Array, Array]:
        discount = spec.discount if self.gamma is None else self.gamma
        if not (self.grow and spec.exact):
            typical = sample.mean(sample.reward) / (1 - discount)
            return typical, typical
        paid = sample.reward[:, None] if sample.cumulant is None else sample.cumulant
        limits = paid / (1 - discount * sample.continues[:, None])
        return _HEADROOM * limits.min(), _HEADROOM * limits.max()

    def _widened(self, atoms: Array, lowest: Array, highest: Array) -> Array:
        """The atoms, with each end that is free moved out as far as is needed to hold these values."""
        first = jnp.minimum(atoms[0], lowest) if self.low is None else self.low
        last = jnp.maximum(atoms[-1], highest) if self.high is None else self.high
        return jnp.linspace(first, last, self.heads, dtype=atoms.dtype)


def _holds_atoms(state: PyTree) -> bool:
    """False where the atoms are fixed, and where a subclass keeps a state of its own instead."""
    return isinstance(state, dict) and "atoms" in state
