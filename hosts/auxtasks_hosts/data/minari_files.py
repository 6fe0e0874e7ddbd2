"""Read a Minari dataset that is on this machine. Nothing is downloaded."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from auxtasks import UsageError
from auxtasks_hosts.data.columns import checked_columns, require_room
from auxtasks_hosts.data.dataset import Dataset
from auxtasks_hosts.envs.actions import actions_of
from auxtasks_hosts.envs.layout import Packing
from auxtasks_hosts.envs.parts import parts_of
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
    if not stored.total_steps:
        raise UsageError("it has no steps")
    name = stored.env_spec.id if stored.env_spec else stored.id
    actions = actions_of(name, stored.action_space)
    packing = Packing(parts_of(name, stored.observation_space))

    steps = int(stored.total_steps)
    dtype = np.dtype(np.int64 if packing.is_state else packing.dtype)
    require_room("reading its observations", 2 * steps * math.prod(packing.shape) * dtype.itemsize)
    arrays = {key: np.empty((steps, *packing.shape), dtype) for key in ("observations", "next_observations")}
    arrays |= {key: np.empty(steps) for key in ("rewards", "terminations", "truncations")}
    arrays["actions"] = np.empty((steps, *actions.shape))
    stop = 0
    for episode in stored.iterate_episodes():
        start, stop = stop, stop + len(episode.rewards)
        # Minari keeps a nested observation as a nest of columns.
        observations = episode.observations if packing.is_state else packing.pack(episode.observations)
        arrays["observations"][start:stop] = observations[:-1]
        arrays["next_observations"][start:stop] = observations[1:]
        arrays["actions"][start:stop] = actions.to_dataset(actions.from_env(episode.actions))
        for key in ("rewards", "terminations", "truncations"):
            arrays[key][start:stop] = np.ravel(getattr(episode, key))
        # An episode that was still going when the recording stopped may have neither flag.
        arrays["truncations"][stop - 1] = True
    columns = checked_columns({key: array[:stop] for key, array in arrays.items()})
    largest = np.maximum(columns.observations.max(axis=0), columns.next_observations.max(axis=0))
    return Dataset(str(source), columns, Spaces.of(name, packing.parts_having_seen(largest), actions))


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
