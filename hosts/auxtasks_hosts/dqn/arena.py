"""An env made ready for training: all that runs on it share, whatever their tasks and seeds."""

import numpy as np

from auxtasks import Registry
from auxtasks_hosts.dqn import limits
from auxtasks_hosts.dqn.envs import EnvLike, JaxEnv, make_env
from auxtasks_hosts.dqn.fused_loop import FusedLoop
from auxtasks_hosts.dqn.host_loop import HostLoop
from auxtasks_hosts.dqn.loop import Loop
from auxtasks_hosts.dqn.replay import Ring, Windows
from auxtasks_hosts.dqn.schedule import Stream, derive
from auxtasks_hosts.dqn.settings import OF_THE_ENV, Settings

SAMPLE_SIZE = 512
MOST_PROBED_STATES = 4096

_last_sample: tuple[object, Windows] | None = None


class Arena:
    """An env with the agent's settings for it.

    Attributes:
        given: the settings that the user chose.
        settings: with the env family's defaults filled in.
        sample: transitions of random play, always from the same seed.
        probes: the stacks on which representations are measured.
        probes_every_state: whether these are a finite MDP's states, in order.
    """

    def __init__(self, env: EnvLike, settings: Settings | None = None, registry: Registry | None = None) -> None:
        self.given = (settings or Settings()).given()
        self.env, self.settings = make_env(env, settings or Settings(), registry)
        self.loop: type[Loop] = FusedLoop if isinstance(self.env, JaxEnv) else HostLoop
        self.ring = Ring(self.settings.replay_size, self.settings.num_envs, self.settings.frame_stack)
        self.replay_bytes = self.ring.bytes_needed(self.env, self.loop.frames_per_slot)

        limits.require_room_to_sample(self.env, self.settings, SAMPLE_SIZE)
        self.sample = self._sample()
        self.probes, mdp = self.sample.frames[:, :-1], self.env.mdp
        self.probes_every_state = mdp is not None and mdp.num_states <= MOST_PROBED_STATES
        if mdp is not None and self.probes_every_state:
            self.probes = np.repeat(np.arange(1, mdp.num_states + 1, dtype=np.int32)[:, None], self.ring.depth, axis=1)

    def _sample(self) -> Windows:
        global _last_sample
        key = (self.env.name, self.env.details(), [getattr(self.settings, name) for name in OF_THE_ENV])
        # Only a compiled env is told apart by these, and only there does playing cost a compilation.
        if self.loop is FusedLoop and (last := _last_sample) and last[0] == key:
            return last[1]
        played = self.loop.random_play(self.env, self.ring.depth, derive(0, Stream.SAMPLE), envs=4, ticks=SAMPLE_SIZE)
        kept = np.random.default_rng(0).permutation(len(played.action))[:SAMPLE_SIZE]
        sample = Windows(*(column[kept] for column in played))
        _last_sample = (key, sample) if self.loop is FusedLoop else None
        return sample

    def require_room(self) -> None:
        """Refuse settings under which replay or the envs could not fit on this machine."""
        limits.require_room_to_play(self)
