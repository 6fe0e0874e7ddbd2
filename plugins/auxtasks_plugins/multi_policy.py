import numpy as np
from jax import Array

from auxtasks import At, PyTree, Step, UsageError, ValueTask


class MultiPolicy(ValueTask):
    """The return under several policies.

    Head m's target is ``r + γ Σ_b π_m(b | x′) Q̄_m(x′, b)``, where ``π_m`` is ``ε_m``-greedy in the main
    action values. That family is ours; Dabney et al. 2020 use past policies. Frozen heads that share all
    features act as their mean policy would alone; ``blocks`` keeps the policies apart. As the main task
    it acts on its first head.

    Attributes:
        epsilons: shared out over the heads in even, consecutive runs. By default each head has its own,
            evenly spaced from 0 to 1.
    """

    heads: int = 10
    epsilons: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epsilons is not None:
            if not all(0 <= epsilon <= 1 for epsilon in self.epsilons):
                raise UsageError(f"each epsilon must lie in [0, 1], not {self.epsilons}")
            if not 1 <= len(self.epsilons) <= self.heads:
                raise UsageError(f"{self.heads} heads take 1 to {self.heads} epsilons, not {len(self.epsilons)}")

    def policy(self, step: Step, at: At) -> Array:
        choices = np.linspace(0, 1, self.heads) if self.epsilons is None else np.asarray(self.epsilons)
        epsilon = choices[self.spread(len(choices), self.heads)].astype(step.spec.dtype)[None, :, None]
        greedy = super().policy(step, at) if self.control else at.greedy(at.main_values)[:, None]
        return greedy * (1 - epsilon) + epsilon * at.uniform_policy[:, None]

    def action_values(self, params: PyTree, features: Array) -> Array:
        return self.predict(params, features)[:, 0]
