"""The limits that a container or a job scheduler puts on this process, in cgroups v1 and v2.

Every group above the process limits it too. `root` stands for "/", so that tests can lay out files.
"""

import contextlib
import functools
import math
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_NO_LIMIT = 1 << 62  # v1 shows a number above this, where v2 says "max"

# The entries of memory.stat that the kernel cannot reclaim without swap. It counts shared memory,
# such as the files in /dev/shm, as page cache. Older kernels lack some of the entries.
_HELD_IN_V1 = ("total_rss", "total_shmem")
_HELD_IN_V2 = ("anon", "shmem", "kernel_stack", "pagetables", "slab_unreclaimable", "sock")


def room_in_memory(root: Path) -> Iterator[int]:
    """Yields the bytes that are left under the limit of each group that has one."""
    for folder, version in _groups(root, "memory"):
        # Beyond memory.high a process is not killed, but slowed to a crawl.
        names = ["memory.limit_in_bytes"] if version == 1 else ["memory.max", "memory.high"]
        limit = min(_number(folder, name) or _NO_LIMIT for name in names)
        if limit < _NO_LIMIT:
            yield limit - _held_bytes(folder, version)


def _held_bytes(folder: str, version: int) -> int:
    words = _read(f"{folder}/memory.stat").split()
    counts = dict(zip(words[::2], map(int, words[1::2]), strict=False))
    held = sum(counts.get(name, 0) for name in (_HELD_IN_V1 if version == 1 else _HELD_IN_V2))
    # The kernel's lists hold the same pages in another way, and every version of it shows them.
    prefix = "total_" if version == 1 else ""
    lists = ("active_anon", "inactive_anon", "unevictable")
    return max(held, sum(counts.get(prefix + name, 0) for name in lists))


def cpu_quota(root: Path) -> float:
    """Returns how many cores' worth of time the process may use, which may be infinite.

    Every read of rows asks, so the answer may be up to a second old.
    """
    return _cpu_quota_in(int(time.monotonic()), root)


@functools.lru_cache(1)
def _cpu_quota_in(second: int, root: Path) -> float:
    cores = math.inf
    for folder, version in _groups(root, "cpu"):
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if version == 1 else ["cpu.max"]
        words = [word for name in names for word in _read(f"{folder}/{name}").split()]
        with contextlib.suppress(ValueError):  # the files are absent, or the quota is "max"
            quota, period = map(int, words)
            if quota > 0 and period > 0:
                cores = min(cores, quota / period)
    return cores


def _groups(root: Path, controller: str) -> list[tuple[str, int]]:
    """Lists the folder and version of this process's group, and of each visible group above it."""
    return _find_groups(root, controller, _read(root / "proc/self/cgroup"))


@functools.lru_cache(4)
def _find_groups(root: Path, controller: str, memberships: str) -> list[tuple[str, int]]:
    groups = []
    for line in memberships.splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        version, own = (1 if controllers else 2), PurePosixPath(name)
        places = {controllers, controller} if controllers else {""}
        usual = [("/", root / "sys/fs/cgroup" / place) for place in places]
        for top, mount_point in _mounts(root, controller, version) or usual:
            # A container may see only its own part of the tree, which starts at the group `top`.
            below = own.relative_to(top if own.is_relative_to(top) else "/")
            for group in (below, *below.parents):
                if ".." not in group.parts and (folder := mount_point / group).is_dir():
                    groups.append((str(folder), version))
    return groups


def _mounts(root: Path, controller: str, version: int) -> list[tuple[str, Path]]:
    """Lists each mount of a controller's tree: the group at its top, and where it is mounted."""
    mounts = []
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        has_controller = system[0] == "cgroup" and controller in system[-1].split(",")
        if has_controller if version == 1 else system[0] == "cgroup2":
            top, mount_point = map(_unescaped, mount[3:5])
            mounts.append((top, root / mount_point.lstrip("/")))
    return mounts


def _unescaped(path: str) -> str:
    """The table of mounts spells spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _number(folder: str, name: str) -> int | None:
    text = _read(f"{folder}/{name}").strip()
    return int(text) if text.isdigit() else None


def _read(path: str | Path) -> str:
    """Returns the text of a file, or nothing if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
