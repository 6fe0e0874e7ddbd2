"""Read a description of format 1 as one of today's format."""

import functools
import json
from importlib import resources
from typing import Any

from auxtasks.identity.descriptions import Description, option_text

# Format 1 left these options out where they were switched off.
_MIXING_OFF = {"weight_schedule": "None", "stop_gradient": "False", "gradient_share": "None"}
# These settings came later, and their new defaults are not what earlier runs did.
_LATER_SETTINGS = {"eval_epsilon": 0.0, "eval_noops": 0}
_LATER_GYMNASIUM_SETTINGS = {
    "channel_axis": "shortest",
    "integers": "quantities",
    "flatten_observations": True,
    "action_masks": False,
}
_ENV_SETTINGS = (
    *("clip_rewards", "sparse_rewards", "frame_stack", "sticky_actions"),
    *("full_action_space", "observation", "time_limit"),
)


@functools.cache
def recorded() -> dict[str, Any]:
    """What format 1 left unsaid: each env family's default ``settings``, the built-in ``tasks``, and the ``hosts``."""
    return json.loads(resources.files(__package__).joinpath("format1.json").read_bytes())


def upgraded(stored: Description) -> Description:
    """A stored description in today's format. Under ``format1`` it keeps the original, which has no fingerprints."""
    if "fingerprints" in stored or "format1" in stored or "tasks" not in stored:
        return stored
    description = stored | {"format1": stored}
    description["tasks"] = {label: _upgraded_task(task) for label, task in stored["tasks"].items()}
    if "agent" not in stored:
        description["host"] = "tabular"
        description["env"] = description.pop("mdp")
        description["env_details"] = {"mdp": description.pop("mdp_digest")}
    else:
        family = _family_of(stored)
        is_gymnasium = family == "gymnasium" and not stored["env"].startswith("gymnax/")
        later = _LATER_SETTINGS | (_LATER_GYMNASIUM_SETTINGS if is_gymnasium else {})
        usual = recorded()["settings"][family] | later
        agent = stored["agent"] | later
        encoder = stored["encoder"]
        description |= {
            "host": "dqn",
            "agent": agent,
            "defaults": [name for name, value in agent.items() if value == usual[name]],
            "env_settings": [*_ENV_SETTINGS, *later],
            "env_details": {key: value for key, value in stored["env_details"].items() if key != "code"},
            "encoder": encoder and encoder.get("spec", "own"),
            "optimizer": stored["optimizer"] and "own",
        }
    return description


def _upgraded_task(task: Description) -> Description:
    options = _MIXING_OFF | {name: option_text(text) for name, text in task["options"].items()}
    # A function was stored as its values at 32 updates.
    if options["weight_schedule"].startswith("((0, ") and f"({2**30}, " in options["weight_schedule"]:
        options["weight_schedule"] = "..."
    built_in = recorded()["tasks"].get(task["name"]) if task["code"] is None else None
    # We do not know the defaults of a user's task. Its source digest notices if one of them has changed.
    usual = built_in["options"] if built_in else options
    defaults = [name for name, text in options.items() if usual.get(name) == text]
    return {"name": task["name"], "weight": task["weight"], "options": options, "defaults": defaults}


def _family_of(stored: Description) -> str:
    env = stored["env"]
    if env.startswith("gymnax/") and env.endswith("-MinAtar"):
        return "minatar"
    return {"tabular": "tabular", "ALE": "atari"}.get(env.partition("/")[0], "gymnasium")
