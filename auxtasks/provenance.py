"""The software and the device that made a run."""

import contextlib
import functools
import platform
from importlib import metadata
from typing import Any

from auxtasks.devices import current_device

_PACKAGES = ("auxtasks", "jax", "jaxlib", "flax", "optax", "gymnasium", "gymnax", "ale-py", "numpy", "scipy")


@functools.cache
def package_versions() -> dict[str, str]:
    """The versions of Python, of the packages that we compute with, and of every installed plugin."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    for entry in metadata.entry_points(group="auxtasks"):
        if entry.dist:
            versions[entry.dist.name] = entry.dist.version
    return versions


def device_name() -> str:
    """The device on which this process computes, such as ``cpu (x86_64)`` or ``gpu (NVIDIA H100)``."""
    device = current_device()
    return f"{device.platform} ({platform.machine() if device.platform == 'cpu' else device.device_kind})"


def provenance() -> dict[str, Any]:
    return {"versions": package_versions(), "device": device_name()}
