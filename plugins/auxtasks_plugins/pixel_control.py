import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import PyTree, Spec, Step, Unsupported, UsageError, ValueTask


class PixelControl(ValueTask):
    """How much the agent could change each part of the image.

    From UNREAL (Jaderberg et al. 2017). The image is cut into a square grid with a head for each cell. Head m's
    target is ``c_m + γ Q̄_m(x′, argmax Q_m(x′, ·))``, where ``c_m`` is the mean of ``|x′ − x|`` over its cell
    and the channels, as in rlax. Of a stack, only the newest frames of x and x′ are compared.

    Departures: the source has 20 by 20 cells on the central 80 by 80 pixels and, as we recall the paper, a duelling
    deconvolution head, 20-step returns and a plain maximum in the target, which is ``double=False``. Our heads are
    linear, cover the whole image and use the run's n-step setting and loss, averaged over the cells.

    Attributes:
        heads: the number of cells, which must be a square.
    """

    heads: int = 100
    gamma: float | None = 0.9
    control: bool = True
    gradient_share: float | None = 0.1

    # Changes in pixels are nothing to act on.
    can_be_main = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if math.isqrt(self.heads) ** 2 != self.heads:
            raise UsageError(f"the heads are the cells of a square grid, such as 100 or 400, not {self.heads}")

    def init(self, key: Array, spec: Spec) -> PyTree:
        if len(spec.obs_shape) != 3:
            raise Unsupported(f"it needs images, and these observations have shape {spec.obs_shape}")
        return super().init(key, spec)

    def cumulant(self, step: Step) -> Array:
        # Older frames hold changes that this action did not make, and blank padding as an episode begins.
        channels = step.spec.obs_shape[-1] // step.spec.frame_stack
        change = jnp.abs(step.batch.next_obs[..., -channels:] - step.batch.obs[..., -channels:]).mean(axis=-1)
        rows, columns = (_pooling(side, math.isqrt(self.heads)).astype(change.dtype) for side in change.shape[1:])
        return jnp.einsum("bhw,hi,wj->bij", change, rows, columns).reshape(len(change), -1)


def _pooling(pixels: int, cells: int) -> np.ndarray:
    """``[pixels, cells]``: each pixel's share in each cell's mean. A pixel on a boundary is split."""
    pixel, cell = np.arange(pixels)[:, None] * cells, np.arange(cells)[None] * pixels
    return np.maximum(np.minimum(pixel + cells, cell + pixels) - np.maximum(pixel, cell), 0) / pixels
