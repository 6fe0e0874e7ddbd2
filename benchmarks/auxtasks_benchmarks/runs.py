"""A comparison's variants and their runs, as plain records. Nothing here imports jax."""

from __future__ import annotations

import dataclasses
import json
from typing import Any, Literal

import numpy as np

from auxtasks.host import RunConfig, SeedResult
from auxtasks.output import to_json


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """One seed's result. A metric that is not defined is None.

    Attributes:
        task: the contender's name; for the baseline, the main task's spec.
        curves: by metric, a list of steps or times and a list of values.
        warnings: whatever was logged while it ran, such as that a task sent no gradient.
        versions, device: the packages and the device that made it. Format 1 did not record them for each run.
        features: an agent's at the end, on up to 512 of the probe states.
        encoder: the final encoder's arrays, where a later stage of the study starts from them.
    """

    host: str
    env: str
    task: str
    baseline: bool
    seed: int
    status: Literal["ok", "failed"] = "ok"
    error: str | None = None
    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    curves: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    warnings: list[str] | None = None
    versions: dict[str, str] | None = dataclasses.field(default=None, repr=False)
    device: str | None = None
    features: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    encoder: dict[str, np.ndarray] | None = dataclasses.field(default=None, repr=False, compare=False)

    def summary(self) -> dict[str, Any]:
        """The run as it is stored and printed."""
        absent = [name for name in ("warnings", "versions", "device") if not getattr(self, name)]
        return {name: value for name, value in vars(self).items() if name not in ("features", "encoder", *absent)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Variant:
    """One contender, or one baseline, on one host and env.

    Attributes:
        against: the name of its baseline, which for a baseline is its own. It is empty if there is none.
        contender: its name without its grid point. If this is empty, that is ``name``.
        swept: its grid point, which is the value of each option or setting that the study swept.
        folder: where its runs are stored, within the study's folder.
        flow: the host, env and name of the variant that follows the same tasks exactly, if there is one.
        after: the key of the variant whose encoders it starts from, seed by seed, if there is one.
        scores: the scores that normalise to 0 and 1, if they are known.
        device: ``cpu`` or ``gpu``, where all its runs are made. It is empty if format 1 stored them.
        is_first_stage: other variants start from its encoders.
        probes: a digest of the states on which its features are measured.
        description: its identity, as plain values.
        config: what to run. It is not stored, so a variant that was read from a folder has none.
    """

    host: str
    env: str
    name: str
    against: str
    steps: int
    contender: str = ""
    swept: dict[str, Any] = dataclasses.field(default_factory=dict)
    folder: str = ""
    flow: tuple[str, str, str] | None = None
    after: tuple[str, str, str] | None = None
    scores: tuple[float, float] | None = None
    device: str = ""
    is_first_stage: bool = False
    probes: str = ""
    description: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    config: RunConfig | None = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.host, self.env, self.name

    @property
    def baseline(self) -> bool:
        return self.name == self.against

    def named(self, run: Run) -> Run:
        """A run under this variant's names."""
        return dataclasses.replace(run, host=self.host, env=self.env, task=self.name, baseline=self.baseline)

    def run(self, result: SeedResult, **details: Any) -> Run:
        """A host's result as a run of this variant, holding the same plain values as it will once it is stored."""
        if result.error:
            details |= {"status": "failed", "error": f"{type(result.error).__name__}: {result.error}"}
        return Run(
            host=self.host,
            env=self.env,
            task=self.name,
            baseline=self.baseline,
            seed=result.seed,
            metrics=json.loads(to_json(result.metrics)),
            curves=json.loads(to_json(result.curves)),
            features=result.features,
            encoder=result.encoder if self.is_first_stage else None,
            **details,
        )
