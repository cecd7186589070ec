"""Idle sources share one bound on their descriptors, and give theirs up when they are dropped."""

import gc
import os

import numpy as np
import pytest
from support import saved

import pager


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("kind", ["dataset", "npy"])
def test_many_idle_sources(tmp_path, path, kind):
    for number in range(20):
        pager.write(path, np.full(10, number), mode="append")
        saved(tmp_path, np.full(10, number), f"{number}.npy")
    gc.collect()
    before = descriptors()
    opened = [pager.open(path if kind == "dataset" else tmp_path / "*.npy") for _ in range(50)]
    for ds in opened * 2:
        pages = ds.subset(slice(100)).pages(device="cpu", transport="direct")
        assert sum(page["data"].sum() for page in pages) == 450 and ds[:]["data"].sum() == 1900
    assert descriptors() - before <= 120
    del opened, ds, pages
    assert descriptors() <= before
