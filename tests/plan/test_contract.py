"""What `pages()` and `Loader` promise on every device and transport."""

import errno
import itertools
import os

import numpy as np
import pytest
from support import (
    PAGE_ROWS,
    assert_same,
    data_files,
    flip,
    joined,
    offset_of_row,
    random_array,
    rows_of,
    sample,
    to_host,
)

import pager
from pager.formats.dtypes import DTYPES


@pytest.fixture
def options(device, transport):
    return {"device": device, "transport": transport}


@pytest.fixture(params=["pages", "loader"])
def read(request, options):
    """Either reader, in steps of one page of the `ds` fixture."""
    if request.param == "pages":
        return lambda ds, **more: ds.pages(**options, **more)
    return lambda ds, **more: iter(pager.Loader(ds, PAGE_ROWS, **options, **more))


def test_pages_are_aligned_views_in_order(ds, data, options):
    row = 0
    for page in ds.pages(**options):
        assert (page.start, page.rows) == (row, min(PAGE_ROWS, 5000 - row))
        assert_same(page, rows_of(data, slice(row, row + page.rows)))
        for view in page.values():
            on_gpu = type(view).__module__.startswith("cupy")
            assert on_gpu == (options["device"] == "cuda") and view.flags.c_contiguous
            assert (view.data.ptr if on_gpu else view.ctypes.data) % 256 == 0
        row += page.rows
    assert row == 5000


@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_torch_batches_are_contiguous_whatever_their_shape(path, device, batch_size):
    shapes = [(), (1,), (1, 3), (3, 1), (2, 1, 4), (3, 4, 2), (0, 2)]
    data = {str(shape): random_array((5, *shape), np.int32) for shape in shapes}
    batches = list(
        pager.Loader(pager.write(path, data), batch_size, device=device, framework="torch")
    )
    assert all(tensor.is_contiguous() for batch in batches for tensor in batch.values())
    assert_same(joined(batches), data)


@pytest.mark.parametrize("batch_size", [7, 470, PAGE_ROWS, 1999, 5000, 10**6])
def test_batches_of_any_size_stay_valid_for_good(ds, data, options, batch_size):
    with pager.Loader(ds, batch_size, memory="150KiB", **options) as loader:
        epochs = [list(loader), list(loader)]
    for batches in epochs:
        assert len(batches) == len(loader)
        assert {len(batch["y"]) for batch in batches[:-1]} <= {batch_size}
        assert_same(joined(batches), data)


def test_files_with_pages_of_many_slices_and_of_one_row(path, read):
    batches = [sample(rows, rows) for rows in (250_000, 1, 3000)]
    for batch, page_bytes in zip(batches, ("21MiB", 1, "4KiB"), strict=True):
        ds = pager.write(path, batch, mode="append", page_bytes=page_bytes)
    assert_same(joined(read(ds)), joined(batches))


@pytest.mark.parametrize("names", [["y"], ["y", "odd"], ["odd", "x"]])
def test_selected_fields(ds, data, read, names):
    assert_same(joined(read(ds.select(names))), {name: data[name] for name in names})


def test_many_fields_and_fields_without_width(path, read):
    data = {f"f{at}": random_array((999, at % 7), np.uint8, at) for at in range(100)}
    ds = pager.write(path, data, page_bytes="50KiB")
    assert_same(joined(read(ds)), data)
    assert_same(joined(read(ds.select("f0"))), {"f0": data["f0"]})


@pytest.mark.parametrize("framework", ["pages", None, "torch"])
def test_every_dtype(path, device, framework):
    names = list(DTYPES)
    if framework == "torch":
        import torch

        names = [name for name in names if hasattr(torch, name)]
    data = {name: random_array((300, 3), DTYPES[name]) for name in names}
    ds = pager.write(path, data, page_bytes="16KiB")
    if framework == "pages":
        assert_same(joined(ds.pages(device=device)), data)
    else:
        assert_same(joined(pager.Loader(ds, 77, device=device, framework=framework)), data)


def test_torch_batches_own_exactly_their_bytes(ds, data, options):
    batches = list(pager.Loader(ds, 600, framework="torch", **options))
    for tensor in batches[0].values():
        assert tensor.device.type == options["device"] and tensor.is_contiguous()
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
    assert_same(joined(batches), data)


