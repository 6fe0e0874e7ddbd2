"""Read comparisons and single runs back from their folders, and join them."""

from __future__ import annotations

import collections
import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from auxtasks import HostMetrics, UsageError
from auxtasks.folders import read_manifest
from auxtasks.identity.format1 import upgraded
from auxtasks.identity.pooling import is_baseline_of, same_problem, same_run
from auxtasks_benchmarks import storage
from auxtasks_benchmarks.comparison import Comparison
from auxtasks_benchmarks.runs import Run, Variant
from auxtasks_hosts.training.results import read_training


def load_comparison(*folders: str | os.PathLike[str]) -> Comparison:
    """The runs in folders that ``compare`` or ``train`` wrote, even if a study is not yet finished.

    Envs or contenders that share a name and differ in their settings or code are numbered, and never pooled.
    """
    paths = list(dict.fromkeys(Path(folder).expanduser().resolve() for folder in folders))
    if not paths:
        raise UsageError("give at least one folder that `compare` or `train` wrote")
    parts = [_read(path) for path in paths]
    return parts[0] if len(parts) == 1 else _joined(parts)


def _read(folder: Path) -> Comparison:
    manifest = read_manifest(folder)
    if manifest["kind"] not in ("compare", "train"):
        raise UsageError(f"{folder} was made by `{manifest['kind']}`. Give folders that `compare` or `train` wrote.")
    try:
        return _study(folder) if manifest["kind"] == "compare" else _training(folder, manifest)
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder} is unfinished or damaged ({error}). Run its command again.") from None


def _study(folder: Path) -> Comparison:
    contents = storage.read_contents(folder)
    stored = [storage.read_run(folder, variant, seed) for variant in contents.variants for seed in contents.seeds]
    runs = [run for run in stored if run]
    notes = contents.notes
    if len(runs) < len(stored):
        notes = [*notes, f"{len(stored) - len(runs):,} runs of {contents.name} have not finished, and are left out."]
    return Comparison(contents.name, contents.hosts, contents.variants, runs, notes, folder)


def _training(folder: Path, manifest: dict[str, Any]) -> Comparison:
    description = upgraded(manifest["settings"])
    summary, result = read_training(folder, description)
    has_tasks = list(description["tasks"]) != [description["main"]]
    metrics = HostMetrics(title=description["host"].upper())
    scores = summary.get("reference_returns")
    if "eval_return" not in summary:
        score = "goal_transfer" if "goal_transfer" in result.metrics else None
        metrics = HostMetrics(title="Pretraining", score=score, curve=None, overview=("feature_rank", "feature_norm"))
        scores = (0, 1)
    variant = Variant(
        host=description["host"],
        env=summary["env"],
        name=summary["tasks"],
        against="" if has_tasks else summary["tasks"],
        steps=summary["steps"],
        scores=scores and tuple(scores),
        device=manifest.get("device", "").partition(" ")[0],
        description=description,
    )
    run = variant.run(result, versions=manifest["versions"], device=manifest.get("device"))
    return Comparison(folder.name, {variant.host: metrics}, [variant], [run], [], folder)


class _Names:
    """Gives each distinct thing its own name, numbered from the second use on."""

    def __init__(self, same: Callable[[Variant, Variant], bool]) -> None:
        self._same = same
        self._seen: dict[tuple[str, str], list[dict[str, list[Variant]]]] = collections.defaultdict(list)

    def of(self, host: str, name: str, by_env: dict[str, Variant]) -> str:
        """Two things are one if they agree on every env that both have."""
        known = self._seen[host, name]

        def agrees(earlier: dict[str, list[Variant]]) -> bool:
            return all(self._same(each, variant) for env, variant in by_env.items() for each in earlier.get(env, ()))

        number = next((i for i, earlier in enumerate(known) if agrees(earlier)), len(known))
        if number == len(known):
            known.append({})
        for env, variant in by_env.items():
            versions = known[number].setdefault(env, [])
            if all(_without_seed(each) != _without_seed(variant) for each in versions):
                versions.append(variant)
        return f"{name} #{number + 1}" if number else name


