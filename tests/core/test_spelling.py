"""A method whose name just misses one of the interface is refused, and a helper is not."""

import functools

import optax
import pytest

from auxtasks import AuxTask, Objective, Spec, TaskError, ValueTask
from auxtasks.testing import CheckFailed, check_task
from auxtasks_hosts.dqn import train
from auxtasks_hosts.tabular import flow
from auxtasks_plugins import Categorical, MultiDiscount

SPEC = Spec(obs_shape=(3,), num_actions=2, feature_dim=4)


def use(task):
    return Objective(SPEC, lambda weights, obs: obs @ weights, task)


def defining(name, base=ValueTask):
    return type("Idea", (base,), {"__module__": __name__, name: lambda self, step: 0.5})()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("cumulants", "cumulant"),
        ("cummulant", "cumulant"),
        ("get_cumulant", "cumulant"),
        ("discounts", "discount"),
        ("policies", "policy"),
        ("init_states", "init_state"),
        ("initial_state", "init_state"),
        ("initState", "init_state"),
        ("init_params", "init"),
        ("inti", "init"),
        ("update", "update_state"),
        ("losses", "loss"),
        ("loss_fn", "loss"),
        ("action_value", "action_values"),
        ("action_probs", "action_probabilities"),
        ("post_init", "__post_init__"),
    ],
)
def test_a_misspelt_method_is_refused(written, meant):
    with pytest.raises(TaskError, match=f"task 'idea'.* defines {written},.*Did you mean '{meant}'"):
        use(defining(written))


def test_it_is_refused_wherever_the_task_is_used():
    task = defining("cumulants")
    for attempt in (lambda: train("CartPole-v1", task, steps=10), lambda: flow("chain", task, 1)):
        with pytest.raises(TaskError, match="Did you mean 'cumulant'"):
            attempt()
    with pytest.raises(CheckFailed, match="Did you mean 'cumulant'"):
        check_task(task)


def test_it_is_found_in_a_mixin_under_a_plugin_and_beside_other_uses_of_the_word():
    class Mixin:
        def cumulants(self, step):
            return 1

    class Mixed(Mixin, ValueTask):
        pass

    class Namesake(ValueTask):
        def losses(self, step):
            return super().losses(step)

        def cumulant(self, step):
            return optax.losses.l2_loss(step.batch.reward)[:, None]

    for task, meant in [(Mixed(), "cumulant"), (Namesake(), "loss"), (defining("targets", Categorical), "target")]:
        with pytest.raises(TaskError, match=f"Did you mean '{meant}'"):
            use(task)


def test_helpers_and_options_are_left_alone():
    class Helped(ValueTask):
        update: object = abs

        def cumulants(self, step):
            return 1

        @staticmethod
        def discounts():
            return 0.5

        @functools.cached_property
        def policies(self):
            return ()

        def init_states(self):
            return None

        def loss(self, step):
            return sum(self.cumulants(step) for _ in self.policies) * type(self).discounts() + Helped.init_states(self)

        def losses(self, step):
            return "for analysis elsewhere, beside a loss of its own"

        def describe(self):
            return "nothing like the interface"

    for task in (Helped(), MultiDiscount(discounts=(0.5,)), defining("_cumulants"), defining("cumulants", AuxTask)):
        use(task)
