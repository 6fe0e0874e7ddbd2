"""The many ways to name an Atari game. Each gets Atari's preprocessing, or a pointer to the id that does."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from auxtasks import UsageError
from auxtasks.calls import Call, canonical_id
from auxtasks_hosts.env_options import TIME_LIMIT_OPTION, require_plausible_values
from auxtasks_hosts.envs.settings import EnvSettings

_ENTRY_POINT = "ale_py.env:AtariEnv"
_SCREEN_WIDTH = 160
_SETTING_OF_OPTION = {
    "repeat_action_probability": "sticky_actions",
    "full_action_space": "full_action_space",
    TIME_LIMIT_OPTION: "time_limit",
}
_OWN_PREPROCESSING = "give a function that returns the game inside gymnasium.wrappers.AtariPreprocessing"


def register_games() -> None:
    """Importing ale-py registers its games with gymnasium."""
    import ale_py

    gymnasium.register_envs(ale_py)


def shows_raw_screens(spec: EnvSpec) -> bool:
    """Whether a spec is that of an Atari game, seen neither through its RAM nor through the user's wrappers."""
    return spec.entry_point == _ENTRY_POINT and not spec.additional_wrappers and spec.kwargs.get("obs_type") != "ram"


def game_of(spec: EnvSpec) -> Call:
    """The id that gets Atari's preprocessing, with the options in which ``spec`` differs from it."""
    usual = _usual_spec(spec.kwargs.get("game", ""))
    if usual is None:
        raise UsageError(f"{spec.id} is no game that ale-py has an id for. To play it, {_OWN_PREPROCESSING}.")
    if spec.version in (0, 4) and spec.namespace is None and spec.name.startswith(usual.name):
        raise UsageError(_pointer(spec.id, usual))
    options = {name: value for name, value in spec.kwargs.items() if usual.kwargs.get(name) != value}
    if spec.max_episode_steps:
        options[TIME_LIMIT_OPTION] = spec.max_episode_steps
    call = Call(1, usual.id, options)
    for option in options:
        if option not in _SETTING_OF_OPTION:
            raise UsageError(
                f"{canonical_id(call)}: the emulator that does Atari's preprocessing takes no option {option!r}. "
                f"It takes {', '.join(_SETTING_OF_OPTION)}. For a mode or a difficulty, {_OWN_PREPROCESSING}."
            )
    require_plausible_values(call, usual.kwargs)
    return call


def with_options(settings: EnvSettings, call: Call) -> EnvSettings:
    """The emulator's options are settings of ours, under other names."""
    given, usual = settings.given(), EnvSettings.defaults("atari")
    for option, value in call.options.items():
        name = _SETTING_OF_OPTION[option]
        if given[name] not in (usual[name], value):
            raise UsageError(f"{canonical_id(call)} sets {option}, and {name} is {given[name]}. Leave one of them out.")
        given[name] = value
    return type(settings)(**given)


def refuse_if_a_game(name: str) -> None:
    """Point to the right id, if an id that nothing has registered is some spelling of a game."""
    register_games()
    game = re.sub(r"(?i)^(.*:)?(ale/|atari/)?|(-ram)?(noframeskip|deterministic)?(-ram)?(-v\d+)?$", "", name)
    if usual := _usual_spec(game):
        raise UsageError(_pointer(name, usual))


def refuse_raw_screens(name: str, space: gymnasium.Space, make: Callable[[], Any]) -> None:
    """Refuse the user's own env if it is an Atari game that nothing has preprocessed."""
    shape = space.shape or ()
    if _SCREEN_WIDTH not in shape:
        return
    with contextlib.closing(make()) as env:
        game = env.unwrapped
        if type(game).__module__.startswith("ale_py.") and game.ale.getScreenDims()[0] in shape:
            usual = _usual_spec(game._game)
            raise UsageError(
                f"{name} shows an Atari game's raw screens, of shape {shape}. The id "
                f"{usual.id if usual else 'ALE/GAME-v5'} gets Atari's preprocessing. Or {_OWN_PREPROCESSING}."
            )


def _usual_spec(game: str) -> EnvSpec | None:
    letters = re.sub(r"[\W_]", "", game).lower()
    games = (spec for spec in gymnasium.registry.values() if spec.namespace == "ALE" and spec.version == 5)
    return next((spec for spec in games if spec.name.lower() == letters), None)


def _pointer(name: str, usual: EnvSpec) -> str:
    pointer = f"{name} is an Atari game. Use the id {usual.id}, which gets Atari's preprocessing."
    if name.endswith("-v4"):
        pointer += " With --sticky-actions 0 it repeats no actions, like the -v4 ids."
    if "-ram" in name:
        pointer += f" For the game's RAM, use {usual.id}(obs_type=ram)."
    return pointer
