"""Read a Minari dataset that is on this machine. Nothing is downloaded."""

import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from auxtasks import UsageError
from auxtasks_hosts.data.columns import checked_columns, require_room
from auxtasks_hosts.data.dataset import Dataset
from auxtasks_hosts.envs.spaces import Spaces


def read_minari(source: Path) -> Dataset:
    """``source`` is a dataset's folder, or its id."""
    try:
        return _read(source)
    except UsageError:
        raise
    except ImportError as error:
        raise UsageError(f'Minari datasets need the minari extra: pip install "minari[hdf5]" ({error})') from None
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise UsageError(f"Minari cannot read it ({error})") from None


def _read(source: Path) -> Dataset:
    stored = _open(source)
    space, actions = stored.observation_space, stored.action_space
    if not isinstance(actions, spaces.Discrete):
        raise UsageError(f"its actions are {actions}, but they must be discrete. Continuous actions are not supported.")
    if not space.is_np_flattenable:
        raise UsageError(f"its observations are {space}, which has no fixed size")
    if not stored.total_steps:
        raise UsageError("it has no steps")
    known = Spaces.of(stored.env_spec.id if stored.env_spec else stored.id, space, actions)

    steps = int(stored.total_steps)
    dtype = np.dtype({"states": np.int64, "bytes": np.uint8, "floats": np.float32}[known.kind])
    require_room("reading its observations", 2 * steps * math.prod(known.shape) * dtype.itemsize)
    arrays = {key: np.empty((steps, *known.shape), dtype) for key in ("observations", "next_observations")}
    arrays |= {key: np.empty(steps) for key in ("actions", "rewards", "terminations", "truncations")}
    stop = 0
    for episode in stored.iterate_episodes():
        start, stop = stop, stop + len(episode.rewards)
        observations = _as_array(space, episode.observations, stop - start + 1)
        arrays["observations"][start:stop] = observations[:-1]
        arrays["next_observations"][start:stop] = observations[1:]
        for key in ("actions", "rewards", "terminations", "truncations"):
            arrays[key][start:stop] = np.ravel(getattr(episode, key))
        # An episode that was still going when the recording stopped may have neither flag.
        arrays["truncations"][stop - 1] = True
    return Dataset(str(source), checked_columns({key: array[:stop] for key, array in arrays.items()}), known)


def _open(source: Path) -> Any:
    import minari
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage import get_dataset_path

    folder = source if source.is_dir() else get_dataset_path(source.as_posix())
    if (folder / "data").is_dir():
        folder = folder / "data"
    if not (folder / "metadata.json").exists():
        raise UsageError(f"{folder} holds no Minari dataset. `minari list local` shows those on this machine.")
    if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
        # Minari would find them by running whatever code the metadata names.
        raise UsageError("its metadata.json lacks observation_space or action_space")
    return minari.MinariDataset(folder)


def _as_array(space: spaces.Space, observations: Any, rows: int) -> np.ndarray:
    """Minari keeps a nested observation as a nest of columns."""
    if isinstance(space, spaces.Box | spaces.Discrete):
        return observations

    def flattened(row: int) -> Any:
        one = jax.tree.map(lambda column: column[row], observations, is_leaf=lambda node: isinstance(node, list))
        return spaces.flatten(space, one)

    return np.stack([flattened(row) for row in range(rows)])
