"""One job may read files with checksums and files without. Each is treated as its own kind."""

import contextlib

import numpy as np
import pytest
from support import data_files, flip, random_array, saved, to_host

import pager
from pager.devices import open_device
from pager.formats.page import SECTOR_BYTES
from pager.formats.streams import align_up
from pager.order.intervals import interval
from pager.order.view import View
from pager.plan.columns import Columns
from pager.plan.layout import Layout
from pager.plan.stored import native_pack
from pager.stats import Stats
from pager.transfer.block import Block, Job
from pager.transfer.files import History
from pager.transfer.prefetch import Prefetcher
from pager.transfer.streams import Plan
from pager.transfer.transport import Transport

ROWS, WIDTH = 700, 100
VALUES = {"npy": random_array((ROWS, WIDTH), np.uint8, 1)}
VALUES["dataset"] = random_array((ROWS, WIDTH), np.uint8, 2)


class Mixture:
    """A `.npy` and a dataset of one page each, read by one job in the order of `kinds`."""

    def __init__(self, folder, kinds, way, device):
        self.kinds, self.way, self.device = kinds, way, open_device(device)
        opened = {
            "npy": pager.open(saved(folder, VALUES["npy"])),
            "dataset": pager.write(folder / "ds", VALUES["dataset"]),
        }
        self.columns = Columns(opened["npy"].fields)
        self.tables = [opened[kind]._source.table(*interval(0, ROWS), ["data"]) for kind in kinds]
        self.files = [table.files[0] for table in self.tables]

    def sectors(self):
        extents, places, nbytes = [], [], 0
        for number, table in enumerate(self.tables):
            first, ranges = np.array([0]), (table.payloads, table.payloads + table.sizes)
            extent, place, _ = table.cover(first, first, *ranges)
            extent[:, 0] = number
            extents.append(extent), places.append(nbytes + place.item())
            nbytes += align_up(extent[0, 2].item(), SECTOR_BYTES)
        return Job(self.files, nbytes, np.concatenate(extents)), places

    def packed(self):
        bodies = np.concatenate([table.bodies.reshape(1, -1) for table in self.tables])
        bodies[:, 0], starts = [0, 1], np.array([0, ROWS])
        origins = np.array([table.payloads.item() for table in self.tables]) - starts * WIDTH
        vectors = np.column_stack([[0, 0], origins])
        layout = Layout.of(View.of(*interval(0, 2 * ROWS)), starts, vectors)
        nbytes = align_up(2 * ROWS * WIDTH, SECTOR_BYTES)
        pack = native_pack(
            layout, bodies, nbytes, [self.columns[0].native(nbytes=2 * ROWS * WIDTH)]
        )
        mapped = self.way == "single rows"
        return Job(
            self.files, nbytes, pack=pack, owner=(layout, bodies), mapped=mapped
        ), starts * WIDTH

    def read(self, verify=True):
        """Returns the rows of each kind, as they have landed on the device."""
        job, places = self.sectors() if self.way == "sectors" else self.packed()
        block = Block(None, 0, 2 * ROWS, [job], job.nbytes, None)
        transport = Transport("auto", self.device, History(), 2 * ROWS, job.nbytes)
        plan = Plan(lambda *_: iter([block]), transport, job.nbytes, 1)
        prefetcher = Prefetcher([plan], self.device, Stats(), verify=verify)
        with contextlib.closing(prefetcher):
            _, lease = prefetcher.take(None, 0)
            slot, dtype = lease.slot.memory.ptr, np.dtype(np.uint8)
            return {
                kind: to_host(self.device.view(slot + int(place), (ROWS, WIDTH), dtype, lease))
                for kind, place in zip(self.kinds, places, strict=True)
            }


@pytest.fixture(params=["sectors", "packed", "single rows"])
def way(request):
    return request.param


@pytest.fixture(params=[("npy", "dataset"), ("dataset", "npy")], ids=" then ".join)
def mixture(request, tmp_path, way, device):
    return Mixture(tmp_path, request.param, way, device)


def test_both_files_arrive(mixture):
    for kind, rows in mixture.read().items():
        assert np.array_equal(rows, VALUES[kind]), kind


def test_damage_in_the_dataset_is_found_wherever_it_stands(mixture, tmp_path):
    (file,) = data_files(tmp_path / "ds")
    flip(file, file.read_bytes().index(VALUES["dataset"][500].tobytes()))
    with pytest.raises(pager.CorruptionError, match=f"{file.name}.*checksum"):
        mixture.read()
    assert np.count_nonzero(mixture.read(verify=False)["dataset"] != VALUES["dataset"]) == 1


def test_a_change_of_the_npy_is_found_wherever_it_stands(mixture, tmp_path):
    mixture.read()  # so that the file is open, and only the job can notice
    with open(tmp_path / "a.npy", "ab") as file:
        file.write(b"more")
    with pytest.raises(pager.CorruptionError, match=r"a\.npy.*changed"):
        mixture.read()
