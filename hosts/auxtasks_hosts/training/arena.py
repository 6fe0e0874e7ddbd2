"""An env made ready for training: all that runs on it share, whatever their algorithms, tasks and seeds."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from auxtasks import Batch, HostSettings, Registry
from auxtasks.devices import on_device
from auxtasks.identity import Fingerprint
from auxtasks_hosts.data.batches import as_batch
from auxtasks_hosts.data.fixed_replay import FixedReplay
from auxtasks_hosts.data.loading import DataLike, load_dataset
from auxtasks_hosts.data.random_play import random_play
from auxtasks_hosts.data.replay import ReplayBuffer, Sequences
from auxtasks_hosts.envs.base import JaxEnv
from auxtasks_hosts.envs.catalogue import EnvLike, find_env, make_env
from auxtasks_hosts.envs.scores import reference_scores
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.envs.spaces import UnplayableEnv
from auxtasks_hosts.seeds import Stream, derive
from auxtasks_hosts.tabular.exact_metrics import MOST_STATES
from auxtasks_hosts.training import limits
from auxtasks_hosts.training.env_identity import env_fingerprint

SAMPLE_SIZE = 512

SettingsLike = HostSettings | Mapping[str, Any] | None

_last_play: tuple[object, Sequences] | None = None


def given_in(settings: SettingsLike) -> dict[str, Any]:
    return settings.given() if isinstance(settings, HostSettings) else dict(settings or {})


class Arena:
    """An env, with the settings that trainers on it will use.

    Attributes:
        source: what the env is made from.
        given: the settings that the user chose.
        env_settings: those of the env, with its family's defaults filled in.
        data: the dataset that takes replay's place, if there is one.
        sample: transitions of the dataset or of random play, always from the same seed.
            Tasks may set their scales from it.
        probes: the stacks of frames on which representations are measured.
        probes_every_state: whether these are a finite MDP's states, in order.
    """

    @on_device("cpu")
    def __init__(
        self,
        env: EnvLike,
        settings: SettingsLike = None,
        registry: Registry | None = None,
        data: DataLike | None = None,
    ) -> None:
        self.source = find_env(env, registry)
        self.given = given_in(settings)
        own = {name: value for name, value in self.given.items() if name in EnvSettings.declared}
        self.env_settings = EnvSettings(**own).resolved(self.source.family)
        self.env = make_env(self.source, self.env_settings)

        limits.require_room_to_sample(self.env, self.env_settings, SAMPLE_SIZE)
        self.data = None if data is None else FixedReplay(load_dataset(data), self.env, self.env_settings.frame_stack)
        played = self._sample()
        self.sample: Batch = jax.jit(functools.partial(as_batch, self.env, self.env_settings))(played)
        self.probes = played.frames[:, :-1]
        mdp = self.env.mdp
        self.probes_every_state = mdp is not None and mdp.num_states <= MOST_STATES
        if mdp is not None and self.probes_every_state:
            frames = np.arange(1, mdp.num_states + 1, dtype=np.int32)
            self.probes = np.repeat(frames[:, None], self.env_settings.frame_stack, axis=1)

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        return env_fingerprint(self.env)

    def refresh_fingerprint(self) -> None:
        """A Python env's code is never compiled, so an edit to it takes effect at once."""
        if not isinstance(self.env, JaxEnv):
            vars(self).pop("fingerprint", None)

    @functools.cached_property
    def reference_scores(self) -> tuple[float, float] | None:
        """The returns that normalise to 0 and to 1, if they are known."""
        return reference_scores(self.env.played_mdp or self.source.id, self.env_settings.time_limit)

    def _sample(self) -> Sequences:
        if self.data:
            return self.data.sample(derive(0, Stream.SAMPLE), SAMPLE_SIZE)
        if isinstance(self.env, UnplayableEnv):
            # A finished run is being opened without its dataset, and only the shapes are needed.
            return ReplayBuffer(1, 1, self.env_settings.frame_stack).blank(self.env, SAMPLE_SIZE, 1)
        return self._random_play()

    def _random_play(self) -> Sequences:
        global _last_play
        depth = self.env_settings.frame_stack
        # Playing a compiled env costs a compilation, which a worker would otherwise repeat for every contender.
        key = (self.fingerprint.code, depth) if isinstance(self.env, JaxEnv) else None
        if key and (last := _last_play) and last[0] == key:
            return last[1]
        played = random_play(self.env, depth, derive(0, Stream.SAMPLE), envs=4, steps=SAMPLE_SIZE)
        kept = np.random.default_rng(0).permutation(len(played.action))[:SAMPLE_SIZE]
        played = jax.tree.map(lambda column: column[kept], played)
        _last_play = (key, played) if key else None
        return played
