"""The interface that every task implements."""

from __future__ import annotations

import annotationlib
import dataclasses
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, dataclass_transform

from auxtasks.composition import Tasks

if TYPE_CHECKING:
    from jax import Array

    from auxtasks.spec import Spec
    from auxtasks.step import Step

type PyTree = Any


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class AuxTask:
    """A loss on a batch of weighted transitions.

    A subclass is a frozen, keyword-only dataclass of settings. It holds no arrays: those come from
    ``init`` and ``init_state``, and are handed back in ``step``. Only ``loss`` is required.

    A task can do more than add a loss, by defining any of these methods:

    - ``intrinsic_reward(step)`` gives ``[B]`` rewards that the main task learns from, on top of the env's.
    - ``exploration_values(moment)``, in the main task, gives the ``[N, A]`` values to act on in training, and each
      episode's next state. ``init_episode(key)`` gives the state with which one episode begins.
    - ``rewrite_params(step, params)`` gives new parameters for the whole agent, after every ``rewrite_every``
      updates. The optimiser starts afresh on each entry that has changed.

    Attributes:
        horizon: above 1, the host fills ``step.batch.future`` with this many steps.
        can_be_main: set it to False if the task inherits ``action_values`` that are nothing to act on.
        trains_encoder: set it to False if the task is not meant to send the encoder a gradient.
        weight_schedule: what multiplies the task's weight as training goes on: ``(update, factor)`` points
            that are joined by straight lines, or a function of the update count, such as an optax schedule.
        stop_gradient: the task trains its own parameters and not the encoder, as a control or a probe.
        gradient_share: hold the task at this share of the encoder's gradient, whatever its loss's scale.
        attach: where the actor and the critic have separate encoders, whose features the task gets.
            By default it gets both, side by side.
    """

    horizon = 1
    can_be_main: ClassVar[bool] = True
    trains_encoder: ClassVar[bool] = True
    weight_schedule: tuple[tuple[float, float], ...] | Callable[[Any], Any] | None = None
    stop_gradient: bool = False
    gradient_share: float | None = None
    attach: Literal["actor", "critic", "both"] | None = None

    def __new__(cls, *_: Any, **options: Any) -> Self:
        task = super().__new__(cls)
        # A stored run keeps its old defaults, so we must know which options were left to their defaults.
        object.__setattr__(task, "_given_options", frozenset(options))
        return task

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        inherited = {field.name: field.type for field in dataclasses.fields(cls)}
        own = annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
        for name, value in vars(cls).items():
            is_method = inspect.isfunction(getattr(super(cls, cls), name, None))
            if is_method and isinstance(value, int | float | str | tuple):
                hint = "; for a fixed discount, set gamma" if name == "discount" else ""
                raise TypeError(f"{cls.__name__}.{name} is a method, so a setting needs another name{hint}")
        # dataclasses would silently ignore `heads = 50`, which has no annotation.
        cls.__annotations__ = own | {name: inherited[name] for name in vars(cls).keys() & inherited - own.keys()}
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def init(self, key: Array, spec: Spec) -> PyTree:
        """The task's trainable parameters. Raise ``Unsupported`` here if ``spec`` does not suit it."""
        return {}

    def init_state(self, key: Array, spec: Spec, params: PyTree, encoder_params: PyTree) -> PyTree:
        """Arrays that no optimiser touches: frozen ones, or those that ``update_state`` renews."""
        return None

    def loss(self, step: Step) -> Array | tuple[Array, dict[str, Array]]:
        """A scalar, or a scalar and named scalars to log. Average over rows with ``step.batch.mean``."""
        raise NotImplementedError("a task must define loss(self, step)")

    def update_state(self, step: Step) -> PyTree:
        """The next state, with unchanged shapes and dtypes. Called once per update."""
        return step.state

    def __add__(self, other: Tasks | AuxTask) -> Tasks:
        return Tasks() + self + other

    def __mul__(self, weight: float) -> Tasks:
        return (Tasks() + self) * weight

    __rmul__ = __mul__
