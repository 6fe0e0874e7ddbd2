"""A fixed dataset: its transitions, and what is known of the env that they came from."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from auxtasks import UsageError
from auxtasks_hosts.data.columns import Columns, Masks, checked_columns, checked_masks, require_whole_numbers
from auxtasks_hosts.envs.catalogue import EnvLike
from auxtasks_hosts.envs.parts import Part
from auxtasks_hosts.envs.spaces import Spaces

_MOST_INFERRED = 2**18


@dataclasses.dataclass(frozen=True, kw_only=True)
class Origin:
    """The env on which ``collect`` made a dataset.

    Attributes:
        id: None if the env was given as an object.
        settings: those of the env's settings that decide its transitions.
        details: what ``Environment.details`` gave.
    """

    id: str | None
    family: str
    settings: Mapping[str, Any]
    details: Mapping[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Checked transitions, as ``collect`` and ``load_dataset`` give them.

    Attributes:
        name: what messages call it.
        columns: the arrays, under their D4RL names.
        spaces: the env's observations and actions, if the source states them.
        masks: the actions that the env's infos allowed, if they said.
    """

    name: str
    columns: Columns = dataclasses.field(repr=False)
    spaces: Spaces | None = None
    origin: Origin | None = None
    masks: Masks | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def of_arrays(
        cls, name: str, arrays: Mapping[str, Any], spaces: Spaces | None = None, origin: Origin | None = None
    ) -> Dataset:
        columns = checked_columns(arrays)
        return cls(name, columns, spaces, origin, checked_masks(arrays, len(columns.actions)))

    def __len__(self) -> int:
        return len(self.columns.actions)

    @property
    def ends(self) -> np.ndarray:
        """``[N]``: whether each step is the last of its episode."""
        return self.columns.terminals | self.columns.timeouts

    def episode_returns(self) -> np.ndarray:
        """The sum of each episode's rewards, whether it terminated or was cut."""
        starts = np.r_[0, np.flatnonzero(self.ends)[:-1] + 1]
        return np.add.reduceat(self.columns.rewards, starts, dtype=float)

    def env(self) -> EnvLike:
        """The env by which observations are read, if the user names none."""
        origin = self.origin
        if origin and origin.family not in ("gymnasium", "minigrid"):
            if origin.id is None:
                kind = "MDP" if origin.family == "tabular" else "env"
                raise UsageError(f"{self.name} was collected on your own {kind}. Pass it again, as env=...")
            return origin.id
        # An id that is not registered would have gymnasium import whatever module the file names.
        if origin and origin.id and origin.id.partition("(")[0] in gymnasium.registry:
            return origin.id
        with blaming(self.name):
            return self.spaces or self._inferred_spaces()

    def _inferred_spaces(self) -> Spaces:
        columns = self.columns
        limits = f"must lie from 0 to {_MOST_INFERRED:,} unless an env is given"
        make = functools.partial(Spaces, name="a dataset", mask_in_info=bool(self.masks))
        if columns.actions.ndim == 2:
            reaches = np.maximum(np.abs(columns.actions).max(axis=0), 1).tolist()
            make = functools.partial(make, num_actions=0, action_bounds=tuple((-reach, reach) for reach in reaches))
        else:
            require_whole_numbers("actions", columns.actions, 0, _MOST_INFERRED, f"an action {limits}")
            num_actions = self.masks.action_masks.shape[1] if self.masks else int(columns.actions.max()) + 1
            make = functools.partial(make, num_actions=num_actions)
        obs = columns.observations
        most = int(max(obs.max(), columns.next_observations.max()))
        if obs.size == len(obs) and obs.dtype.kind != "f":
            for key in ("observations", "next_observations"):
                require_whole_numbers(key, getattr(columns, key), 0, _MOST_INFERRED, f"a state's number {limits}")
            return make(kind="states", most=most)
        if obs.dtype == np.uint8:
            part = Part(kind="bytes", shape=obs.shape[1:], most=255 if most > 1 else 1).having_seen(most)
            return make(kind="bytes", shape=part.shape, most=part.most, parts=(part,) if part.seen_below else ())
        return make(kind="floats", shape=obs.shape[1:] or (1,))


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    """Say which dataset an error is about."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"cannot use {name}: {error}") from None
