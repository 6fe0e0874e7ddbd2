"""Fingerprints of the metrics that plugins offer."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from auxtasks.errors import UsageError
from auxtasks.identity.fingerprints import Fingerprint, python_fingerprint
from auxtasks.identity.python_code import inspect_code
from auxtasks.registry import Registry


def metric_fingerprints(registry: Registry) -> dict[str, Fingerprint]:
    """The fingerprint of each registered metric, as ``metric NAME``."""
    fingerprints = {}
    for name in registry.metrics:
        try:
            metric = registry.metrics[name]
        except UsageError:
            # Two plugins offer this name, which the registry reports when it measures.
            continue
        inspect = functools.partial(inspect_code, metric)
        fingerprints[f"metric {name}"] = python_fingerprint(inspect, functools.partial(_probe, metric))
    return fingerprints


def _probe(metric: Callable[[np.ndarray], Any]) -> dict[str, float]:
    features = np.maximum(np.random.RandomState(0).normal(size=(64, 16)), 0)
    try:
        return {"values": float(metric(features))}
    except Exception:
        # It may need features of another shape. Its code is then all that we can go by.
        return {}
