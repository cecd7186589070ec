"""Every kind of source, for test_conformance.py. A new kind joins with one line in `KINDS`.

Each is made by a function of an empty folder. That returns a dataset of `ROWS` rows, and the NumPy
values that it must give.
"""

import fsspec
import numpy as np
import zarr
from safetensors.numpy import save_file
from support import ragged_sample, random_array, rows_of, saved, sparse_sample, write_vecs

import pager

ROWS = 3000
X, Y = random_array((ROWS, 5, 7), np.float32), np.arange(ROWS) * 3
FLAT = X.reshape(ROWS, 35)


def dataset(compression=None):
    """Every kind of field, in three files with pages of different sizes."""

    def make(folder):
        tokens = ragged_sample(ROWS, longest=9000)
        tokens = pager.Ragged(tokens.values % 50, tokens.offsets)
        data = {"x": X, "y": Y, "tokens": tokens, "sparse": sparse_sample(ROWS)}
        for rows, size in (
            (slice(1200), "64KiB"),
            (slice(1200, 1201), 1),
            (slice(1201, None), "90KiB"),
        ):
            options = {"mode": "append", "page_bytes": size, "compression": compression}
            ds = pager.write(folder / "a", rows_of(data, rows), **options)
        assert ds._selection.traits.encoded == bool(compression)
        return ds, data

    return make


def under_a_url(make, name):
    """What another kind has written under `name`, read by requests from fsspec's memory store."""

    def upload(folder):
        (_, data), url = make(folder), f"memory://{folder.name}/{name}"
        fsspec.filesystem("memory").put(f"{folder / name}/", f"{url}/", recursive=True)
        ds = pager.open(url)
        assert ds._selection.traits.remote
        return ds, data

    return upload


def shards(folder, write, count):
    for number, rows in enumerate(np.array_split(np.arange(ROWS), count)):
        write(folder / f"part-{number}", rows)
    return pager.open(folder / "part-*")


def raw(folder):
    (folder / "a.bin").write_bytes(b"odd" + X.tobytes())
    return pager.open(folder / "a.bin", dtype="<f4", shape=(5, 7), offset=3), {"data": X}


def records(folder):
    array = np.zeros(ROWS, [("flag", "u1"), ("x", ">f4", (5, 7)), ("inner", [("y", "<i8")])])
    array["x"], array["inner"]["y"], array["flag"] = X, Y, Y % 5
    return pager.open(saved(folder, array)), {"flag": array["flag"], "x": X, "inner/y": Y}


def tensors(folder):
    def write(path, rows):
        save_file({"x": X[rows], "y": Y[rows]}, path)

    return shards(folder, write, 3).select(["x", "y"]), {"x": X, "y": Y}


def ground_truth(folder):
    ids = random_array((ROWS, 35), np.int32, 1)
    (folder / "gt.ibin").write_bytes(np.uint32([ROWS, 35]).tobytes() + ids.tobytes() + X.tobytes())
    return pager.open(folder / "gt.ibin"), {"data": ids, "distances": FLAT}


def in_zarr(store=None, **options):
    def make(folder):
        group = zarr.create_group(store() if store else folder / "a.zarr")
        group.create_array("x", data=X, **options)
        group.create_array(
            "y", data=Y, chunks=(777,), compressors=options.get("compressors", "auto")
        )
        return pager.open(group if store else folder / "a.zarr"), {"x": X, "y": Y}

    return make


def zarr_shards(folder):
    def write(path, rows):
        zarr.create_array(path, data=X[rows], chunks=(13 + rows[0] % 7, 5, 7))

    return shards(folder, write, 7), {"data": X}


def stacked(folder):
    group = zarr.create_group(folder / "a.zarr")
    for name in range(3):
        group.create_array(str(name), data=Y.astype(np.int16) + name, chunks=(20,))
    ds = pager.open(folder / "a.zarr", fields={"x": ["2", "0"], "y": "1"})
    return ds, {"x": np.int16([Y + 2, Y]).T, "y": np.int16(Y + 1)}


KINDS = {
    "dataset": dataset(),
    "compressed dataset": dataset("auto"),
    "url of a dataset": under_a_url(dataset(), "a"),
    "url of a compressed dataset": under_a_url(dataset("auto"), "a"),
    "url of zarr": under_a_url(in_zarr(chunks=(50, 5, 7)), "a.zarr"),
    "npy": lambda folder: (pager.open(saved(folder, X)), {"data": X}),
    "many npy": lambda folder: (
        shards(folder, lambda path, rows: saved(folder, X[rows], path.name), 21),
        {"data": X},
    ),
    "fortran": lambda folder: (pager.open(saved(folder, np.asfortranarray(X))), {"data": X}),
    "big-endian": lambda folder: (pager.open(saved(folder, X.astype(">f4"))), {"data": X}),
    "records": records,
    "raw": raw,
    "safetensors": tensors,
    "fvecs": lambda folder: (pager.open(write_vecs(folder / "a.fvecs", FLAT)), {"data": FLAT}),
    "ground truth": ground_truth,
    "zarr": in_zarr(chunks=(20, 5, 7)),
    "zarr raw": in_zarr(chunks=(23, 5, 7), compressors=None),
    "zarr tiles": in_zarr(chunks=(16, 2, 4), shards=(160, 4, 8)),
    "zarr in memory": in_zarr(zarr.storage.MemoryStore, chunks=(25, 3, 7)),
    "zarr shards": zarr_shards,
    "stacked": stacked,
}
