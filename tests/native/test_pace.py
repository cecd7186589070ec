"""The pump's choice between two ways of staging, on hosts that are given by their speeds."""

import ctypes
import random
import subprocess

import pytest
from support import ROOT

LINK, MiB = 54.0, 1 << 20  # speeds are in bytes per nanosecond


class Pace(ctypes.Structure):
    _fields_ = (
        ("trial_bytes", ctypes.c_size_t),
        ("streaming", ctypes.c_bool),
        ("_", ctypes.c_char * 99),
    )


@pytest.fixture(scope="module")
def share_of_best(tmp_path_factory):
    library = tmp_path_factory.mktemp("pace") / "pace.so"
    command = ["gcc", "-shared", "-fPIC", "pager/native/pace.c", "-o", library]
    subprocess.run(command, cwd=ROOT, check=True)
    count = ctypes.CDLL(library).pace_count

    def run(pace, plain, streamed, copies=2000, stalls=0, link=LINK):
        """A share `stalls` of the copies comes 1 ms late, whichever way is in use."""
        total_ns, late = 0, random.Random(0)
        for _ in range(copies):
            ns = 16 * MiB / (streamed if pace.streaming else plain)
            link_ns = min(16 * MiB / link, ns)
            stall_ns = 1e6 * (late.random() < stalls)
            numbers = 16 * MiB, link_ns, ns + stall_ns - link_ns
            count(ctypes.byref(pace), *(ctypes.c_size_t(int(number)) for number in numbers))
            total_ns += ns
        return copies * 16 * MiB / total_ns / max(plain, streamed)

    return run


def test_plain_reads_that_fill_the_link_are_seldom_given_up(share_of_best):
    assert share_of_best(Pace(192 * MiB), 53, 39, 512) == pytest.approx(1)
    assert share_of_best(Pace(192 * MiB), 53, 39, 20_000) > 0.985


def test_a_link_that_plain_reads_slow_down_is_noticed(share_of_best):
    assert share_of_best(Pace(192 * MiB), 42, 53, 20_000, link=42) > 0.98


@pytest.mark.parametrize(("plain", "streamed"), [(15, 28), (46, 39), (23, 39)])
def test_the_faster_way_is_found_and_trials_cost_little(share_of_best, plain, streamed):
    assert share_of_best(Pace(192 * MiB), plain, streamed) > 0.96


@pytest.mark.parametrize(("plain", "streamed"), [(52, 42), (28, 38)])
def test_stalls_do_not_hide_the_faster_way(share_of_best, plain, streamed):
    assert share_of_best(Pace(192 * MiB), plain, streamed, 20_000, stalls=0.04) > 0.96


def test_one_slow_moment_is_soon_forgotten(share_of_best):
    pace = Pace(192 * MiB)
    share_of_best(pace, 30, 39, 12)
    assert pace.streaming and share_of_best(pace, 53, 39, 1000) > 0.97


def test_a_change_of_the_host_is_followed(share_of_best):
    pace = Pace(192 * MiB)
    share_of_best(pace, 15, 28)
    assert share_of_best(pace, 53, 39, 10_000) > 0.97
    assert share_of_best(pace, 20, 39, 10_000) > 0.96
