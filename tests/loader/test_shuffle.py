"""Shuffles through a loader: every row once, well mixed, and in one order everywhere."""

import hashlib
import os
import resource

import numpy as np
import pytest
from support import checked_order, data_files, flip, offset_of_row, order_of, rows_of, sample

import pager
from pager import linux


def loader_of(ds, batch_size=128, **options):
    return pager.Loader(ds, batch_size, **{"index": "i", "device": "cpu"} | options)


@pytest.mark.parametrize("shuffle_bytes", ["60KiB", "400KiB", "1GiB"])
def test_every_row_comes_once_and_in_the_same_order_everywhere(
    mixed_ds, mixed, shuffle, shuffle_bytes, device, transport
):
    options = {"shuffle": shuffle, "shuffle_bytes": shuffle_bytes, "seed": 3}
    reference = loader_of(mixed_ds, **options)
    loader = loader_of(mixed_ds, 77, **options, device=device, transport=transport)
    orders = [checked_order(list(loader), mixed).tolist() for _ in range(2)]
    assert orders == [order_of(reference), order_of(reference)]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(3000))
    assert (orders[0] != orders[1]) == bool(shuffle)


@pytest.mark.parametrize("shuffle", [True, "full"])
def test_large_windows_that_travel_as_sectors(path, shuffle, device, transport):
    data = sample(150_000)
    ds = pager.write(path, data, page_bytes="3MiB")
    options = {"shuffle": shuffle, "shuffle_bytes": "8MiB", "device": device}
    order = checked_order(loader_of(ds, 10_000, transport=transport, **options), data)
    assert np.array_equal(np.sort(order), np.arange(150_000))


def test_the_order_does_not_depend_on_pages_memory_cores_or_framework(
    tmp_path, mixed_ds, mixed, shuffle, monkeypatch
):
    options = {"shuffle": shuffle, "shuffle_bytes": "300KiB"}
    expected = order_of(loader_of(mixed_ds, **options))
    assert order_of(loader_of(pager.write(tmp_path / "other", mixed), **options)) == expected
    for more in ({"memory": "800KiB"}, {"memory": "1GiB"}, {"framework": "torch"}):
        assert order_of(loader_of(mixed_ds, **options, **more)) == expected
    monkeypatch.setattr(linux, "usable_cores", lambda: 11)
    assert order_of(loader_of(mixed_ds, **options)) == expected


@pytest.mark.parametrize(
    ("options", "start", "digest"),
    [
        ({"shuffle": "full"}, [6878, 64312, 65139], "93d76c336cfb"),
        (
            {"shuffle": True, "shuffle_bytes": "100KiB", "seed": -1},
            [40283, 67317, 60490],
            "879606e321b2",
        ),
        (
            {"shuffle": True, "shuffle_bytes": "4MiB", "rank": 2, "world_size": 3},
            [3669, 6615, 15093],
            "c36caac91b36",
        ),
        (
            {"shuffle": True, "shuffle_bytes": 1, "seed": 2**70},
            [9716, 38960, 65189],
            "990e234dbe57",
        ),
    ],
)
def test_orders_are_pinned(path, options, start, digest):
    """Saved states depend on these. A change needs a new state version that keeps them."""
    loader = loader_of(pager.write(path, np.zeros((100_003, 200), np.uint8)), 5000, **options)
    loader.set_epoch(4)
    order = np.array(order_of(loader))
    assert (order[:3].tolist(), hashlib.sha256(order).hexdigest()[:12]) == (start, digest)


