"""Running copies of a gymnasium env."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from auxtasks import RunFailed, UsageError
from auxtasks_hosts.envs.base import Episodes, StepResult
from auxtasks_hosts.envs.checks import PartCheck, checked_reset, checked_step, describe_exception
from auxtasks_hosts.envs.masks import MASK_KEY, as_flags

if TYPE_CHECKING:
    from auxtasks_hosts.envs.gymnasium_env import GymnasiumEnv


class GymnasiumEpisodes(Episodes):
    """A plain loop over envs. It is faster than gymnasium's vector env, and has no autoreset modes.

    Whatever an env raises, or gives that is wrong, ends in a ``RunFailed`` that names it.
    """

    kind: GymnasiumEnv

    def __init__(self, kind: GymnasiumEnv, seeds: Sequence[int], **options: Any) -> None:
        self.kind = kind
        self._frames = _FrameWriter(kind, len(seeds))
        self._envs: list[gymnasium.Env] = []
        try:
            for _ in seeds:
                self._envs.append(self._another_copy(options))
            if len({id(env.unwrapped) for env in self._envs}) < len(seeds):
                raise UsageError(f"{kind.name} gave the same env twice. It must make a new one at each call.")
            self.first = self._begin(seeds)
        except BaseException:
            self.close()
            raise

    @property
    def has_seen_a_mask(self) -> bool:
        return self._frames.has_seen_a_mask

    def _another_copy(self, options: Any) -> gymnasium.Env:
        try:
            return self._call("constructor", self.kind.make, **options)
        except RunFailed as error:
            if not self._envs:
                raise
            raise RunFailed(f"{error}. If only one copy of it can run at a time, use --num-envs 1.") from error

    def _reset(self, copy: int, **options: Any) -> tuple[Any, Any]:
        return checked_reset(self._call("reset", self._envs[copy].reset, **options))

    def _begin(self, seeds: Sequence[int]) -> np.ndarray:
        try:
            for i, seed in enumerate(seeds):
                self._frames.write(i, *self._reset(i, seed=int(seed)))
            return self._require_an_action(self._frames.read())
        except UsageError as error:
            raise self._broken(error) from None

    def step(self, actions: np.ndarray) -> StepResult:
        try:
            return self._step(actions)
        except UsageError as error:
            raise self._broken(error) from None

    def _step(self, actions: np.ndarray) -> StepResult:
        count = len(self._envs)
        reward, terminated, ended = np.empty(count, np.float32), np.empty(count, bool), np.empty(count, bool)
        finished = []
        for i, (env, action) in enumerate(zip(self._envs, self.kind.actions.for_each_env(actions), strict=True)):
            obs, reward[i], terminal, truncated, info = checked_step(self._call("step", env.step, action))
            self._frames.write(i, obs, info)
            terminated[i] = terminal
            ended[i] = terminal or truncated
            if terminal or truncated:
                # The reset may overwrite the arrays that the step gave, but they have been copied by now.
                self._frames.write(count + i, *self._reset(i))
                finished.append(i)
        current = frame = self._frames.read()
        if finished:
            current = self._frames.read_after_resets(finished)
        return StepResult(frame, reward, terminated, ended, self._require_an_action(current))

    def _call(self, what: str, method: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except Exception as error:
            raise RunFailed(f"the {what} of the env {self.kind.name} raised {describe_exception(error)}") from error

    def _require_an_action(self, frames: np.ndarray) -> np.ndarray:
        if self.kind.masks_actions and not self.kind.stated_mask(frames).any(axis=-1).all():
            raise UsageError("its action_mask allows no action, though the episode has not ended")
        return frames

    def _broken(self, cause: UsageError) -> RunFailed:
        return RunFailed(f"the env {self.kind.name} is at fault: {cause}")

    def picture(self, frame: np.ndarray) -> np.ndarray:
        if self._envs[0].render_mode != "rgb_array":
            return super().picture(frame)
        try:
            return np.asarray(self._envs[0].render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise UsageError(f"cannot draw {self.kind.name}: {error}") from None

    def close(self) -> None:
        for env in self._envs:
            env.close()


class _FrameWriter:
    """Gathers what N envs show, and checks and packs it for all of them at once.

    Row i holds where env i arrived, and row N + i the first observation of its next episode.
    """

    def __init__(self, kind: GymnasiumEnv, count: int) -> None:
        self._kind = kind
        self._count = count
        self._columns = [(check, check.empty(2 * count)) for check in map(PartCheck, kind.layout.views)]
        self._allowed = np.ones((2 * count, kind.num_actions if kind.appended_mask else 0), bool)
        self.has_seen_a_mask = False

    def write(self, row: int, obs: Any, info: Any) -> None:
        for check, column in self._columns:
            column[row] = check.value_in(obs)
        mask = info.get(MASK_KEY) if info and isinstance(info, Mapping) else None
        if self._kind.appended_mask:
            self.has_seen_a_mask |= mask is not None
            self._allowed[row] = True if mask is None else self._kind.actions.allowed(as_flags(mask).ravel())
        elif mask is not None and not (self._kind.masks_actions or self._kind.ignores_masks):
            raise UsageError(
                "an info holds an action_mask, but none did when the env was tried before training. "
                "Give one in the info of reset too, even if it allows every action."
            )

    def read(self) -> np.ndarray:
        return self._frames(np.arange(self._count))

    def read_after_resets(self, finished: list[int]) -> np.ndarray:
        rows = np.arange(self._count)
        rows[finished] += self._count
        return self._frames(rows)

    def _frames(self, rows: np.ndarray) -> np.ndarray:
        values = []
        for check, column in self._columns:
            values.append(column.take(rows, axis=0))
            check.check(values[-1])
        plain = self._kind.layout.pack_values(values)
        return self._kind.with_mask(plain, self._allowed[rows]) if self._kind.appended_mask else plain
