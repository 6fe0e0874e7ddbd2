import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import PyTree, Spec, Step, Unsupported, UsageError, ValueTask

# Enough for distinct states to lie well apart.
_EMBEDDING_SIZE = 16
# A squared distance that rounding cannot reach, so that a goal's own state is always inside it.
_TOLERANCE = 1e-3


class VirtualGoals(ValueTask):
    """The values of reaching each of some goals, by the shortest way.

    Virtual value functions (Wang et al. 2022, arXiv 2203.15955). With ``g_m`` 1 if x′ is in goal m and otherwise 0,
    head m's target is ``scale · g_m + γ (1 − g_m) Q̄_m(x′, argmax Q_m(x′, ·))``. In the flow, the fixed policy takes
    the place of the argmax.

    Departures: the source's goals are, as we recall, one or five chosen cells of its maze, and its heads are MLPs.
    A task here sees only observations, so each goal is an observation drawn from the play before training,
    together with those nearest to it under a frozen random network. There are many goals, and the heads are linear.

    Attributes:
        proportion: the most of that play that a goal may hold, unless its own observation is more common than this.
        scale: what reaching a goal pays.
        head_scale: multiplies the heads' initial weights. At 1 their first outputs dwarf the targets, which are
            mostly 0, and the encoder silences them by switching ReLU features off for good. Give 1 with ``frozen``.
    """

    heads: int = 100
    control: bool = True
    gamma: float | None = 0.9
    proportion: float = 0.01
    scale: float = 1.0
    head_scale: float = 0.01
    gradient_share: float | None = 0.03

    # Goals of our own making are nothing to act on.
    can_be_main = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.proportion < 1:
            raise UsageError(f"proportion must lie in [0, 1), such as 0.01, not {self.proportion}")

    def init(self, key: Array, spec: Spec) -> PyTree:
        params = super().init(key, spec)
        return params | {"kernel": self.head_scale * params["kernel"]}

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        if spec.sample is None:
            raise Unsupported("the goals are drawn from spec.sample, so give the Spec a batch of transitions")
        function_key, goal_key = jax.random.split(key)
        function = spec.random_function(function_key, _EMBEDDING_SIZE)
        points = function(spec.sample.next_obs)
        weight = jnp.asarray(spec.sample.weight)
        goals = points[_spread_out(goal_key, points, weight, self.heads)]

        distances = _squared_distances(points, goals)
        order = jnp.argsort(distances, axis=0)
        too_many = jnp.cumsum(weight[order], axis=0) > self.proportion
        first_outside = jnp.where(too_many, jnp.take_along_axis(distances, order, axis=0), jnp.inf).min(axis=0)
        return {"function": function, "goals": goals, "limits": jnp.maximum(first_outside - _TOLERANCE, _TOLERANCE)}

    def reached(self, step: Step) -> Array:
        """``[B, M]``: whether each row arrives in each goal."""
        points = step.state["function"](step.batch.next_obs)
        return _squared_distances(points, step.state["goals"]) < step.state["limits"][None]

    def cumulant(self, step: Step) -> Array:
        return self.scale * self.reached(step).astype(step.spec.dtype)

    def discount(self, step: Step) -> Array:
        return jnp.where(self.reached(step), 0, jnp.asarray(super().discount(step), step.spec.dtype))


def _spread_out(key: Array, points: Array, weight: Array, count: int) -> Array:
    """``[count]`` rows, each drawn by its weight and its distance from those before, so that none repeats early."""

    def draw(gaps: Array, key: Array) -> tuple[Array, Array]:
        # The floor lets goals repeat once every observation has been taken.
        row = jax.random.categorical(key, jnp.log(weight * (gaps + 1e-9)))
        return jnp.minimum(gaps, _squared_distances(points, points[row][None])[:, 0]), row

    return jax.lax.scan(draw, jnp.full(len(points), 1e6, points.dtype), jax.random.split(key, count))[1]


def _squared_distances(points: Array, goals: Array) -> Array:
    # Not by a matrix product, which a GPU rounds by more than the tolerance.
    return ((points[:, None] - goals[None]) ** 2).sum(axis=-1)
