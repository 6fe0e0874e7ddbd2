"""Checkpoints: named arrays under orbax, which commits each one whole or not at all."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from auxtasks import PyTree, RunFailed, UsageError

Groups = dict[str, dict[str, np.ndarray]]

GROUPS = ("learner", "loop")


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def to_arrays(tree: PyTree) -> dict[str, np.ndarray]:
    """A pytree's leaves by their paths. orbax refuses empty arrays, and they hold nothing."""
    leaves = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}
    return {name: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf) for name, leaf in leaves.items()}


def from_arrays(template: PyTree, arrays: dict[str, np.ndarray]) -> PyTree:
    """The reverse of ``to_arrays``, given a pytree of the same layout."""

    def restore(path: Any, like: Any) -> Any:
        if not like.size:
            return jnp.zeros_like(like)
        stored: Any = arrays.get(_name(path))
        if stored is not None and _is_key(like):
            stored = jax.random.wrap_key_data(stored, impl=jax.random.key_impl(like))
        if stored is None or stored.shape != like.shape:
            raise UsageError(f"the checkpoint has no {_name(path)} of shape {like.shape}; it belongs to another agent")
        return jnp.array(stored, like.dtype)

    return jax.tree.map_with_path(restore, template)


def _checksum(arrays: list[np.ndarray]) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, checksum)
    return checksum


class Checkpoints:
    """The last few checkpoints of a run, each in a folder named by its step, with a group of arrays in each item."""

    def __init__(self, folder: Path, read_only: bool = False, keep: int = 2) -> None:
        import orbax.checkpoint as orbax

        self._orbax, self._folder = orbax, folder
        writing = {"max_to_keep": keep, "cleanup_tmp_directories": True}
        options = {"create": False} if read_only else writing
        # We wait for each save, so orbax need not copy replay first.
        handlers = orbax.type_handlers.create_type_handler_registry(
            (np.ndarray, orbax.type_handlers.NumpyHandler(deepcopy_host_arrays=False)),
            (jax.Array, orbax.type_handlers.get_type_handler(jax.Array)),
        )
        items = {group: orbax.PyTreeCheckpointHandler(type_handler_registry=handlers) for group in GROUPS}
        self._manager = orbax.CheckpointManager(
            folder,
            options=orbax.CheckpointManagerOptions(enable_async_checkpointing=False, **options),
            item_handlers=items | {"index": orbax.JsonCheckpointHandler()},
        )

    @property
    def latest(self) -> int:
        """The step of the newest checkpoint, or 0."""
        return self._manager.latest_step() or 0

    def save(self, step: int, groups: Groups, alone: bool = False) -> None:
        """Add a checkpoint, and if it is to stand ``alone``, then remove the earlier ones."""
        args = self._orbax.args
        # Names go beside the arrays, not into orbax's paths, because tasks choose them.
        lists = {group: list(arrays.values()) for group, arrays in groups.items()}
        index = {group: {"names": list(groups[group]), "checksum": _checksum(lists[group])} for group in groups}
        content = args.Composite(
            index=args.JsonSave(index), **{group: args.PyTreeSave(lists[group]) for group in groups}
        )
        try:
            self._manager.save(step, args=content)
        except (OSError, ValueError) as error:
            raise RunFailed(
                f"cannot save a checkpoint in {self._folder}: {str(error).partition(' [source')[0][-300:]}. "
                "Earlier ones are intact: make room, and run the same command."
            ) from error
        for earlier in self._manager.all_steps()[:-1] if alone else ():
            self._manager.delete(earlier)

    @property
    def steps(self) -> list[int]:
        return sorted(self._manager.all_steps())

    def load(self, group: str, step: int | None = None) -> dict[str, np.ndarray]:
        """One group of a checkpoint; by default of the newest."""
        args, step = self._orbax.args, step or self.latest
        try:
            index = self._manager.restore(step, args=args.Composite(index=args.JsonRestore()))["index"][group]
            as_numpy = args.PyTreeRestore(restore_args=[self._orbax.RestoreArgs(np.ndarray) for _ in index["names"]])
            arrays = self._manager.restore(step, args=args.Composite(**{group: as_numpy}))[group]
            if _checksum(arrays) != index["checksum"]:
                raise ValueError("its checksum is wrong")
        except MemoryError:
            raise
        except Exception as error:
            raise UsageError(
                f"the checkpoint {self._folder / str(step)} is damaged ({str(error)[:200]}). Nothing was changed. "
                "Move that folder away, and the same command goes on from the checkpoint before it."
            ) from error
        return dict(zip(index["names"], arrays, strict=True))

    def close(self) -> None:
        self._manager.close()
