"""The settings that change the problem, and not the agent. This module must not import jax."""

from collections.abc import Mapping
from typing import Any, Literal

from auxtasks.settings import HostSettings, setting

OF_OBSERVATIONS = ("observation", "distractors", "distractor_kind", "channel_axis", "integers", "flatten_observations")
OF_TRANSITIONS = (*OF_OBSERVATIONS, "action_masks", "sticky_actions", "full_action_space", "time_limit")
"""The settings that decide what an env gives. The others shape what the learner makes of it, or an evaluation."""

_WITH_SPACES = ("gymnasium", "gymnax", "minigrid")


class EnvSettings(HostSettings):
    """Runs that differ in any of these are never compared."""

    clip_rewards: bool = setting(
        False, "The learner sees rewards clipped to [-1, 1]. Reported returns are always raw.", role="env", atari=True
    )
    sparse_rewards: bool = setting(False, "The learner sees no negative rewards.", role="env")
    frame_stack: int = setting(1, "Frames in one observation.", least=1, most=100, role="env", atari=4)
    sticky_actions: float = setting(
        0.0,
        "The chance that a gymnax or Atari env repeats the last action.",
        most=1,
        role="env",
        only_for=("gymnax", "minatar", "atari"),
        minatar=0.1,
        atari=0.25,
    )
    full_action_space: bool = setting(
        False,
        "Offer every MinAtar or Atari action, not just those that the game uses.",
        role="env",
        only_for=("minatar", "atari"),
    )
    observation: Literal["one_hot", "code", "coordinates", "pixels"] = setting(
        "one_hot", "What a tabular env shows of its state.", role="env", only_for=("tabular",)
    )
    channel_axis: Literal["auto", "first", "last", "shortest"] = setting(
        "auto",
        "Which axis of an image holds its channels. With auto, a shape that leaves it in doubt is refused.",
        role="env",
        only_for=_WITH_SPACES,
    )
    integers: Literal["auto", "codes", "quantities"] = setting(
        "auto",
        "Whether a Box of whole numbers holds codes, which become one-hot, or quantities such as brightness.",
        role="env",
        only_for=_WITH_SPACES,
    )
    flatten_observations: bool = setting(
        False,
        "Show a Dict, a Tuple or a stack of colour frames as one plain vector, even if it holds images.",
        role="env",
        only_for=_WITH_SPACES,
    )
    action_masks: bool = setting(
        True, "Take only the actions that an env's action_mask allows.", role="env", only_for=_WITH_SPACES
    )
    distractors: int = setting(
        0, "Inputs that have nothing to do with the task, appended to each observation.", most=16_384, role="env"
    )
    distractor_kind: Literal["noise", "waves"] = setting(
        "noise", "Fresh Gaussian noise at every step, or waves that move predictably.", role="env"
    )
    time_limit: int = setting(
        0, "Steps after which an episode is cut; 0 for the env's own limit.", most=2**28, role="env"
    )
    eval_epsilon: float = setting(0.0, "The rate of random actions in an evaluation.", most=1, role="env", atari=0.001)
    eval_noops: int = setting(
        0,
        "The most no-op steps, of one emulator frame each, that open an Atari evaluation episode.",
        most=10_000,
        role="env",
        only_for=("atari",),
        atari=30,
    )


def inherited_settings(stored: Mapping[str, Any], family: str, same_env: bool) -> dict[str, Any]:
    """The settings that carry over from a dataset or a policy. Another env takes only those of its observations."""
    inherited = {}
    for name in OF_TRANSITIONS if same_env else OF_OBSERVATIONS:
        families = EnvSettings.declared[name].only_for
        if name in stored and (not families or family in families):
            inherited[name] = stored[name]
    return inherited
