"""A study's folder: its plan, and the result of each run."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from auxtasks.errors import UsageError
from auxtasks.folders import FORMAT, MANIFEST, replacing, write_json
from auxtasks.host import HostMetrics
from auxtasks.identity.descriptions import Description
from auxtasks.identity.format1 import recorded, upgraded
from auxtasks.output import to_json
from auxtasks_benchmarks.runs import Run, Variant

PLAN = "plan.json"
_FINGERPRINTS = "fingerprints.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contents:
    """What ``plan.json`` holds.

    Attributes:
        hosts: by name, how reports show each host. A study can then be reported where its hosts are not installed.
        superseded: earlier versions of the variants, from before their code changed. Their runs stay in the folder.
    """

    name: str = ""
    seeds: list[int] = dataclasses.field(default_factory=list)
    hosts: Mapping[str, HostMetrics] = dataclasses.field(default_factory=dict)
    variants: list[Variant] = dataclasses.field(default_factory=list)
    superseded: list[Variant] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)


def folder_name(variant: Variant, mark: str) -> str:
    """The words in a variant's folder name are for browsing, and the ``mark`` tells variants apart."""
    words = re.sub(r"[^A-Za-z0-9]+", "_", f"{variant.env} {variant.name}").strip("_")[:80]
    return f"{variant.host}/{words}-{mark}"


def seed_folder(root: Path, variant: Variant, seed: int) -> Path:
    """Where one run keeps its log and its checkpoints. Its result lies beside that folder."""
    return root / variant.folder / f"seed{seed}"


def read_contents(root: Path) -> Contents:
    try:
        plan = json.loads((root / PLAN).read_bytes())
        if "format" not in plan:
            plan = _upgraded_plan(plan)
        return Contents(
            name=plan["name"],
            seeds=plan["seeds"],
            hosts={name: HostMetrics(**metrics) for name, metrics in plan["hosts"].items()},
            variants=[_read_variant(root, each) for each in plan["variants"]],
            superseded=[_read_variant(root, each) for each in plan["superseded"]],
            notes=plan["notes"],
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{root / PLAN} is missing or damaged ({error}), so the study cannot be read.") from None


def write_contents(root: Path, contents: Contents) -> None:
    def stored(variant: Variant) -> dict[str, Any]:
        return {name: value for name, value in vars(variant).items() if name != "config"}

    plan = vars(contents) | {
        "hosts": {name: vars(metrics) for name, metrics in contents.hosts.items()},
        "variants": [stored(variant) for variant in contents.variants],
        "superseded": [stored(variant) for variant in contents.superseded],
    }
    write_json(root / PLAN, {"format": FORMAT} | plan)


def _read_variant(root: Path, stored: dict[str, Any]) -> Variant:
    keys: dict[str, Any] = {name: tuple(stored[name]) for name in ("flow", "after") if stored.get(name)}
    variant = Variant(**stored | keys)
    if not re.fullmatch(r"\w+/[\w-]+", variant.folder):
        raise ValueError(f"{variant.folder!r} is not the name of a variant's folder")
    if "format1" in variant.description:
        return variant
    # The plan is written before anything is compiled, so its fingerprints lack their numbers.
    fingerprints = variant.description.get("fingerprints", {}) | _fingerprints_of_runs(root / variant.folder)
    return dataclasses.replace(variant, description=variant.description | {"fingerprints": fingerprints})


def _fingerprints_of_runs(folder: Path) -> Description:
    if (folder / _FINGERPRINTS).exists():
        return json.loads((folder / _FINGERPRINTS).read_bytes())
    unfinished = min(folder.glob(f"seed*/{MANIFEST}"), default=None)
    return json.loads(unfinished.read_bytes())["settings"].get("fingerprints", {}) if unfinished else {}


def write_fingerprints(root: Path, variant: Variant, fingerprints: Description) -> None:
    (root / variant.folder).mkdir(parents=True, exist_ok=True)
    write_json(root / variant.folder / _FINGERPRINTS, fingerprints, indent=None)


def write_run(root: Path, variant: Variant, run: Run) -> None:
    path = seed_folder(root, variant, run.seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    if run.features is not None:
        with replacing(path.with_suffix(".npy")) as partial, partial.open("wb") as file:
            np.save(file, run.features)
    if run.encoder is not None:
        with replacing(path.with_suffix(".npz")) as partial, partial.open("wb") as file:
            np.savez(file, **run.encoder)  # type: ignore[arg-type]
    write_json(path.with_suffix(".json"), run.summary(), indent=None)


def read_run(root: Path, variant: Variant, seed: int) -> Run | None:
    """The run, if it has ended, well or badly."""
    result = seed_folder(root, variant, seed).with_suffix(".json")
    features = result.with_suffix(".npy")
    if not result.exists():
        return None
    try:
        run = Run(**json.loads(result.read_bytes()), features=np.load(features) if features.exists() else None)
        if variant.is_first_stage and run.status == "ok":
            with np.load(result.with_suffix(".npz")) as encoder:
                run = dataclasses.replace(run, encoder=dict(encoder))
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"{result} or an array beside it is damaged ({error}). Remove it to run it again.") from None
    return variant.named(run)


def _upgraded_plan(plan: dict[str, Any]) -> dict[str, Any]:
    """A plan of format 1, in today's format."""
    variants = []
    for cell in plan["cells"]:
        kept = {name: cell[name] for name in ("host", "env", "name", "against", "steps")}
        variants.append(
            kept
            | {"scores": cell["scores"], "probes": cell["probes"], "description": upgraded(cell["description"])}
            | {"folder": folder_name(Variant(**kept), cell["identity"])}
            | {"flow": cell["flow"] and ["tabular", *cell["flow"]]}
        )
    hosts = {name: metrics for name, metrics in recorded()["hosts"].items() if name in {x["host"] for x in variants}}
    return plan | {"hosts": hosts, "variants": variants, "superseded": []}


def had_these_reporting_settings(stored: Variant, reporting: Description) -> bool:
    """Format 1 kept a variant's reporting settings nowhere but in the digest that names its folder."""
    description = stored.description["format1"]
    if "agent" not in description:
        return True
    settings = description["agent"] | {name: reporting[name] for name in ("eval_episodes", "eval_every", "log_every")}
    usual = recorded()["settings"]["gymnasium"]["checkpoint_every"]
    for period in (reporting["checkpoint_every"], usual):
        parts = (stored.env, stored.name, description, settings | {"checkpoint_every": period}, stored.steps)
        if stored.folder.endswith(hashlib.sha256(to_json(parts).encode()).hexdigest()[:10]):
            return True
    return False
