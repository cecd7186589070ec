"""Sizes, and what the machine has."""

import pytest

from pager import linux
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
    for name, text in ({"proc/meminfo": "MemTotal: 9 kB\nMemAvailable: 8 kB"} | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert linux.available_ram(tmp_path) == expected
