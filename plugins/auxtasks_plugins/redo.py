import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import AuxTask, PyTree, Spec, Step, Unsupported, UsageError
from auxtasks_plugins.layer_weights import wiring_of_layers


class ReDo(AuxTask):
    """No prediction: it gives the encoder's dormant units a fresh start.

    Recycling dormant neurons (Sokar et al. 2023). A unit is dormant if its mean absolute activation, over its layer's
    mean of that, is at most τ. Its incoming weights are drawn afresh and its outgoing weights are set to 0, so the
    agent's outputs hardly change. The optimiser starts afresh on both.

    Departures: activations are measured on the update's own batch. New weights are drawn from among the layer's
    initial ones. Of the heads, only the main task's linear ones lose their weights from a recycled feature.
    Layers that the encoder does not name are left alone, and so are those that are joined with others.

    Attributes:
        threshold: τ.
        rewrite_every: the updates between recyclings.
    """

    threshold: float = 0.1
    rewrite_every: int = 1000

    trains_encoder = False

    def __post_init__(self) -> None:
        if not 0 <= self.threshold < 1:
            raise UsageError(f"threshold must lie in [0, 1), such as 0.1, not {self.threshold}")

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        if spec.exact:
            raise Unsupported("it needs a network with layers, which learns by separate updates")
        if spec.separate_encoders:
            raise Unsupported("it recycles one encoder: use redo(attach=actor) + redo(attach=critic) for both")
        return encoder_params

    def loss(self, step: Step) -> Array:
        return jnp.zeros((), step.spec.dtype)

    def dormant(self, step: Step, activations: Array) -> Array:
        """``[units]`` booleans, for ``[B, ..., units]`` activations."""
        sizes = step.batch.mean(jnp.abs(activations)).reshape(-1, activations.shape[-1]).mean(axis=0)
        return sizes <= self.threshold * sizes.mean()

    def rewrite_params(self, step: Step, params: PyTree) -> PyTree:
        wiring = wiring_of_layers(step.activations, params["encoder"], step.batch.obs)
        if not wiring:
            raise Unsupported(
                "it needs an encoder that returns its layers' activations by name, as the built-in ones do"
            )
        weights, structure = jax.tree.flatten(params["encoder"])
        initial = jax.tree.leaves(step.state)
        dormant = {name: self.dormant(step, step.layers[name]) for name in wiring}

        for name, layer in wiring.items():
            for i in layer.incoming:
                fresh = jax.random.choice(jax.random.fold_in(step.key, i), initial[i].ravel(), initial[i].shape)
                weights[i] = jnp.where(jnp.broadcast_to(dormant[name], fresh.shape), fresh, weights[i])
        # This comes second, since a kernel leads both out of one layer and into the next.
        for name, layer in wiring.items():
            if layer.outgoing is not None:
                weights[layer.outgoing] = _without_inputs(weights[layer.outgoing], dormant[name])
            elif step.main_label is not None:
                params["tasks"][step.main_label] = self._without_features(step, dormant[name])
        return params | {"encoder": jax.tree.unflatten(structure, weights)}

    def _without_features(self, step: Step, dormant: Array) -> PyTree:
        """The main task's parameters, with no weights from these features in its linear heads."""

        def cut(path: PyTree, weights: Array) -> Array:
            name = jax.tree_util.keystr(path)
            is_other_sides = self.attach in ("actor", "critic") and self.attach not in name
            reads_features = "kernel" in name and weights.ndim == 2 and len(weights) == len(dormant)
            return _without_inputs(weights, dormant) if reads_features and not is_other_sides else weights

        return jax.tree.map_with_path(cut, step.main_params)


def _without_inputs(kernel: Array, dormant: Array) -> Array:
    """A flattened image has its channels last, so a kernel's inputs run through the units again and again."""
    rows = jnp.tile(dormant, kernel.shape[-2] // len(dormant))
    return jnp.where(jnp.broadcast_to(rows[:, None], kernel.shape), 0, kernel)
