"""Deep Q-learning (Mnih et al. 2015). The main task supplies the loss, which by default is Double DQN's."""

from typing import Any

import numpy as np

from auxtasks import Batch
from auxtasks_hosts.data.schedule import UpdateRule
from auxtasks_hosts.dqn.settings import Settings
from auxtasks_hosts.training.algorithm import Algorithm, LearnerState, replay_of


class DQN(Algorithm[Settings]):
    """Act ε-greedily, learn from uniform replay, and bootstrap from a target network."""

    def update_rule(self) -> UpdateRule:
        return replay_of(self.settings)

    def epsilon(self, steps: Any) -> Any:
        """Every action is random during the warm-up. After it, the rate falls in a straight line."""
        settings = self.settings
        progress = np.clip((steps - settings.warmup) / max(settings.epsilon_steps, 1e-9), 0, 1)
        return 1 - progress * (1 - settings.epsilon)

    def update(self, state: LearnerState, batch: Batch) -> LearnerState:
        return self.gradient_step(state, batch)
