"""The agent's settings, and each env family's defaults. They double as the command line's help."""

import dataclasses
import math
from typing import Any, Literal

from auxtasks.errors import UsageError, require_count, require_discount, unknown


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The agent. What is left out takes the env family's default. Periods count agent steps, over all envs."""

    num_envs: int | None = None
    """Envs stepped together."""
    batch_size: int | None = None
    """Transitions in one update."""
    update_every: int | None = None
    """Steps between updates."""
    target_every: int | None = None
    """Steps between copies to the target network."""
    warmup: int | None = None
    """Steps of random play before the first update."""
    replay_size: int | None = None
    """Transitions kept."""
    hidden: tuple[int, ...] | None = None
    """Widths of an MLP encoder. Images otherwise get a conv net."""
    layer_norm: bool | None = None
    """Normalise each dense layer before its ReLU."""
    initializer: Literal["lecun", "torch"] | None = None
    """The built-in encoders' and value heads' first weights: Flax's default, or PyTorch's smaller one."""
    discount: float | None = None
    """The main task's discount, in [0, 1)."""
    n_step: int | None = None
    """Length of the returns that value tasks learn from."""
    loss: Literal["huber", "mse"] | None = None
    """The loss of a TD error."""
    optimizer: Literal["adam", "rmsprop"] | None = None
    """Adam, or centred RMSProp with decay 0.95."""
    learning_rate: float | None = None
    """The optimiser's step size."""
    optimizer_epsilon: float | None = None
    """What the optimiser adds to its denominator."""
    clip_gradient: float | None = None
    """The largest gradient norm; 0 for no limit."""
    epsilon: float | None = None
    """The final rate of random actions."""
    epsilon_steps: int | None = None
    """Steps after the warm-up over which that rate falls from 1."""
    clip_rewards: bool | None = None
    """The learner sees rewards clipped to [-1, 1]. Reported returns are always raw."""
    sparse_rewards: bool | None = None
    """The learner sees no negative rewards."""
    frame_stack: int | None = None
    """Frames in one observation."""
    sticky_actions: float | None = None
    """The chance that a gymnax or Atari env repeats the last action."""
    full_action_space: bool | None = None
    """Offer every MinAtar or Atari action, not just those that the game uses."""
    observation: Literal["one_hot", "coordinates", "pixels"] | None = None
    """What a tabular env shows of its state."""
    time_limit: int | None = None
    """Steps after which an episode is cut; 0 for the env's own limit."""
    eval_episodes: int | None = None
    """Episodes in an evaluation."""
    eval_epsilon: float | None = None
    """The rate of random actions in an evaluation."""
    eval_noops: int | None = None
    """The most no-op steps, of one emulator frame each, that open an Atari evaluation episode."""
    eval_every: int | None = None
    """Steps between evaluations; 0 for one at the end only."""
    log_every: int | None = None
    """Steps between rows of metrics.jsonl."""
    checkpoint_every: int | None = None
    """Steps between checkpoints; 0 for one at the end only."""

    def __post_init__(self) -> None:
        given = self.given()
        for name, (least, most) in _COUNTS.items():
            if name in given:
                require_count(name, given[name], least, most)
        for name, choices in _CHOICES.items():
            if given.get(name, choices[0]) not in choices:
                raise UsageError(unknown(name, str(given[name]), choices))
        for name, most_allowed in _RATES.items():
            if not (0 <= given.get(name, 0) <= most_allowed and math.isfinite(given.get(name, 0))):
                span = "lie in [0, 1]" if most_allowed == 1 else "be a finite number, zero or more"
                raise UsageError(f"{name} must {span}, not {given[name]!r}")
        if self.discount is not None:
            require_discount("discount", self.discount)
        if self.hidden is not None:
            object.__setattr__(self, "hidden", tuple(self.hidden))
            for width in self.hidden:
                require_count("each hidden width", width, most=65_536)

    def given(self) -> dict[str, Any]:
        """The settings that were not left out."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def over(self, family: str) -> Any:
        """These settings, with what was left out filled in for an env family."""
        defaults = _DEFAULTS | _FAMILIES[family]
        for name, families in _ONLY_FOR.items():
            if self.given().get(name, defaults[name]) != defaults[name] and family not in families:
                raise UsageError(f"{name} applies to {' and '.join(families)} envs, and this is a {family} env")
        return Settings(**defaults | self.given())


REPORTING = ("eval_episodes", "eval_every", "log_every", "checkpoint_every")
"""Settings that change nothing that is learned, and so may change when a run resumes."""

OF_THE_ENV = (
    "clip_rewards",
    "sparse_rewards",
    "frame_stack",
    "sticky_actions",
    "full_action_space",
    "observation",
    "time_limit",
)
"""Settings that change the problem, and not the agent."""

_MOST = 2**62
_COUNTS = {
    "num_envs": (1, 65_536),
    "batch_size": (1, 65_536),
    "update_every": (1, _MOST),
    "target_every": (1, _MOST),
    "warmup": (0, _MOST),
    "replay_size": (1, 2**30),
    "n_step": (1, 100),
    "epsilon_steps": (0, _MOST),
    "frame_stack": (1, 100),
    "time_limit": (0, 2**28),
    "eval_episodes": (1, 100_000),
    "eval_noops": (0, 10_000),
    "eval_every": (0, _MOST),
    "log_every": (1, _MOST),
    "checkpoint_every": (0, _MOST),
}
_CHOICES = {
    "initializer": ("lecun", "torch"),
    "loss": ("huber", "mse"),
    "optimizer": ("adam", "rmsprop"),
    "observation": ("one_hot", "coordinates", "pixels"),
}
_RATES = {
    "epsilon": 1,
    "eval_epsilon": 1,
    "sticky_actions": 1,
    "learning_rate": math.inf,
    "optimizer_epsilon": math.inf,
    "clip_gradient": math.inf,
}
_ONLY_FOR = {
    "sticky_actions": ("gymnax", "minatar", "atari"),
    "full_action_space": ("minatar", "atari"),
    "observation": ("tabular",),
    "eval_noops": ("atari",),
}

_DEFAULTS: dict[str, Any] = {
    "num_envs": 4,
    "batch_size": 128,
    "update_every": 4,
    "target_every": 200,
    "warmup": 1_000,
    "replay_size": 50_000,
    "hidden": (),
    "layer_norm": False,
    "initializer": "lecun",
    "discount": 0.99,
    "n_step": 1,
    # Under the Huber loss, CartPole's rare failures count for too little, and it is never learned.
    "loss": "mse",
    "optimizer": "adam",
    "learning_rate": 5e-4,
    "optimizer_epsilon": 1e-8,
    "clip_gradient": 0.0,
    "epsilon": 0.05,
    "epsilon_steps": 20_000,
    "clip_rewards": False,
    "sparse_rewards": False,
    "frame_stack": 1,
    "sticky_actions": 0.0,
    "full_action_space": False,
    "observation": "one_hot",
    "time_limit": 0,
    "eval_episodes": 10,
    "eval_epsilon": 0.0,
    "eval_noops": 0,
    "eval_every": 0,
    "log_every": 2_000,
    "checkpoint_every": 250_000,
}
_FAMILIES: dict[str, dict[str, Any]] = {
    "gymnasium": {},
    "gymnax": {},
    # At 0.99 the gaps between a small maze's actions are narrower than the network's errors.
    "tabular": {"batch_size": 64, "discount": 0.95},
    "minatar": {
        "loss": "huber",
        "batch_size": 32,
        "target_every": 1_000,
        "warmup": 5_000,
        "replay_size": 100_000,
        "epsilon": 0.1,
        "epsilon_steps": 100_000,
        "sticky_actions": 0.1,
        "eval_episodes": 30,
        "log_every": 10_000,
    },
    "atari": {
        "batch_size": 32,
        "target_every": 8_000,
        "warmup": 20_000,
        "replay_size": 1_000_000,
        "learning_rate": 6.25e-5,
        "optimizer_epsilon": 1.5e-4,
        "epsilon": 0.01,
        "epsilon_steps": 250_000,
        "clip_rewards": True,
        "frame_stack": 4,
        "sticky_actions": 0.25,
        "eval_epsilon": 0.001,
        "eval_noops": 30,
        "log_every": 10_000,
    },
}
