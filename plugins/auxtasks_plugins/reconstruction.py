import math

import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import AuxTask, PyTree, Spec, Step, UsageError


class Reconstruction(AuxTask):
    """The observation itself, through a decoder.

    The input reconstruction of Wang et al. 2022 (arXiv 2203.15955). For an MLP d, the loss is the mean over entries
    of ``(d(φ(x)) − y(x))²``. The target y is the observation, centred and scaled so that a constant decoder's loss is
    1 on the play before training. On the tabular host it is the state's one-hot vector.

    Departures: the source's decoder is, as we recall, deconvolutional, and its target is the raw image. A dense
    decoder of a whole Atari observation would outweigh the agent, so we average large images over square cells.

    Attributes:
        width: of d's hidden layer.
        side: the most cells along each side of an image.
    """

    width: int = 128
    side: int = 21
    gradient_share: float | None = 0.1

    def __post_init__(self) -> None:
        if self.width < 1 or self.side < 1:
            raise UsageError(f"width and side must be 1 or more, not {self.width} and {self.side}")

    def init(self, key: Array, spec: Spec) -> PyTree:
        return spec.mlp(key, spec.feature_dim, self.width, self._num_entries(spec))

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        scale = jnp.ones(self._num_entries(spec), spec.dtype)
        if spec.sample is None:
            return {"centre": jnp.zeros_like(scale), "scale": scale}
        # Without the barrier, XLA would pool the sample's images while it compiles, which is far slower.
        entries = self._entries(spec, jax.lax.optimization_barrier(spec.sample.obs))
        centre = spec.sample.mean(entries)
        if len(spec.obs_shape) == 1:
            # A vector's entries have units of their own, and the widest would otherwise be all that counts.
            scale = _or_one(jnp.ptp(entries, axis=0))
        variance = spec.sample.mean(((entries - centre[None]) / scale[None]) ** 2).mean()
        return {"centre": centre, "scale": scale * _or_one(jnp.sqrt(variance))}

    def loss(self, step: Step) -> Array:
        target = (self._entries(step.spec, step.batch.obs) - step.state["centre"][None]) / step.state["scale"][None]
        return step.batch.mean(((step.params(step.features) - target) ** 2).mean(axis=1))

    def _entries(self, spec: Spec, obs: Array) -> Array:
        """``[B, entries]``: what is reconstructed, before it is centred and scaled."""
        if spec.num_states is not None:
            return jax.nn.one_hot(obs, spec.num_states, dtype=spec.dtype)
        if len(spec.obs_shape) == 3:
            cell = math.ceil(max(spec.obs_shape[:2]) / self.side)
            window = (1, cell, cell, 1)
            obs = jax.lax.reduce_window(obs, 0.0, jax.lax.add, window, window, "SAME") / cell**2
        return obs.reshape(len(obs), -1)

    def _num_entries(self, spec: Spec) -> int:
        obs = jax.ShapeDtypeStruct((1, *spec.obs_shape), spec.dtype if spec.obs_shape else jnp.int32)
        return jax.eval_shape(lambda obs: self._entries(spec, obs), obs).shape[1]


def _or_one(spread: Array) -> Array:
    return jnp.where(spread > 1e-5, spread, 1)
