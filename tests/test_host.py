"""Sizes, and what the machine has."""

import os
import types

import pytest

from pager import cgroups, linux
from pager.sizes import format_size, parse_size


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [("256MiB", 256 << 20), ("1.5 GiB", 3 << 29), ("2gb", 2 * 10**9), ("12", 12), (" 7 B", 7)],
)
def test_sizes(text, nbytes):
    assert parse_size(text, "size") == nbytes


@pytest.mark.parametrize("text", ["", "MiB", "-1MiB", "1G", "1,5GiB", "1e3"])
def test_unclear_sizes_are_refused(text):
    with pytest.raises(ValueError, match="256MiB"):
        parse_size(text, "size")


def test_printed_sizes():
    sizes = [format_size(nbytes) for nbytes in (0, 1023, 1536, 2**30 - 100)]
    assert sizes == ["0 B", "1023 B", "1.5 KiB", "1.0 GiB"]


def machine(root, files):
    for name, text in ({"proc/meminfo": "MemTotal: 9 kB\nMemAvailable: 8 kB"} | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8192),
        (
            {
                "proc/self/cgroup": "0::/job/step",
                "sys/fs/cgroup/job/step/memory.max": "max",
                "sys/fs/cgroup/job/memory.max": "5000",
                "sys/fs/cgroup/job/memory.stat": "anon 1000\nfile 3000",
            },
            4000,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/\n4:memory:/job",
                "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "3000",
                "sys/fs/cgroup/memory/job/memory.stat": "total_rss 500",
            },
            2500,
        ),
    ],
)
def test_available_ram_heeds_every_cgroup_above_the_process(tmp_path, files, expected):
    assert linux.available_ram(machine(tmp_path, files)) == expected


V1, V2 = {"proc/self/cgroup": "4:memory:/\n3:cpu,cpuacct:/"}, {"proc/self/cgroup": "0::/"}


@pytest.mark.parametrize(
    ("stat", "expected"),
    [
        ("anon 100\nfile 7000\nshmem 6000", 1900),
        ("anon 100\nshmem 6000\nactive_anon 6000\ninactive_anon 100", 1900),
        ("anon 100\nfile 7000\nunevictable 7000\nactive_anon 100", 900),
        ("anon 100\nslab_unreclaimable 200\nslab_reclaimable 900", 7700),
        ("anon 9000", 0),
        ("total_rss 100\ntotal_cache 7000\nshmem 1\ntotal_shmem 6000", 1900),
        ("total_rss 100\ntotal_active_anon 100\ntotal_inactive_anon 6000", 1900),
    ],
)
def test_available_ram_leaves_out_what_cannot_be_reclaimed(tmp_path, stat, expected):
    if "total" in stat:
        group, files = "sys/fs/cgroup/memory", V1.copy()
        files[f"{group}/memory.limit_in_bytes"] = "8000"
    else:
        group, files = "sys/fs/cgroup", V2.copy()
        files |= {f"{group}/memory.max": "9000\n", f"{group}/memory.high": "8000\n"}
    files[f"{group}/memory.stat"] = stat
    assert linux.available_ram(machine(tmp_path, files)) == expected


def quota_in_v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "1000\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        (V2 | {"sys/fs/cgroup/cpu.max": "max 1000\n"}, 64),
        (V2 | {"sys/fs/cgroup/cpu.max": "2500 1000\n"}, 3),
        (V2 | {"sys/fs/cgroup/cpu.max": "100 1000\n"}, 1),
        (V2 | {"sys/fs/cgroup/cpu.max": "99000 1000\n"}, 64),
        (V1 | quota_in_v1("sys/fs/cgroup/cpu", -1), 64),
        (V1 | quota_in_v1("sys/fs/cgroup/cpu", 4000), 4),
        (V1 | quota_in_v1("sys/fs/cgroup/cpu,cpuacct", 4000), 4),
        (
            {
                "proc/self/cgroup": "0::/pod/box/task",
                "sys/fs/cgroup/pod/box/task/cpu.max": "max 1000",
                "sys/fs/cgroup/pod/box/cpu.max": "8000 1000",
                "sys/fs/cgroup/pod/cpu.max": "2000 1000",
            },
            2,
        ),
        (
            # The container sees only its own part of the tree, at a place of its own.
            {
                "proc/self/cgroup": "3:cpuset:/other\n2:cpu,cpuacct:/pod/box/task",
                "proc/self/mountinfo": "8 1 0:3 / /sets rw - cgroup cgroup rw,cpuset\n"
                "9 1 0:4 /pod/box /my\\040cpu rw shared:1 - cgroup cgroup rw,cpu,cpuacct",
                **quota_in_v1("my cpu", 6000),
                **quota_in_v1("my cpu/task", 5000),
                **quota_in_v1("sets", 1000),
            },
            5,
        ),
    ],
)
def test_the_count_of_cores_heeds_every_quota(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    assert linux.usable_cores(machine(tmp_path, files)) == expected


def test_a_process_that_is_moved_gets_its_new_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    limits = {"sys/fs/cgroup/job/cpu.max": "2000 1000", "sys/fs/cgroup/job/memory.max": "3000"}
    for second, (group, cores, ram) in enumerate([("/", 64, 8192), ("/job", 2, 3000)]):
        monkeypatch.setattr(cgroups, "time", types.SimpleNamespace(monotonic=lambda s=second: s))
        root = machine(tmp_path, limits | {"proc/self/cgroup": f"0::{group}"})
        assert (linux.usable_cores(root), linux.available_ram(root)) == (cores, ram)