def test_sorted_classes_are_mixed_in_every_batch(path, device):
    rows, step = 1 << 20, 1 << 16
    batches = (
        {"x": np.zeros((step, 504), np.uint8), "y": np.arange(at, at + step) * 100 // rows}
        for at in range(0, rows, step)
    )
    ds = pager.write(path, batches)
    assert ds.nbytes == 512 << 20
    loader = pager.Loader(ds, 1024, shuffle=True, shuffle_bytes="64MiB", device=device)
    assert min(len(set(batch["y"].tolist())) for _ in range(2) for batch in loader) >= 85
    assert loader.stats.arena_bytes < 150 << 20
    data_files(path)[0].unlink()


@pytest.mark.parametrize("shuffle", [True, "full"])
def test_data_that_fits_the_window_is_fully_shuffled(ds, shuffle):
    order = np.array(order_of(loader_of(ds, shuffle=shuffle, shuffle_bytes=ds.nbytes)))
    assert abs(np.corrcoef(order, np.arange(5000))[0, 1]) < 0.05
    assert abs(np.abs(np.diff(order)).mean() / 5000 - 1 / 3) < 0.02
    assert order.tolist() != order_of(loader_of(ds, shuffle=shuffle, seed=1))


def test_a_window_holds_at_least_one_batch(ds):
    tiny, one_batch = (loader_of(ds, 500, shuffle=True, shuffle_bytes=n) for n in (1, 500 * 139))
    assert order_of(tiny) == order_of(one_batch)


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_hardly_any_rows(path, mixed, shuffle, device, rows):
    ds = pager.write(path, rows_of(mixed, slice(rows)))
    for memory in (None, "1MiB"):
        loader = loader_of(ds, shuffle=shuffle, device=device, memory=memory)
        assert sorted(order_of(loader)) == sorted(order_of(loader)) == list(range(rows))


def test_a_full_shuffle_of_more_than_the_ram_names_the_alternative(ds, monkeypatch):
    monkeypatch.setattr(linux, "available_ram", lambda: 500_000)
    with pytest.raises(pager.BudgetError, match=r"678.7 KiB and 488.3 KiB .* shuffle=True"):
        next(iter(loader_of(ds, shuffle="full")))
    assert len(order_of(loader_of(ds.select("y"), shuffle="full"))) == 5000


@pytest.mark.parametrize("shuffle_bytes", ["20KiB", "1GiB"])
def test_no_shuffle_hands_out_a_damaged_row(ds, path, data, shuffle, shuffle_bytes, device):
    (file,) = data_files(path)
    flip(file, offset_of_row(file, data, 2222))
    loader = loader_of(ds, 50, shuffle=shuffle, shuffle_bytes=shuffle_bytes, device=device)
    for _ in range(2):
        with pytest.raises(pager.CorruptionError, match=f"{file.name}.*checksum"):
            for batch in loader:
                checked_order([batch], data)


@pytest.mark.parametrize("verify", [True, False])
def test_a_file_cut_short_under_a_full_shuffle_is_an_error(ds, path, data, device, verify):
    loader = loader_of(ds, shuffle="full", device=device, verify=verify, memory="150KiB")
    order_of(loader)
    os.truncate(data_files(path)[0], 300_001)
    with pytest.raises(pager.CorruptionError, match="cut short"):
        for batch in loader:
            checked_order([batch], data)


@pytest.mark.parametrize("files", [3, 40])
def test_a_cut_within_a_verified_page_gives_no_zeros(path, files):
    for number in range(files):
        ds = pager.write(path, np.arange(100) + 100 * number, mode="append")
    loader = loader_of(ds, 10, shuffle="full")
    order_of(loader)
    os.truncate(data_files(path)[1], 256 + 8 * 90)
    with pytest.raises(pager.CorruptionError, match="cut short"):
        for _ in range(3):
            assert all(np.array_equal(batch["data"], batch["i"]) for batch in loader)


def test_a_window_may_draw_on_more_files_than_can_be_open(path, shuffle, transport, no_fsync):
    data = sample(300)
    with pager.Writer(path) as writer:
        for row in range(0, 300, 2):
            writer.write({name: value[row : row + 2] for name, value in data.items()})
            writer.commit()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 110, limits[1]))
    try:
        loader = loader_of(pager.open(path), shuffle=shuffle, transport=transport)
        assert sorted(checked_order(loader, data)) == list(range(300))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_full_shuffle_loads_into_ram_without_pythons_memfd_create(path, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    ds = pager.write(path, np.arange(5000), compression="auto")
    (batch,) = pager.Loader(ds, 5000, shuffle="full", device="cpu")
    assert sorted(batch["data"].tolist()) == list(range(5000))