def _without_seed(variant: Variant) -> dict[str, Any]:
    return variant.description | {"seed": 0, "format1": "format1" in variant.description}


def _are_comparable(first: Variant, second: Variant) -> bool:
    devices = {first.device, second.device} - {""}
    return first.steps == second.steps and len(devices) < 2 and same_problem(first.description, second.description)


def _joined(parts: list[Comparison]) -> Comparison:
    env_names = _Names(_are_comparable)
    names = _Names(lambda a, b: same_run(a.description, b.description))
    variants: dict[Any, Variant] = {}
    runs: dict[Any, Run] = {}
    for part in parts:
        for original, variant in zip(part.variants, _renamed(part, env_names, names), strict=True):
            earlier = variants.setdefault(variant.key, variant)
            variants[variant.key] = dataclasses.replace(earlier, against=earlier.against or variant.against)
            for run in part.runs_of(*original.key, "failed"):
                runs.setdefault((variant.key, run.seed), run)
            runs |= {(variant.key, run.seed): run for run in part.runs_of(*original.key)}
    for key, variant in variants.items():
        if not variant.against:
            variants[key] = dataclasses.replace(variant, against=_baseline_of(variant, list(variants.values())))

    hosts: dict[str, HostMetrics] = {}
    for part in parts:
        for host, metrics in part.hosts.items():
            if hosts.setdefault(host, metrics).score != metrics.score:
                scores = f"{hosts[host].score} and {metrics.score}"
                raise UsageError(
                    f"these folders rank the {host} host by different scores, {scores}. Report them apart."
                )
    notes = [note for part in parts for note in part.notes]
    if variants.keys() - {variant.key for part in parts for variant in part.variants}:
        notes.append("A numbered name, such as #2, differs from its namesake in its settings, steps, code or device.")
    name = ", ".join(dict.fromkeys(part.name for part in parts[:4]))
    return Comparison(
        f"{name}, ..." if len(parts) > 4 else name,
        hosts,
        list(variants.values()),
        [variants[key].named(run) for (key, _), run in runs.items()],
        list(dict.fromkeys(notes)),
    )


def _renamed(part: Comparison, env_names: _Names, names: _Names) -> list[Variant]:
    """One folder's variants, under names that clash with no different variant of another folder."""
    envs: dict[tuple[str, str], str] = {}
    by_name: dict[tuple[str, str], dict[str, Variant]] = collections.defaultdict(dict)
    for variant in part.variants:
        # An env's first variant is a baseline. A contender that changes the env says so in its name.
        if (variant.host, variant.env) not in envs:
            envs[variant.host, variant.env] = env_names.of(variant.host, variant.env, {"": variant})
        by_name[variant.host, variant.name][envs[variant.host, variant.env]] = variant
    contenders = {key: names.of(*key, by_env) for key, by_env in by_name.items()}

    def new_key(host: str, env: str, name: str) -> tuple[str, str, str]:
        return host, envs.get((host, env), env), contenders.get((host, name), name)

    renamed = []
    for variant in part.variants:
        _, env, name = new_key(*variant.key)
        against = contenders.get((variant.host, variant.against), "")
        flow = variant.flow and new_key(*variant.flow)
        renamed.append(dataclasses.replace(variant, env=env, name=name, against=against, flow=flow, after=None))
    return renamed


def _baseline_of(variant: Variant, candidates: list[Variant]) -> str:
    """The name of the agent that differs from this one only in having no auxiliary task, if there is one."""
    for candidate in candidates:
        same_env = (candidate.host, candidate.env) == (variant.host, variant.env)
        if same_env and is_baseline_of(candidate.description, variant.description):
            return candidate.name
    return ""
