"""Hold tasks at stated shares of the encoder's gradient, whatever the scales of their losses."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jax import Array

from auxtasks.batch import Batch
from auxtasks.composition import Term
from auxtasks.errors import UsageError
from auxtasks.task import PyTree

KEY = "gradient balance"
"""Where its state lies among the tasks'. No label has a space."""

# A measurement costs a backward pass a task, so most updates go without.
_PERIOD = 16
_RATE = 0.15
_FLOOR = 1e-3
_MOST_BY_DEFAULT = 0.6


@dataclasses.dataclass(frozen=True)
class Balance:
    """The scales that give each balanced task its share, from running means of the gradients' norms.

    Before any reward is found the main gradient can fade to nothing. A share of nothing would switch a task
    off just when it is needed, and likewise a task that has been learned would have its noise blown up.
    So no norm counts for less than a thousandth of its own peak, and beside no gradient at all a scale is 1.

    Attributes:
        shares: by label, for the balanced tasks.
        references: the labels of the other tasks that train the encoder.
    """

    shares: dict[str, float]
    references: tuple[str, ...]

    @classmethod
    def of(cls, terms: Mapping[str, Term], main: str | None) -> Balance | None:
        """None if no task asks for a share, or if there is no other task to hold it against.

        The main task is never balanced. Default shares shrink to fit, so that any tasks can be added up.
        """
        training = {label: term.task.gradient_share for label, term in terms.items() if term.trains_encoder}
        shares = {label: share for label, share in training.items() if share is not None and label != main}
        references = tuple(label for label in training if label not in shares)
        if not (shares and references):
            return None
        asked = {label: share for label, share in shares.items() if terms[label].asks_for_a_share}
        if (left := 1 - sum(asked.values())) < 1e-9:
            listed = ", ".join(f"{label} {share:g}" for label, share in asked.items())
            raise UsageError(f"the tasks' gradient_share must add up to less than 1, but they are {listed}")
        usual = sum(share for label, share in shares.items() if label not in asked)
        room = min(1, _MOST_BY_DEFAULT * left / usual) if usual else 1
        return cls({label: asked.get(label, room * share) for label, share in shares.items()}, references)

    def init(self, dtype: jnp.dtype) -> dict[str, Array]:
        """Each array holds the references' summed norm, and then each balanced task's."""
        return {name: jnp.zeros(len(self.shares) + 1, dtype) for name in ("mean", "peak")}

    def updated(
        self, state: dict[str, Array], count: Array | int, take_norms: Callable[[], dict[str, Array]]
    ) -> dict[str, Array]:
        """The state at update ``count``, given a way to the norms of the tasks' unscaled gradients, by label."""

        def measure() -> dict[str, Array]:
            norm = take_norms().__getitem__
            norms = jnp.stack([sum(map(norm, self.references)), *map(norm, self.shares)]).astype(state["mean"].dtype)
            norms = jnp.maximum(norms, _FLOOR * state["peak"])
            # Geometric, or the rare batch that holds a reward would set the scale for all the rest.
            mean = jnp.where(state["mean"] == 0, norms, state["mean"] ** (1 - _RATE) * norms**_RATE)
            return {"mean": mean, "peak": jnp.maximum(state["peak"], mean)}

        return jax.lax.cond(count % _PERIOD == 0, measure, lambda: state)

    def scales(self, state: dict[str, Array]) -> dict[str, Array]:
        """By label, what multiplies each balanced task's gradient on its way into the encoder."""
        reference, *norms = state["mean"]
        whole = reference / (1 - sum(self.shares.values()))
        return {
            label: jnp.where((reference > 0) & (norm > 0), share * whole / norm, 1)
            for (label, share), norm in zip(self.shares.items(), norms, strict=True)
        }


def after(state: dict[str, Array], batch: Batch) -> Batch:
    """The same batch, but made to wait for ``state``, so that the update reuses the measurement's scratch memory."""
    never = state["mean"][0] < 0
    return jax.tree.map(lambda column: jnp.where(never, jnp.zeros_like(column), column), batch)


def scale_gradient(tree: PyTree, scale: Array) -> PyTree:
    """The same values, through which gradients pass multiplied by ``scale``."""

    def scaled(leaf: Array) -> Array:
        fixed = jax.lax.stop_gradient(leaf)
        return fixed + scale.astype(leaf.dtype) * (leaf - fixed)

    return jax.tree.map(scaled, tree)
