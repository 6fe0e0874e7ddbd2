from typing import Literal

import jax.numpy as jnp
from jax import Array

from auxtasks import PyTree, Spec, Step, ValueTask


class RandomCumulants(ValueTask):
    """The values of fixed random rewards, under the main policy.

    Each head has a random function ``f`` of the observation, of mean 0 and variance 1. With frozen
    heads the features keep full rank even where the env pays nothing (Lyle et al. 2021).

    Attributes:
        form: ``"state"`` pays ``f(x)``, which is the form that the theory covers. ``"difference"`` pays
            ``tanh(s · (f(x′) − f(x)))``, after Dabney et al. 2020; we set ``s`` once, so that the
            argument has unit spread before training.
        scale: multiplies the cumulants. At 1, their values can be a hundred times a sparse reward's. It matters
            most in the flow, and wherever ``gradient_share`` is None.
    """

    heads: int = 100
    form: Literal["state", "difference"] = "state"
    scale: float = 0.1
    gradient_share: float | None = 0.03

    # Random rewards are nothing to act on.
    can_be_main = False

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        function = spec.random_function(key, self.heads)
        sharpness = jnp.ones(self.heads, spec.dtype)
        if self.form == "difference" and spec.sample is not None:
            differences = function(spec.sample.next_obs) - function(spec.sample.obs)
            spread = jnp.sqrt(spec.sample.mean(differences**2))
            sharpness = jnp.where(spread > 1e-6, 1 / spread, sharpness)
        return {"function": function, "sharpness": sharpness}

    def cumulant(self, step: Step) -> Array:
        function, batch = step.state["function"], step.batch
        if self.form == "state":
            return self.scale * function(batch.obs)
        differences = function(batch.next_obs) - function(batch.obs)
        return self.scale * jnp.tanh(step.state["sharpness"][None] * differences)
