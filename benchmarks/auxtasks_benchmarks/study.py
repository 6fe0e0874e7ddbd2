"""What a study asks for, from Python or from a TOML file. Nothing here imports jax."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from auxtasks.calls import Call, construct, options_of
from auxtasks.errors import UsageError, require_count, unknown
from auxtasks.settings import HostSettings
from auxtasks_hosts.defaults import STUDY_HOSTS
from auxtasks_hosts.flags import DefaultSettings

Grid = Mapping[str, Sequence[Any]]
AgentSettings = Any
"""A host's settings, such as a ``Settings``, or a dict of them by name. Either is kept as a dict."""

MOST_RUNS = 100_000
_USUAL_ENVS = ("tabular/four_rooms", "CartPole-v1")
# Python may give an object for each of these keys, and a file only its name.
_NAMED_IN_A_FILE = ("id", "env", "encoder", "encoder_from", "data")
_MOST_BYTES = 1 << 20
_SUITES = resources.files("auxtasks_benchmarks") / "suites"


@dataclasses.dataclass(frozen=True)
class Env:
    """An env in a study.

    Attributes:
        id: an id, or any object that ``train`` takes as an env. By default it is the env that its dataset names.
        name: what tables call it; by default its id, or the object's own name.
        data: a dataset to learn from on this env; by default the study's.
        steps: by default the study's.
        agent: settings for every contender on this env.
        baseline: further settings for the baseline alone on this env.
        scores: the scores that normalise to 0 and to 1.
        hosts: the only hosts that it is meant for; by default all.
    """

    id: Any = None
    name: str | None = None
    steps: int | None = None
    agent: AgentSettings = dataclasses.field(default_factory=dict)
    scores: tuple[float, float] | None = None
    baseline: AgentSettings = dataclasses.field(default_factory=dict)
    data: Any = None
    hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "hosts", (self.hosts,) if isinstance(self.hosts, str) else tuple(self.hosts))
        object.__setattr__(self, "baseline", _as_dict(self.baseline))
        object.__setattr__(self, "agent", _as_dict(self.agent))
        if self.steps is not None:
            require_count("steps", self.steps, most=2**62)
        if self.scores is not None and not -math.inf < self.scores[0] < self.scores[1] < math.inf:
            raise UsageError(f"scores are a poor return and then a better one, not {self.scores}")

    @property
    def label(self) -> str | None:
        """What the user calls it. An object has no label unless it is given a name."""
        return self.name or (self.id if isinstance(self.id, str) else None)

    def is_for(self, host: str) -> bool:
        return not self.hosts or host in self.hosts

    def repeats(self, other: Env) -> bool:
        """Whether two entries ask for the same thing. An object may hold arrays, so it equals only itself."""
        same_objects = _is_same(self.id, other.id) and _is_same(self.data, other.data)
        ours, theirs = (dataclasses.replace(env, id=None, data=None) for env in (self, other))
        return same_objects and ours == theirs


@dataclasses.dataclass(frozen=True)
class Contender:
    """An agent to hold against the baseline.

    Attributes:
        task: its auxiliary tasks: a spec, a task or a sum.
        main, encoder, optimizer: by default the study's.
        name: what tables call it; by default its spec.
        agent: settings of its own.
        grid: lists of values by key. Each combination is a contender. A key is an agent setting, an option
            of the tasks, or ``weight``; ``LABEL.key`` names one task in a sum, and ``agent.key`` the agent.
    """

    task: Any = ()
    main: Any = None
    encoder: Any = None
    name: str | None = None
    agent: AgentSettings = dataclasses.field(default_factory=dict)
    grid: Grid = dataclasses.field(default_factory=dict)
    optimizer: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "agent", _as_dict(self.agent))