def test_stats_name_the_transport_that_was_used(ds, options, recwarn):
    pages = ds.pages(**options)
    assert sum(page.rows for page in pages) == pages.stats.rows == 5000
    assert ds.nbytes <= pages.stats.bytes_read < 1.1 * ds.nbytes
    assert pages.stats.device.startswith(options["device"])
    if options["transport"] == "direct" and recwarn:
        pytest.skip("this file system has no O_DIRECT")
    assert pages.stats.transport == options["transport"].replace("auto", "staged")


def test_damage_surfaces_at_its_own_page(ds, path, data, read):
    (file,) = data_files(path)
    flip(file, offset_of_row(file, data, 4 * PAGE_ROWS + 100))
    reader = read(ds)
    assert_same(joined(itertools.islice(reader, 4)), rows_of(data, slice(4 * PAGE_ROWS)))
    with pytest.raises(pager.CorruptionError, match=f"{file.name}.*from row {4 * PAGE_ROWS}"):
        next(reader)


def test_verify_false_skips_the_check(ds, path, data, read):
    (file,) = data_files(path)
    flip(file, offset_of_row(file, data, 100))
    data["x"].view(np.uint8)[100, 0] ^= 0x02
    assert_same(joined(read(ds, verify=False)), data)


def test_a_missing_file_surfaces_at_its_first_page(ds, path, data, read):
    longer = pager.write(path, sample(10), mode="append")
    data_files(path)[1].unlink()
    reader = read(longer)
    assert_same(joined(itertools.islice(reader, 10)), rows_of(data, slice(10 * PAGE_ROWS)))
    with pytest.raises(pager.CorruptionError, match="missing"):
        list(reader)


@pytest.mark.parametrize("verify", [True, False])
def test_a_file_cut_short_meanwhile_surfaces_at_its_page(ds, path, data, read, verify):
    (file,) = data_files(path)
    reader = read(ds, memory="150KiB", verify=verify)
    next(reader)
    os.truncate(file, offset_of_row(file, data, 6 * PAGE_ROWS + 100))
    expected = rows_of(data, slice(PAGE_ROWS, 6 * PAGE_ROWS))
    assert_same(joined(itertools.islice(reader, 5)), expected)
    with pytest.raises(pager.CorruptionError, match="cut short"):
        next(reader)


def test_an_error_of_the_system_keeps_its_errno_and_path(ds, path, device):
    ds[0]
    (file,) = data_files(path)
    folder = os.open(path, os.O_RDONLY)
    for name in os.listdir("/proc/self/fd"):
        if os.path.realpath(f"/proc/self/fd/{name}") == str(file):
            os.dup2(folder, int(name))  # reading a folder fails
    os.close(folder)
    with pytest.raises(OSError) as caught:
        next(ds.pages(device=device, transport="staged"))
    assert (caught.value.errno, caught.value.filename) == (errno.EISDIR, str(file))


def test_pages_try_a_failed_page_again_and_never_skip_it(ds, path, data, options):
    (file,) = data_files(path)
    offset = offset_of_row(file, data, 0)
    flip(file, offset)
    pages = ds.pages(**options)
    for _ in range(2):
        with pytest.raises(pager.CorruptionError):
            next(pages)
    flip(file, offset)
    assert_same(joined(pages), data)


def test_held_views_are_never_overwritten(ds, data, options):
    kept = {}
    for number, page in enumerate(ds.pages(memory="300KiB", **options)):
        if number in (1, 4):
            kept[page.start + 5] = page["x"][5:9].T
    for row, view in kept.items():
        assert to_host(view).T.tobytes() == data["x"][row : row + 4].tobytes()
    assert_same(joined(list(ds.pages(**options))), data)


def test_a_view_held_by_torch_alone_is_never_overwritten(ds, data, options):
    import torch

    pages = ds.pages(memory="220KiB", **options)
    tensor = torch.from_dlpack(next(pages)["y"])
    assert sum(page.rows for page in pages) == 5000 - PAGE_ROWS
    del pages
    assert_same({"y": tensor}, {"y": data["y"][:PAGE_ROWS]})


def test_passes_are_independent(ds, data, options):
    loader = pager.Loader(ds, 800, **options)
    next(iter(loader))
    assert_same(joined(loader), data)
    ahead = iter(loader)
    first = [next(ahead), next(ahead)]
    behind, rest = zip(*zip(loader, ahead, strict=False), strict=True)
    assert_same(joined([*first, *rest]), data)
    assert_same(joined(behind), rows_of(data, slice(4000)))
