"""An encoder that a finished run has stored, from which another run can start."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from auxtasks import UsageError
from auxtasks.folders import read_manifest
from auxtasks.identity.format1 import upgraded
from auxtasks_hosts.envs.settings import OF_OBSERVATIONS, EnvSettings, inherited_settings
from auxtasks_hosts.training.checkpoints import Checkpoints

Weights = dict[str, np.ndarray]
"""An encoder's arrays, by their paths within it."""

ARCHITECTURE = ("hidden", "conv_features", "layer_norm", "initializer")
WHAT_IT_SEES = (*OF_OBSERVATIONS, "frame_stack", "normalize_observations")


@dataclasses.dataclass(frozen=True)
class StoredEncoder:
    folder: Path
    description: dict[str, Any]
    weights: Weights

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> StoredEncoder:
        folder = Path(folder).expanduser().resolve()
        description = read_description(folder)
        with contextlib.closing(open_checkpoints(folder)) as checkpoints:
            arrays = checkpoints.load("learner")
        prefix = "params/encoder/"
        if description["agent"].get("separate_encoders"):
            prefix += "actor/"
        if description["agent"].get("head_hidden"):
            prefix += "base/"
        weights = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        return cls(folder, description, weights)

    def defaults(self, given: Mapping[str, Any], family: str) -> dict[str, Any]:
        """The settings that give a new run this encoder's architecture, and the observations that it was made for."""
        stored = {"conv_features": 0, "normalize_observations": False} | self.description["agent"]
        for name in (*ARCHITECTURE, "normalize_observations"):
            if name in given and not np.array_equal(given[name], stored[name]):
                raise UsageError(
                    f"the encoder in {self.folder} has {name}={stored[name]}, and the run asks for {given[name]}. "
                    "Leave that setting out. For layers on top of the encoder, use head_hidden."
                )
        names = [name for name in (*ARCHITECTURE, *WHAT_IT_SEES) if name not in EnvSettings.declared]
        kept = {name: stored[name] for name in (*names, "frame_stack") if name in stored}
        return kept | inherited_settings(stored, family, same_env=False)

    def encoder(self, given: Any) -> Any:
        """The ``encoder`` argument that rebuilds it."""
        stored = self.description["encoder"]
        if stored == "own" and given is None:
            raise UsageError(f"{self.folder} was trained with your own encoder. Pass it again, as encoder=...")
        if stored != "own" and given is not None:
            raise UsageError(f"the encoder's architecture comes from {self.folder}, so give no encoder as well")
        return given if stored == "own" else stored


def read_description(folder: Path) -> dict[str, Any]:
    manifest = read_manifest(folder)
    if manifest["kind"] != "train":
        raise UsageError(f"{folder} was made by `{manifest['kind']}`. Give the folder of one training run.")
    return upgraded(manifest["settings"])


def open_checkpoints(folder: Path) -> Checkpoints:
    if not any(path.name.isdigit() for path in folder.glob("checkpoints/*")):
        raise UsageError(f"{folder} has no checkpoint yet")
    return Checkpoints(folder / "checkpoints", read_only=True)