@dataclasses.dataclass(frozen=True)
class Pretrain:
    """A stage before a study's agents train. Each contender's tasks, and the baseline's, first train an encoder alone.

    Every agent of that contender and seed then starts from that encoder, and learns with the main task alone.

    Attributes:
        env: where random play takes place. Its observations must be like those of the study's envs.
        agent: settings for this stage alone.
        data: a dataset that takes the place of random play. ``env`` may then be left out.
    """

    env: Any = None
    steps: int = 80_000
    agent: AgentSettings = dataclasses.field(default_factory=dict)
    data: Any = None

    def __post_init__(self) -> None:
        if self.env is None and self.data is None:
            raise UsageError("pretrain needs an env to play, or data to learn from")
        object.__setattr__(self, "agent", _as_dict(self.agent))
        require_count("the steps of pretraining", self.steps, most=2**62)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    """Every contender and the baseline, on every env, for every seed.

    Attributes:
        envs: ids, any objects that ``train`` takes as an env, or ``Env`` objects.
        contenders: specs, tasks, sums, or ``Contender`` objects.
        controls: further contenders, which stay when ``--task`` replaces the others.
        alone: each contender's tasks train without the main task, on hosts where nothing acts.
        score: the metric that standings rank; by default each host's own, which for an agent is the final return.
        baseline: further settings for the baseline alone, such as its tuned learning rate.
        pretrain: a stage of pretraining before the agents train, or a dict of its fields.
        seeds: how many, counting from 0; or the seeds themselves.
        hosts: the names of the hosts to run on. Each takes those of the envs and settings that suit it.
        main: the task on which agents act; by default each host's own. Alone, it is the baseline.
        encoder, optimizer, encoder_from, data: as in ``train``, for every agent. With ``data``, the env is by
            default the one that the dataset names.
        agent: settings for every run, which an env's and then a contender's override.
        grid: as a contender's, for all of them. Each combination of agent settings has a baseline of its own.
        fit_to_steps: cut the default warm-up, exploration and target period to at most a quarter, a half and
            a tenth of the steps, so that a study made for long runs still trains in short ones.
    """

    envs: Sequence[Any] = _USUAL_ENVS
    # Quantile's cost grows with the square of its heads, and its usual 200 would take much of the time.
    contenders: Sequence[Any] = (
        "ensemble",
        "rem",
        "random_cumulants",
        "multi_policy",
        "multi_discount",
        "quantile(heads=20)",
        "categorical",
    )
    controls: Sequence[Any] = ()
    seeds: int | Sequence[int] = 5
    steps: int = 50_000
    hosts: Sequence[str] = STUDY_HOSTS
    main: Any = None
    encoder: Any = None
    optimizer: Any = None
    encoder_from: str | os.PathLike[str] | None = None
    data: Any = None
    agent: AgentSettings = dataclasses.field(default_factory=dict)
    grid: Grid = dataclasses.field(default_factory=dict)
    fit_to_steps: bool = False
    alone: bool = False
    score: str | None = None
    baseline: AgentSettings = dataclasses.field(default_factory=dict)
    pretrain: Pretrain | None = None
    name: str = "Comparison"

    def __post_init__(self) -> None:
        if self.data is not None and self.envs is _USUAL_ENVS:
            object.__setattr__(self, "envs", Env())
        if _is_gymnax_pair(self.envs):
            object.__setattr__(self, "envs", Env(self.envs))
        if isinstance(self.pretrain, Mapping):
            object.__setattr__(self, "pretrain", Pretrain(**self.pretrain))
        if self.pretrain and self.encoder_from:
            raise UsageError(
                "the agents' encoders come either from pretrain or from encoder_from. Give one of the two."
            )
        for name in ("envs", "contenders", "controls", "hosts"):
            value = getattr(self, name)
            alone = isinstance(value, str) or hasattr(value, "terms") or not hasattr(value, "__iter__")
            object.__setattr__(self, name, (value,) if alone else tuple(value))
        object.__setattr__(self, "agent", _as_dict(self.agent))
        object.__setattr__(self, "baseline", _as_dict(self.baseline))
        require_count("steps", self.steps, most=2**62)
        if not isinstance(self.seeds, Sequence):
            require_count("seeds", self.seeds, most=10_000)
        for seed in self.seed_list:
            require_count("each seed", seed, least=0, most=2**62)
        if not 0 < len(self.seed_list) == len(set(self.seed_list)):
            raise UsageError(f"seeds must be a count, or a list with none repeated, not {self.seeds!r}")
        if not (self.envs and self.hosts):
            raise UsageError("a study needs at least one env, such as CartPole-v1, and one host")

    @property
    def seed_list(self) -> list[int]:
        return list(self.seeds if isinstance(self.seeds, Sequence) else range(self.seeds))

    @property
    def env_list(self) -> list[Env]:
        envs = [env if isinstance(env, Env) else Env(env) for env in self.envs]
        return [env for i, env in enumerate(envs) if not any(map(env.repeats, envs[:i]))]

    @property
    def contender_list(self) -> list[Contender]:
        return [each if isinstance(each, Contender) else Contender(each) for each in (*self.contenders, *self.controls)]

    def overridden(self, settings: AgentSettings = None, **changes: Any) -> Study:
        """This study with the changes that are not None. ``steps`` and ``settings`` outrank each env's own."""
        changes = {name: value for name, value in changes.items() if value is not None}
        study = dataclasses.replace(self, **changes)
        given = _as_dict(settings or {})
        if isinstance(changes.get("seeds"), int) and isinstance(self.seeds, Sequence):
            # So that more seeds extend the study's own, and fewer are some of them.
            seeds = itertools.chain(self.seeds, itertools.count(max(self.seeds) + 1))
            study = dataclasses.replace(study, seeds=list(itertools.islice(seeds, changes["seeds"])))
        known = {env.label: env for env in self.env_list if "envs" in changes}
        # So that one env of a suite keeps its steps and scores when it is picked out by name.
        envs = [known.get(env, Env(env)) if isinstance(env, str) else env for env in study.envs]
        envs = [env if isinstance(env, Env) else Env(env) for env in envs]
        envs = [
            dataclasses.replace(
                env,
                steps=None if "steps" in changes else env.steps,
                agent={name: value for name, value in env.agent.items() if name not in given},
                baseline={name: value for name, value in env.baseline.items() if name not in given},
            )
            for env in envs
        ]
        baseline = {name: value for name, value in study.baseline.items() if name not in given}
        return dataclasses.replace(study, envs=envs, agent=study.agent | given, baseline=baseline)


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (isinstance(first, str) and isinstance(second, str) and first == second)


