"""Which device a run computes on. Importing this module does not import jax."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

from auxtasks.errors import UsageError, unknown

Device = Literal["auto", "cpu", "gpu"]

_LIST_GPUS = """
import json, jax
gpus = [device for device in jax.devices() if device.platform == "gpu"]
print(json.dumps([[device.device_kind, device.memory_stats()["bytes_limit"]] for device in gpus]))
"""


class Gpu(NamedTuple):
    """One card.

    Attributes:
        id: what ``CUDA_VISIBLE_DEVICES`` calls it.
    """

    id: str
    name: str
    memory_bytes: int


@functools.cache
def local_gpus() -> tuple[Gpu, ...]:
    """The GPUs that JAX can use here. Another process looks for them, so that this one holds none of their memory."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not importlib.util.find_spec("jax_plugins"):
        return ()
    variables = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_PYTHON_CLIENT_MEM_FRACTION": "1.0"}
    listing = subprocess.run([sys.executable, "-c", _LIST_GPUS], env=variables, capture_output=True, check=False)
    if listing.returncode:
        return ()
    cards = json.loads(listing.stdout.splitlines()[-1])
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = visible.split(",") if visible else map(str, range(len(cards)))
    return tuple(Gpu(card_id, *card) for card_id, card in zip(ids, cards, strict=False))


def require_device_name(device: str) -> None:
    if device not in get_args(Device):
        raise UsageError(unknown("device", device, get_args(Device)))


def no_gpu_error() -> UsageError:
    return UsageError(
        "JAX finds no GPU here. It needs an NVIDIA card that nvidia-smi lists, "
        "and its own CUDA build, from pip install 'auxtasks[cuda]'."
    )


def current_device() -> Any:
    """Where JAX puts new arrays at this moment."""
    import jax

    device = jax.default_device.value
    return jax.local_devices(backend=device)[0] if device is None or isinstance(device, str) else device


def find_device(device: str, prefers_gpu: bool = False) -> Any:
    """The JAX device for ``auto``, ``cpu`` or ``gpu``. Under ``auto``, a caller's ``jax.default_device`` holds."""
    import jax

    require_device_name(device)
    current = current_device()
    if device == "auto" and (prefers_gpu or jax.default_device.value is not None):
        return current
    platform = "gpu" if device == "gpu" else "cpu"
    if current.platform == platform:
        return current
    try:
        return jax.local_devices(backend=platform)[0]
    except RuntimeError:
        if platform == "gpu":
            raise no_gpu_error() from None
        # JAX_PLATFORMS has ruled the CPU out.
        return current


@contextlib.contextmanager
def on_device(device: Any) -> Iterator[None]:
    """Compute on a JAX device, or on ``cpu`` or ``gpu``, in this thread. It also serves as a decorator."""
    import jax

    with jax.default_device(find_device(device) if isinstance(device, str) else device):
        yield


def leave_gpus_alone() -> None:
    """Keep JAX from ever opening a GPU in this process. Only a command may do this, since it owns its process."""
    if importlib.util.find_spec("jax_plugins"):
        import jax

        jax.config.update("jax_platforms", "cpu")
