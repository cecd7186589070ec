"""Every kind of source, for test_conformance.py. A new kind joins with one line in `KINDS`.

Each is made by a function of an empty folder. That returns a dataset of `ROWS` rows, and the NumPy
values that it must give.
"""

import itertools
import unittest.mock

import fsspec
import numpy as np
import zarr
from megatron_files import write_pair
from safetensors.numpy import save_file
from support import (
    ragged_sample,
    random_array,
    rows_of,
    saved,
    sparse_sample,
    string_sample,
    write_vecs,
)

import pager

ROWS = 3000
X, Y = random_array((ROWS, 5, 7), np.float32), np.arange(ROWS) * 3
FLAT = X.reshape(ROWS, 35)
NUMBERS = ("x", "y", "tokens", "sparse")


def every_kind():
    tokens = ragged_sample(ROWS, longest=9000)
    tokens = pager.Ragged(tokens.values % 50, tokens.offsets)
    return {"x": X, "y": Y, "tokens": tokens, "sparse": sparse_sample(ROWS)}


def fields(names):
    known = every_kind() | string_sample(ROWS, longest=9000)
    return {name: known[name] for name in names}


def dataset(compression=None, names=NUMBERS):
    """These fields, in three files with pages of different sizes."""

    def make(folder):
        data = fields(names)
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


def megatron(*edges):
    """A pair of files for the rows between each two edges."""

    def make(folder):
        tokens = every_kind()["tokens"]
        for number, rows in enumerate(itertools.pairwise(edges)):
            write_pair(folder / f"part-{number}", rows_of({"": tokens}, slice(*rows))[""])
        return pager.open(folder / "part-*.idx", fields={"tokens": "data"}), {"tokens": tokens}

    return make


def without_descriptors(make):
    def patched(folder):
        with unittest.mock.patch("pager.sources.offsets_in_ram._SHARE_OF_DESCRIPTORS", 0):
            return make(folder)

    return patched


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


def piece(folder, name, data, how):
    """These values as a dataset, stored in one way, or as some view of other rows."""
    if how == "npy":
        return pager.open(saved(folder, *data.values(), name), fields={next(iter(data)): "data"})
    if how == "megatron":
        return pager.open(write_pair(folder / name, data["tokens"]), fields={"tokens": "data"})
    if how == "zarr":
        group = zarr.create_group(folder / f"{name}.zarr")
        for field, values in data.items():
            group.create_array(field, data=values, chunks=(21, *values.shape[1:]))
        return pager.open(folder / f"{name}.zarr")
    if how == "along":
        ((field, values),) = data.items()
        paired = pager.write(folder / name, {field: values.reshape(-1, 2, *values.shape[1:])})
        return paired.along(field, range(2, values.ndim + 1))
    count = len(next(iter(data.values())))
    rows, back = np.arange(count), slice(None)
    if how.endswith("slice"):
        rows, back = np.r_[:77, :count, :9], slice(77, -9)
    if how.endswith("scattered"):
        rows = np.random.default_rng(count).permutation(count)
        back = rows.argsort()
    options = {"compression": "auto" if "compressed" in how else None}
    size = 30_000 + 7000 * len(how)
    return pager.write(folder / name, rows_of(data, rows), page_bytes=size, **options).subset(back)


def concatenated(*ways, names=NUMBERS):
    def make(folder):
        data = fields(names)
        edges = np.linspace(0, ROWS, len(ways) + 1).astype(int)
        parts = (rows_of(data, slice(*pair)) for pair in itertools.pairwise(edges))
        made = map(piece, [folder] * len(ways), map(str, edges), parts, ways)
        return pager.concat(made), data

    return make


def zipped(**ways):
    def make(folder):
        data = fields(ways)
        return pager.zip(piece(folder, n, {n: data[n]}, how) for n, how in ways.items()), data

    return make


def nested(folder):
    """Half of the rows are a zip of a concat and an array, and the others one dataset."""
    data, half = {name: every_kind()[name] for name in ("tokens", "x")}, ROWS // 2
    tokens = [rows_of({"tokens": data["tokens"]}, s) for s in (slice(700), slice(700, half))]
    first = pager.concat(map(piece, [folder] * 2, "ab", tokens, ["compressed slice", "raw"]))
    first = pager.zip([first, piece(folder, "c", {"x": X[:half]}, "npy")])
    return pager.concat([first, piece(folder, "d", rows_of(data, slice(half, None)), "raw")]), data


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
    "megatron": megatron(0, ROWS),
    "many megatron": megatron(0, 0, 1, 1, *range(150, ROWS + 1, 150), ROWS),
    "megatron, short of descriptors": without_descriptors(megatron(0, 0, 1, 150, ROWS)),
    "zarr": in_zarr(chunks=(20, 5, 7)),
    "zarr raw": in_zarr(chunks=(23, 5, 7), compressors=None),
    "zarr tiles": in_zarr(chunks=(16, 2, 4), shards=(160, 4, 8)),
    "zarr in memory": in_zarr(zarr.storage.MemoryStore, chunks=(25, 3, 7)),
    "zarr shards": zarr_shards,
    "stacked": stacked,
    "concat": concatenated("raw", "slice", "raw"),
    "concat, partly compressed": concatenated("compressed slice", "raw", "compressed"),
    "concat of formats": concatenated("npy", "compressed", "zarr", "slice", names=["x"]),
    "concat with megatron": concatenated("megatron", "compressed", "megatron", names=["tokens"]),
    "zip with megatron": zipped(tokens="megatron", x="slice", y="npy"),
    "zip": zipped(x="raw", y="npy", tokens="slice", sparse="raw"),
    "zip, partly compressed": zipped(y="compressed", x="npy", tokens="compressed slice"),
    "zip with zarr": zipped(y="slice", x="zarr"),
    "zip of unlike views": zipped(x="scattered", y="raw", tokens="scattered", sparse="scattered"),
    "zip with sub-tensors": zipped(x="along", y="raw"),
    "concat of zips": nested,
    "text and bytes": dataset(names=["words", "x", "blobs", "tokens"]),
    "text alone, joined": concatenated("compressed slice", "raw", names=["words"]),
    "zip with text and bytes": zipped(x="npy", words="scattered", blobs="slice"),
}
