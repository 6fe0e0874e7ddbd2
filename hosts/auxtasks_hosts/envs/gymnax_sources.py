"""The forms in which a gymnax env is given, and its options. gymnax is optional, so it is imported on demand."""

from __future__ import annotations

import dataclasses
from typing import Any, Protocol

from auxtasks import UsageError
from auxtasks.calls import Call, canonical_id
from auxtasks.errors import require_count, unknown
from auxtasks_hosts.env_options import (
    defaults_of,
    make_with_options,
    making,
    require_known_options,
    takes_any_option,
)

TIME_LIMIT_PARAM = "max_steps_in_episode"


class _GymnaxEnv(Protocol):
    @property
    def default_params(self) -> Any: ...


type GymnaxLike = _GymnaxEnv | tuple[_GymnaxEnv, Any]


def is_gymnax(thing: Any) -> bool:
    """Whether it is a gymnax env, a wrapper of one, such an env's class, or an ``(env, params)`` pair."""
    env = thing[0] if isinstance(thing, tuple) and len(thing) == 2 else thing
    # A wrapper passes this on from the env inside it. It is a property, which a faulty env may fail to compute.
    return hasattr(type(env), "default_params") or hasattr(env, "default_params")


def is_built_in(env: Any) -> bool:
    return type(env).__module__.startswith("gymnax.environments.")


def registered_factory(name: str) -> Any:
    try:
        from gymnax import registration
    except ImportError:
        raise UsageError(
            f'gymnax/{name} needs the gymnax extra: pip install "gymnax>=1.1". '
            "gymnasium ids and tabular/four_rooms work without it."
        ) from None
    if name not in registration.registered_envs:
        raise UsageError(unknown("gymnax env", name, registration.registered_envs))
    # gymnax.make would hide the constructor's options, and a worker's gymnax lacks whatever a script has registered.
    return registration._registry[name]


@dataclasses.dataclass(frozen=True, eq=False)
class GymnaxSource:
    """A gymnax env that has yet to be made.

    Attributes:
        entry: an env, an ``(env, params)`` pair, or a class or function that makes either.
        call: its name, and options for its constructor and its params.
    """

    entry: Any
    call: Call

    def is_minatar(self) -> bool:
        env, _ = self.make()
        return is_built_in(env) and env.name.endswith("-MinAtar")

    def make(self, **defaults: Any) -> tuple[Any, Any]:
        """The env and its params. An option that both the constructor and the params have goes to both."""
        options = defaults | self.call.options
        named = defaults_of(self.entry) if callable(self.entry) else {}
        env, params = self._construct({name: value for name, value in options.items() if name in named})
        fields = vars(params) if dataclasses.is_dataclass(params) else {}
        if callable(self.entry) and takes_any_option(self.entry) and options.keys() - named - fields.keys():
            passed = {name: value for name, value in options.items() if name in named or name not in fields}
            env, params = self._construct(passed)
            named |= dict.fromkeys(passed)
        require_known_options(self.call, named | fields)
        changes = {name: value for name, value in options.items() if name in fields}
        if TIME_LIMIT_PARAM in changes:
            require_count(f"{self.call.name}: {TIME_LIMIT_PARAM}", changes[TIME_LIMIT_PARAM])
        return env, dataclasses.replace(params, **changes) if changes else params

    def _construct(self, options: dict[str, Any]) -> tuple[Any, Any]:
        made = make_with_options(self.entry, self.call._replace(options=options))
        with making(canonical_id(self.call)):
            env, params = made if isinstance(made, tuple) else (made, None)
            return env, env.default_params if params is None else params

    def __reduce__(self) -> Any:
        return GymnaxSource, (_picklable(self.entry), self.call)


def _picklable(thing: Any) -> Any:
    if type(thing) is tuple:
        return tuple(map(_picklable, thing))
    return _Wrapper(thing) if hasattr(type(thing), "__getattr__") and is_gymnax(thing) else thing


@dataclasses.dataclass
class _Wrapper:
    """Unpickling a gymnax wrapper recurses without end, since it asks the env inside before it has one."""

    wrapper: Any

    def __reduce__(self) -> Any:
        attributes = {name: _picklable(value) for name, value in vars(self.wrapper).items()}
        return _rebuilt, (type(self.wrapper), attributes)


def _rebuilt(kind: type, attributes: dict[str, Any]) -> Any:
    wrapper: Any = object.__new__(kind)
    vars(wrapper).update(attributes)
    return wrapper