def _is_gymnax_pair(envs: Any) -> bool:
    """``gymnax.make`` gives an env and its params, which are not two envs."""
    return isinstance(envs, tuple) and len(envs) == 2 and hasattr(envs[1], "max_steps_in_episode")


def _as_dict(settings: AgentSettings) -> dict[str, Any]:
    if isinstance(settings, HostSettings):
        return settings.given()
    if not isinstance(settings, Mapping):
        raise UsageError(f"agent settings must be a Settings, or a table of keys and values, not {settings!r}")
    return {name: value for name, value in settings.items() if value is not None}


def suites() -> list[str]:
    """The names of the studies that ship with auxtasks."""
    return sorted(path.name.removesuffix(".toml") for path in _SUITES.iterdir())


def load_study(source: str | os.PathLike[str]) -> Study:
    """A study from a TOML file, or a suite by its name."""
    path: Any = Path(source).expanduser()
    if not path.is_file():
        if str(source) not in suites():
            raise UsageError(unknown("study", str(source), suites()) + " Or give an existing .toml file.")
        path = _SUITES / f"{source}.toml"
    elif path.stat().st_size > _MOST_BYTES:
        raise UsageError(f"{path} is over 1 MB, which is too large for a study")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if not table:
            raise UsageError("it is empty. A study lists its envs and contenders")
        return _study({"name": Path(path.name).stem} | table)
    except UnicodeDecodeError:
        raise UsageError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f'{source} is not TOML: {error}. Text goes in straight quotes: main = "q"') from None
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from None


def _study(table: dict[str, Any]) -> Study:
    for key, kind in (("envs", Env), ("contenders", Contender), ("controls", Contender)):
        entries = table.get(key, [])
        entries = entries if isinstance(entries, list) else [entries]
        for number, entry in enumerate(entries):
            if not isinstance(entry, str | dict):
                raise UsageError(f"each of {key} must be a string or a table, not {entry!r}")
            entries[number] = entry.strip() if isinstance(entry, str) else _build(kind, f"{key}[{number + 1}]", entry)
        table |= {key: entries} if key in table else {}
    if "pretrain" in table:
        table["pretrain"] = _build(Pretrain, "pretrain", table["pretrain"])
    return _build(Study, "the study", table)


def _options(where: str, table: Any) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table of keys and values, not {table!r}")
    options = {key.replace("-", "_"): plain(value) for key, value in table.items()}
    if len(options) < len(table):
        raise UsageError(f"{where} gives a key twice, once with hyphens")
    return options


def _require_no_study_keys(where: str, keys: Iterable[str]) -> None:
    for key in keys:
        if key in options_of(Study) and key not in DefaultSettings.declared:
            raise UsageError(f"{where} has {key}, which is the whole study's. Move it above the first [table].")


def _build[T](kind: type[T], where: str, table: Any) -> T:
    options = _options(where, table)
    strangers = [key for key in options if key not in options_of(kind)]
    _require_no_study_keys(where, strangers)
    for key, value in options.items():
        # A file can hold no optax optimiser, so its ``optimizer`` can only be the setting.
        if key in DefaultSettings.declared and key in (*strangers, "optimizer"):
            raise UsageError(f"{where} has {key}, which is the agent's. Write agent.{key}.")
        if key in _NAMED_IN_A_FILE and key not in strangers and not isinstance(value, str):
            raise UsageError(f"{where}: {key} must be text in quotes, not {value!r}")
    for key in ("agent", "baseline"):
        if key in options:
            options[key] = _options(f"the {key} of {where}", options[key])
            _require_no_study_keys(f"the {key} of {where}", options[key])
    if "grid" in options:
        options["grid"] = _flattened(options["grid"])
    return construct(kind, Call(1, where, options))


def _flattened(grid: Any) -> Any:
    """TOML reads ``rem.heads`` as a table within a table."""
    if not isinstance(grid, dict):
        return grid
    flat: dict[str, Any] = {}
    for key, value in grid.items():
        flat |= {f"{key}.{name}": x for name, x in value.items()} if isinstance(value, dict) else {key: value}
    return {key.replace("-", "_"): plain(value) for key, value in flat.items()}


def plain(value: Any) -> Any:
    """Lists as tuples, and ``1e5`` as a whole number."""
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) >= 1000 else value
