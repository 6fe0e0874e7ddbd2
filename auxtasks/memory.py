"""How much memory this process can still take. jax is imported only to ask about a device."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from auxtasks.devices import current_device
from auxtasks.errors import UsageError

_PROCESS = Path("/proc/self")


class NoRoom(UsageError):
    """Something would not fit in memory."""


def available_memory() -> int:
    """The free bytes of main memory: the machine's, or fewer under a container's or a batch job's limit."""
    room = [psutil.virtual_memory().available]
    for group in control_groups("memory"):
        # A group that does not account for memory lacks these files.
        with contextlib.suppress(OSError, ValueError, KeyError):
            room += _room_in_v2(group) if (group / "memory.max").exists() else _room_in_v1(group)
    return max(min(room), 0)


def device_memory() -> int:
    """The free bytes where JAX puts new arrays: an accelerator's own memory, or else main memory."""
    device = current_device()
    statistics = None if device.platform == "cpu" else device.memory_stats()
    if not statistics or not statistics.get("bytes_limit"):
        return available_memory()
    return statistics["bytes_limit"] - statistics["bytes_in_use"]


def require_room(what: str, needed: int, free: int, advice: str) -> None:
    """Refuse ``what`` if it needs more bytes than are free."""
    if needed > free:
        raise NoRoom(f"{what} needs {needed / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB are free. {advice}")


def control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's Linux cgroups, and of all above them, since a limit on any of these binds."""
    try:
        memberships = [line.split(":", 2) for line in (_PROCESS / "cgroup").read_text().splitlines()]
        mounts = (_PROCESS / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return
    for mount in mounts:
        place, _, filesystem = mount.partition(" - ")
        root, mount_point = place.split()[3:5]
        kind, *_, options = filesystem.split()
        for _, controllers, path in memberships:
            in_v1 = kind == "cgroup" and controller in options.split(",") and controller in controllers.split(",")
            in_v2 = kind == "cgroup2" and not controllers
            if in_v1 or in_v2:
                # A container may be shown only its own part of the tree, mounted as if it were the whole.
                group = PurePosixPath(path)
                inside = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
                yield from (Path(mount_point, level) for level in (inside, *inside.parents))


def _room_in_v2(group: Path) -> list[int]:
    statistics = _statistics(group)
    reclaimable = statistics["active_file"] + statistics["inactive_file"] + statistics.get("slab_reclaimable", 0)
    used = int((group / "memory.current").read_text()) - reclaimable
    # Above memory.high a process is not killed, but it is throttled almost to a stop.
    limits = [path.read_text().strip() for path in (group / "memory.max", group / "memory.high") if path.exists()]
    return [int(limit) - used for limit in limits if limit != "max"]


def _room_in_v1(group: Path) -> list[int]:
    statistics = _statistics(group)
    reclaimable = statistics["total_active_file"] + statistics["total_inactive_file"]
    used = int((group / "memory.usage_in_bytes").read_text()) - reclaimable
    own_limit = int((group / "memory.limit_in_bytes").read_text())
    # This one also knows the limits of groups that a container cannot see.
    inherited_limit = statistics.get("hierarchical_memory_limit", own_limit)
    return [own_limit - used, inherited_limit - used]


def _statistics(group: Path) -> dict[str, int]:
    rows = (line.split() for line in (group / "memory.stat").read_text().splitlines())
    return {name: int(value) for name, value in rows}
