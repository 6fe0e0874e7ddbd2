import jax
import jax.numpy as jnp
from jax import Array

from auxtasks import At, PyTree, Spec, Step, Unsupported, UsageError, ValueTask


class PastPolicies(ValueTask):
    """The return under each of the agent's last few policies.

    After the value-improvement path of Dabney et al. 2020. Head m's target is ``r + γ Q̄_m(x′, π_m(x′))``,
    where ``π_m`` is greedy under a copy of the whole agent. Every ``period`` updates, the oldest copy is replaced.

    This is our reading of the source's idea, and has not been checked against its details. Copies follow a clock
    of their own and not the target network's, and each costs a pass through the encoder.

    Attributes:
        period: the updates between copies.
    """

    heads: int = 4
    period: int = 500

    # It follows the main task, so it cannot be the main task.
    can_be_main = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (1 <= self.period < 2**31 and self.heads <= 100):
            raise UsageError("period must be 1 or more, and heads at most 100, since each holds a copy of the agent")

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        if spec.main_params is None:
            raise Unsupported("it needs a main task that learns, since a fixed policy has no past")
        return [(encoder_params, spec.main_params)] * self.heads

    def update_state(self, step: Step) -> PyTree:
        rounds, rest = jnp.divmod(step.count + 1, self.period)

        def renewed(head: int, copy: PyTree) -> PyTree:
            due = (rest == 0) & (rounds % self.heads == head)
            return jax.tree.map(
                lambda new, old: jnp.where(due, new, old), (step.encoder_params, step.main_params), copy
            )

        return [renewed(head, copy) for head, copy in enumerate(step.state)]

    def policy(self, step: Step, at: At) -> Array:
        values = [step.values_under(step.encode(encoder, at.obs), main) for encoder, main in step.state]
        return step.spec.values.greedy(jnp.stack(values, axis=1), at)
