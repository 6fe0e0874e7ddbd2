import jax
import jax.numpy as jnp
import optax
from jax import Array

from auxtasks import AuxTask, PyTree, Spec, Step, UsageError

# The source's 4 pixels in 84.
_SHIFT_SHARE = 1 / 21


class SelfPredictive(AuxTask):
    """Its own future features, one or more steps ahead.

    SPR (Schwarzer et al. 2021). A transition model h rolls ``z_0 = φ(x)`` on by the actions taken:
    ``z_k = h(z_{k−1}, a_{k−1})``. The loss is ``Σ_k valid_k (1 − cos(q(g(z_k)), ḡ(φ̄(x_k))))``, for a projection
    g and a predictor q, where the bars mark moving averages. Each image is shifted and dimmed at random.

    Departures: h is an MLP on the final features, not a convolution on the last conv layer's; each z is scaled
    to unit length, not to [0, 1]; g is the task's own and not the Q head's first layer; the step that ends an
    episode counts; and the main task sees no augmentation. The source drops the average when it augments.

    Attributes:
        horizon: the steps predicted. The source has 5, and each costs a pass through the encoder.
        decay: how much of the moving average each update keeps.
        width: of h's hidden layer and of the projection; by default that of the features, or 32 if more.
        shift: the most pixels by which an image moves; by default a 21st of its side, so 4 on Atari and 0 on MinAtar.
        intensity: the spread of the factor on each image's brightness.
    """

    horizon: int = 1
    decay: float = 0.99
    width: int | None = None
    shift: int | None = None
    intensity: float = 0.05
    gradient_share: float | None = 0.5

    def __post_init__(self) -> None:
        if not (0 <= self.decay <= 1 and 0 <= self.intensity < 0.5 and 0 <= (self.shift or 0) <= 100):
            raise UsageError("decay must lie in [0, 1], intensity in [0, 0.5) and shift in [0, 100]")

    def init(self, key: Array, spec: Spec) -> PyTree:
        keys, features = jax.random.split(key, 3), spec.feature_dim
        width = max(features, 32) if self.width is None else self.width
        return {
            "transition": spec.mlp(keys[0], features + spec.action_dim, width, features),
            "projection": spec.mlp(keys[1], features, width),
            "predictor": spec.mlp(keys[2], width, width),
        }

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        return {"encoder": encoder_params, "projection": params["projection"]}

    def update_state(self, step: Step) -> PyTree:
        online = {"encoder": step.encoder_params, "projection": step.params["projection"]}
        return optax.incremental_update(online, step.state, 1 - self.decay)

    def loss(self, step: Step) -> tuple[Array, dict[str, Array]]:
        batch, future, (here_key, future_key) = step.batch, step.batch.ahead, jax.random.split(step.key)
        latent, seen = step.features, future.obs.reshape(-1, *step.spec.obs_shape)
        if len(step.spec.obs_shape) == 3 and (self.intensity or self._reach(seen)):
            latent = step.encode(step.encoder_params, self.augment(here_key, batch.obs))
            seen = self.augment(future_key, seen)
        latents = []
        for action in step.spec.embed_action(future.action.swapaxes(0, 1)):
            latent = step.params["transition"](jnp.concatenate([_unit(latent), action], axis=1))
            latents.append(latent)
        predictions = _predicted(step.params, _unit(jnp.concatenate(latents)))
        targets = step.state["projection"](_unit(step.encode(step.state["encoder"], seen)))
        # The predictions were made step by step, and the targets row by row.
        targets = targets.reshape(*future.valid.shape, -1).swapaxes(0, 1).reshape(predictions.shape)
        cosines = _cosines(predictions, targets).reshape(len(latents), -1).T
        return batch.mean((future.valid * (1 - cosines)).sum(axis=1)), {"cosine": batch.mean(cosines[:, 0])}

    def augment(self, key: Array, images: Array) -> Array:
        """Each of ``[B, H, W, C]`` images, shifted with its edge repeated and then scaled in brightness."""
        shift_key, intensity_key = jax.random.split(key)
        if reach := self._reach(images):
            padded = jnp.pad(images, ((0, 0), (reach, reach), (reach, reach), (0, 0)), mode="edge")
            corners = jax.random.randint(shift_key, (len(images), 3), 0, jnp.array([[2 * reach + 1] * 2 + [1]]))
            size = images.shape[1:]
            images = jax.vmap(lambda image, corner: jax.lax.dynamic_slice(image, corner, size))(padded, corners)
        noise = jax.random.normal(intensity_key, (len(images), 1, 1, 1), images.dtype)
        return images * (1 + self.intensity * jnp.clip(noise, -2, 2))

    def _reach(self, images: Array) -> int:
        return int(min(images.shape[1:3]) * _SHIFT_SHARE + 1e-9) if self.shift is None else self.shift


def _predicted(params: PyTree, latents: Array) -> Array:
    """The projection and the predictor are both linear, so on many rows it is cheaper to multiply them first."""
    projection, predictor = params["projection"], params["predictor"]
    if len(latents) <= 2 * latents.shape[1]:
        return predictor(projection(latents))
    return latents @ (projection.kernels[0] @ predictor.kernels[0]) + predictor(projection.biases[0][None])


def _cosines(first: Array, second: Array) -> Array:
    return (first * second).sum(axis=-1) * _inverse_length(first) * _inverse_length(second)


def _unit(x: Array) -> Array:
    return x * _inverse_length(x)[..., None]


def _inverse_length(x: Array) -> Array:
    return jax.lax.rsqrt((x**2).sum(axis=-1) + 1e-6)
