"""The choice of a route, as a table. The source here has traits and nothing else to ask."""

import dataclasses
import types

import numpy as np
import pytest

from pager.formats.manifest import Total
from pager.formats.schema import Field
from pager.order.intervals import interval
from pager.order.line import Entries, Shape, lay_out
from pager.order.reshaping import sub_tensors_of, windows_of
from pager.order.settings import Settings
from pager.order.view import View
from pager.order.weights import Weights
from pager.plan.route import (
    Cut,
    Demand,
    Means,
    choose_lookup_route,
    choose_page_route,
    choose_route,
)
from pager.plan.selection import Compression, Selection
from pager.sizes import GiB, MiB
from pager.sources.source import Traits

ROWS, WIDTH, PAGE = 1 << 24, 512, 32 * MiB  # 8 GiB
RAW = Traits(
    file_edges=np.array([0, ROWS]),
    stored_bytes=ROWS * WIDTH,
    pages=ROWS * WIDTH // PAGE,
    max_page_rows=PAGE // WIDTH,
    max_page_bytes=PAGE + 4096,
    mappable=True,
    checksummed=True,
    adjoining=True,
)
CHANGES = {
    "raw": {},
    "ragged": {},
    "text": {},
    "compressed": {"mappable": False, "encoded": True, "max_encoded_bytes": PAGE // 2},
    "url": {"mappable": False, "remote": True},
    "npy": {"checksummed": False},
    "zarr": {"mappable": False, "checksummed": False, "computed": True, "max_chunk_bytes": PAGE},
}
DENSE = Field("dense", np.dtype(np.float32), (32, 4))
ALL = View.of(*interval(0, ROWS))
VIEWS = {
    "all": ALL,
    "half": ALL.between(1000, ROWS // 2),
    "long runs": ALL.take(np.arange(0, ROWS, 8192), np.arange(4096, ROWS, 8192)),
    "scattered": ALL.pick(np.arange(0, ROWS, 100)),
    "most": ALL.take(np.arange(0, ROWS - 10, 10), np.arange(9, ROWS - 1, 10)),
    "unsorted": ALL.pick(np.arange(0, ROWS, 100)[::-1]),
    "windows": windows_of(ALL, 64, 64),
    "along": sub_tensors_of(ALL, {"x": DENSE}, "x", [0]),
}


def selection_of(source, view):
    fields, totals = {"x": DENSE}, [Total(ROWS * WIDTH)]
    if source in ("ragged", "text"):
        fields = {"x": Field(source, np.dtype(np.uint8), (None,))}
        totals = [Total(ROWS * 8, longest=4096), Total(ROWS * (WIDTH - 8))]
    traits = dataclasses.replace(RAW, **CHANGES[source])
    described = types.SimpleNamespace(rows=ROWS, totals={"x": totals}, traits=lambda _: traits)
    return Selection(described, fields, VIEWS[view])


def compression_of(source):
    return Compression(0.5, 0.5) if source == "compressed" else Compression()


def route_of(source, view="all", shuffle=False, memory=None, ranks=1, weights=None, **means):
    selection, order = selection_of(source, view), None
    rows, compression = selection.view.rows, compression_of(source)
    if shuffle:
        kind, nbytes = ("full", GiB) if shuffle == "full" else (True, shuffle)
        settings = Settings(rows, selection.nbytes(), 1, kind, 0, nbytes, weights=weights)
        order = settings.framed(0, settings.frame(ranks, 256))
    demand = Demand(
        pass_rows=rows // ranks,
        reach_rows=rows if shuffle else rows // ranks,
        shuffle=order,
        window_bytes=GiB,
        full=shuffle == "full",
        compression=compression,
        reach_compression=compression,
    )
    return choose_route(selection, demand, Means(memory, 128 * MiB, decoding_threads=6, **means))


def flags_of(route):
    flags = {"packed": route.packed, "keeps": route.budget.kept_bytes, "ram": route.via_ram}
    flags |= {"warms": route.warms, "python": route.python_threads}
    flags |= {"gaps": route.gap_rows, "mapped": route.mapped, "picks": route.picks}
    flags |= {"sorts": route.sorts}
    return " ".join(name for name, value in flags.items() if value)


# fmt: off
ROUTES = [
    # source       view         shuffle    memory     cut              flags
    ("raw",        "all",       False,     None,      Cut.PAGES,       ""),
    ("raw",        "half",      False,     None,      Cut.PAGES,       ""),
    ("raw",        "long runs", False,     None,      Cut.PAGES,       ""),
    ("raw",        "scattered", False,     None,      Cut.RUNS,        "packed"),
    ("raw",        "windows",   False,     None,      Cut.RUNS,        ""),
    ("raw",        "along",     False,     None,      Cut.RUNS,        ""),
    ("raw",        "all",       False,     100 * MiB, Cut.PAGES,       ""),
    ("raw",        "all",       False,     2 * GiB,   Cut.RUNS,        "keeps"),
    ("ragged",     "all",       False,     None,      Cut.RUNS,        ""),
    ("compressed", "all",       False,     None,      Cut.PAGES,       ""),
    ("compressed", "scattered", False,     None,      Cut.RUNS,        "packed"),
    ("npy",        "all",       False,     None,      Cut.PAGES,       ""),
    ("url",        "all",       False,     None,      Cut.PAGES,       "python"),
    ("zarr",       "all",       False,     None,      Cut.PAGES,       "python"),

    ("raw",        "all",       GiB,       None,      Cut.WINDOWS,     "warms"),
    ("raw",        "all",       8 * GiB,   None,      Cut.WINDOWS,     ""),
    ("raw",        "all",       256 << 10, None,      Cut.WINDOWS,     "packed"),
    ("raw",        "all",       GiB,       4 * GiB,   Cut.WINDOWS,     "keeps warms"),
    ("raw",        "scattered", 16 * MiB,  None,      Cut.WINDOWS,     "packed"),
    ("ragged",     "all",       GiB,       None,      Cut.WINDOWS,     "warms"),
    ("ragged",     "all",       512 << 10, None,      Cut.WINDOWS,     "packed"),
    ("text",       "all",       512 << 10, None,      Cut.WINDOWS,     "warms"),
    ("text",       "all",       64 << 10,  None,      Cut.WINDOWS,     "packed"),
    ("compressed", "all",       GiB,       None,      Cut.WINDOWS,     "warms"),
    ("npy",        "all",       GiB,       None,      Cut.WINDOWS,     ""),
    ("url",        "all",       GiB,       None,      Cut.WINDOWS,     "python"),
    ("zarr",       "all",       GiB,       None,      Cut.WINDOWS,     "python"),

    ("raw",        "all",       "full",    None,      Cut.SINGLE_ROWS, "packed mapped"),
    ("raw",        "all",       "full",    GiB,       Cut.SINGLE_ROWS, "packed mapped"),
    ("raw",        "all",       "full",    4 * GiB,   Cut.SINGLE_ROWS, "packed keeps mapped"),
    ("raw",        "all",       "full",    9 * GiB,   Cut.WINDOWS,     "keeps"),
    ("npy",        "all",       "full",    None,      Cut.SINGLE_ROWS, "packed mapped"),
    ("compressed", "all",       "full",    None,      Cut.SINGLE_ROWS, "packed ram mapped"),
    ("compressed", "all",       "full",    9 * GiB,   Cut.WINDOWS,     "packed keeps"),
    ("url",        "all",       "full",    None,      Cut.SINGLE_ROWS, "packed ram mapped"),
    ("zarr",       "all",       "full",    None,      Cut.SINGLE_ROWS, "packed ram mapped"),
    ("zarr",       "all",       "full",    9 * GiB,   Cut.WINDOWS,     "keeps python"),
]
# With 64 GiB of RAM for mappings, and a GPU that reads pinned files.
SCATTERED_ROUTES = [
    ("raw",        "all",       False,     None,      Cut.PAGES,       ""),
    ("raw",        "most",      False,     None,      Cut.RUNS,        "gaps"),
    ("raw",        "most",      GiB,       None,      Cut.WINDOWS,     "warms gaps"),
    ("compressed", "most",      GiB,       None,      Cut.WINDOWS,     "warms gaps"),
    ("raw",        "most",      GiB,       2 * GiB,   Cut.WINDOWS,     "packed mapped picks"),
    ("raw",        "most",      GiB,       9 * GiB,   Cut.WINDOWS,     "packed keeps mapped"),
    ("raw",        "scattered", False,     None,      Cut.RUNS,        "packed mapped picks"),
    ("raw",        "scattered", 16 * MiB,  None,      Cut.WINDOWS,     "packed mapped picks"),
    ("raw",        "unsorted",  False,     None,      Cut.RUNS,        "packed mapped picks"),
    ("ragged",     "unsorted",  False,     None,      Cut.RUNS,        "packed mapped"),
    ("compressed", "unsorted",  False,     None,      Cut.RUNS,        "packed sorts"),
    ("url",        "unsorted",  False,     None,      Cut.RUNS,        "packed python sorts"),
    ("compressed", "scattered", False,     None,      Cut.RUNS,        "packed"),
    ("raw",        "all",       "full",    None,      Cut.SINGLE_ROWS, "packed mapped picks"),
    ("npy",        "all",       "full",    GiB,       Cut.SINGLE_ROWS, "packed mapped picks"),
    ("raw",        "all",       "full",    4 * GiB,   Cut.SINGLE_ROWS, "packed keeps mapped"),
    ("raw",        "windows",   "full",    None,      Cut.SINGLE_ROWS, "packed mapped"),
    ("compressed", "all",       "full",    None,      Cut.SINGLE_ROWS, "packed ram mapped"),
]
# fmt: on


@pytest.mark.parametrize(("source", "view", "shuffle", "memory", "cut", "flags"), SCATTERED_ROUTES)
def test_the_route_of_scattered_rows(source, view, shuffle, memory, cut, flags):
    route = route_of(source, view, shuffle, memory, mappable_bytes=64 * GiB, pins=True)
    assert (route.cut, flags_of(route)) == (cut, flags)
    assert memory is None or route.budget.slot_bytes + route.budget.kept_bytes <= memory


@pytest.mark.parametrize(
    ("best_fit", "scattered", "shuffle", "cut", "flags"),
    [
        (False, False, False, Cut.RUNS, "gaps"),
        (True, False, False, Cut.RUNS, "gaps"),
        (False, False, 256 * MiB, Cut.WINDOWS, "warms gaps"),
        (True, True, 16 * MiB, Cut.WINDOWS, "packed"),
        (False, True, False, Cut.RUNS, "packed"),
        (False, False, "full", Cut.SINGLE_ROWS, "packed mapped"),
    ],
)
def test_the_route_of_packed_rows(monkeypatch, best_fit, scattered, shuffle, cut, flags):
    lengths = np.arange(100_000) % 30 + 1
    firsts = np.arange(100_000) * 7919 % 100_000 * 100 if scattered else lengths.cumsum() - lengths
    line = lay_out([Entries(firsts, lengths)], Shape(256, best_fit, 0, None), {}, ROWS)
    monkeypatch.setitem(VIEWS, "pack", dataclasses.replace(ALL.between(0, line.rows), line=line))
    route = route_of("raw", "pack", shuffle)
    assert (route.cut, flags_of(route)) == (cut, flags)


def test_rows_beyond_the_ram_are_read_in_storage_order_and_not_mapped():
    assert flags_of(route_of("raw", "unsorted", mappable_bytes=GiB, pins=True)) == "packed sorts"


@pytest.mark.parametrize(
    ("source", "hot_rows", "flags"),
    [
        ("raw", 0, "packed mapped picks"),
        ("npy", 1000, "packed keeps mapped picks"),
        ("ragged", 1000, "packed keeps mapped"),
        ("compressed", 0, "packed"),
        ("url", 1000, "packed keeps python"),
    ],
)
def test_the_route_of_a_lookup(source, hot_rows, flags):
    means = Means(GiB, 128 * MiB, 6, mappable_bytes=64 * GiB, pins=True)
    route = choose_lookup_route(selection_of(source, "all"), hot_rows, means)
    assert flags_of(route) == flags and route.budget.kept_bytes < 8 * MiB


@pytest.mark.parametrize(("source", "view", "shuffle", "memory", "cut", "flags"), ROUTES)
def test_a_loaders_route(source, view, shuffle, memory, cut, flags):
    route = route_of(source, view, shuffle, memory)
    assert (route.cut, flags_of(route)) == (cut, flags)
    slot_bytes, _, kept_bytes = route.budget
    assert memory is None or 2 * slot_bytes + kept_bytes <= memory


@pytest.mark.parametrize(
    ("source", "view", "cut", "flags"),
    [
        ("raw", "all", Cut.PAGES, ""),
        ("ragged", "half", Cut.PAGES, ""),
        ("compressed", "all", Cut.PAGES, ""),
        ("url", "all", Cut.PAGES, "python"),
        ("raw", "scattered", Cut.RUNS, "packed"),
        ("raw", "windows", Cut.RUNS, "packed"),
        ("raw", "along", Cut.RUNS, "packed"),
    ],
)
def test_the_route_of_pages(source, view, cut, flags):
    means = Means(None, 128 * MiB, decoding_threads=6)
    route = choose_page_route(selection_of(source, view), compression_of(source), means)
    assert (route.cut, flags_of(route)) == (cut, flags)
    assert route.budget.slot_bytes >= PAGE * (1.5 if source == "compressed" else 1)


@pytest.mark.parametrize(
    ("source", "python_threads", "depth"),
    [("raw", 0, 4), ("compressed", 0, 5), ("url", 32, 8), ("zarr", 6, 10)],
)
def test_reading_is_far_enough_ahead_for_every_thread(source, python_threads, depth):
    route = route_of(source)
    assert (route.python_threads, route.budget.depth) == (python_threads, depth)


def test_a_rank_keeps_only_what_it_can_reach():
    in_order, shuffled = (route_of("raw", shuffle=s, memory=9 * GiB, ranks=4) for s in (0, GiB))
    assert in_order.budget.kept_bytes // GiB == 2 and shuffled.budget.kept_bytes // GiB == 8


@pytest.mark.parametrize(
    ("source", "shuffle", "memory", "cut", "flags"),
    [
        ("raw", GiB, None, Cut.WINDOWS, "packed mapped picks"),
        ("raw", GiB, 12 * GiB, Cut.WINDOWS, "packed keeps mapped"),
        ("compressed", GiB, None, Cut.WINDOWS, "packed sorts"),
        ("raw", "full", None, Cut.SINGLE_ROWS, "packed mapped picks"),
        ("raw", "full", 12 * GiB, Cut.SINGLE_ROWS, "packed keeps mapped"),
    ],
)
def test_the_route_of_weighted_rows(source, shuffle, memory, cut, flags):
    weights, means = Weights(np.ones(1)), {"mappable_bytes": 64 * GiB, "pins": True}
    route = route_of(source, shuffle=shuffle, memory=memory, weights=weights, **means)
    assert (route.cut, flags_of(route)) == (cut, flags)
