"""Fingerprints: enough about one part of a run, such as a task or an env, to tell whether it has changed."""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import platform
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from auxtasks.identity.digests import digest, file_digest
from auxtasks.identity.python_code import Inspection
from auxtasks.provenance import package_versions

Numbers = list[list[float | None]]
"""Summaries of some results, each as ``summarise`` gives it."""

ATTRIBUTE = "its attribute"
"""What the name of a value begins with, if it belongs to an object that was made for the inspection."""

_TOLERANCE = 2e-4


@dataclasses.dataclass(kw_only=True)
class Fingerprint:
    """One part of a run.

    Attributes:
        code: a digest of what the part computes. Equal digests mean equal code.
        made_with: a digest of the tools behind ``code``. Other tools may give the same code another digest.
        numbers: the part's results on fixed inputs, which decide in that case. They cost a compilation,
            so they may be a function that is called only when they are needed.
        data: by name, digests of the values and files that Python code reads.
        behaviour: by name, the results of Python code on fixed inputs, where they are repeatable.
    """

    code: str
    made_with: str
    numbers: Numbers | Callable[[], Numbers] | None = None
    data: dict[str, str] = dataclasses.field(default_factory=dict)
    behaviour: dict[str, Numbers] = dataclasses.field(default_factory=dict)

    def computed_numbers(self) -> Numbers | None:
        if callable(self.numbers):
            self.numbers = self.numbers()
        return self.numbers

    def to_json(self, with_numbers: bool = True) -> dict[str, Any]:
        fields = vars(self) | {"numbers": self.computed_numbers() if with_numbers else None}
        return {name: value for name, value in fields.items() if value not in (None, {})}

    def change_since(self, stored: Fingerprint) -> str | None:
        """What has changed since ``stored`` was taken, as the end of a sentence about this part."""
        if self.code != stored.code and (self.made_with == stored.made_with or not self._numbers_agree(stored)):
            return "computes something else"
        for name in sorted(self.data.keys() & stored.data.keys()):
            if self.data[name] != stored.data[name]:
                return f"depends on {name}, which has changed"
        for name in sorted(self.behaviour.keys() & stored.behaviour.keys()):
            if not numbers_agree(self.behaviour[name], stored.behaviour[name]):
                return f"gives other {name}"
        if self.code == stored.code and stored.numbers:
            self.numbers = stored.numbers
        return None

    def _numbers_agree(self, stored: Fingerprint) -> bool:
        ours, theirs = self.computed_numbers(), stored.computed_numbers()
        if ours is None or theirs is None:
            # Python code has no such numbers. Its behaviour speaks for it, if there is any to compare.
            return not self.behaviour.keys().isdisjoint(stored.behaviour)
        return numbers_agree(ours, theirs)


def summarise(arrays: Iterable[Any]) -> list[float | None]:
    """The norm of some arrays, and their projection on a fixed direction. An overflow gives None."""
    squares = projection = 0.0
    for array in arrays:
        values = np.asarray(array, float).ravel()
        values = np.where(np.isfinite(values), values, 0.5)
        with np.errstate(over="ignore", invalid="ignore"):
            squares += values @ values
            projection += values @ _direction(len(values))
    return [float(f"{number:.7g}") if np.isfinite(number) else None for number in (np.sqrt(squares), projection)]


@functools.lru_cache(32)
def _direction(length: int) -> np.ndarray:
    return np.cos(np.arange(length) ** 1.5)


def numbers_agree(first: Numbers, second: Numbers) -> bool:
    """Whether two lists of summaries differ by no more than rounding does between machines."""
    if len(first) != len(second):
        return False
    ours, theirs = np.array(first, float).reshape(-1, 2), np.array(second, float).reshape(-1, 2)
    return bool(np.isclose(ours, theirs, rtol=0, atol=_TOLERANCE * np.nan_to_num(ours[:, :1]), equal_nan=True).all())


def python_fingerprint(inspect: Callable[[], Inspection], probe: Callable[[], Mapping[str, Any]]) -> Fingerprint:
    """The fingerprint of code that cannot be traced.

    Args:
        inspect: calls ``inspect_code`` on it.
        probe: runs it on fixed inputs, and returns arrays by name.

    The probe runs twice. A result that differs between the two is random, and a value or a file that the
    probe alters is the code's own state, so neither is kept.
    """
    before = inspect()
    first = {name: [summarise([result])] for name, result in probe().items()}
    between = inspect()
    second = {name: [summarise([result])] for name, result in probe().items()}
    after = inspect()
    data = {
        name: value
        for name, value in after.data.items()
        if between.data.get(name) == value and before.data.get(name, value) == value
    }
    behaviour = {name: numbers for name, numbers in first.items() if second.get(name) == numbers}
    if len(behaviour) < len(first):
        # An object that is random in use may have been random as it was made, and alike three times by chance.
        data = {name: value for name, value in data.items() if not name.startswith(ATTRIBUTE)}
    return Fingerprint(code=after.code, made_with=python_version(), data=data, behaviour=behaviour)


def python_version() -> str:
    """Bytecode, and so the digest of Python code, differs between versions of Python."""
    return "{} {}.{}".format(platform.python_implementation(), *platform.python_version_tuple())


@functools.cache
def tracing_tools() -> str:
    """A digest of what can change a traced program without any edit to the user's code or to a task."""
    sources: list[str] = []
    for package in ("auxtasks", "auxtasks_hosts"):
        spec = importlib.util.find_spec(package)
        if spec and spec.origin:
            sources += [file_digest(path) for path in sorted(Path(spec.origin).parent.rglob("*.py"))]
    versions = [package_versions().get(name) for name in ("auxtasks", "jax", "flax", "optax", "gymnax", "numpy")]
    return digest(versions, sources)
