"""`.npz`, HDF5 and AnnData, against the libraries that wrote them."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from support import assert_same, cut, flip, lists_of, random_array, texts_of

import pager
from pager.formats.outside import hdf5, members, sparse
from pager.sources import chunks

X = random_array((300, 4, 3), np.int16)
DENSE = np.random.default_rng(0).integers(1, 99, (210, 36)) * (
    np.random.default_rng(1).random((210, 36)) < 0.2
)
DENSE[50:90] = 0


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(sparse, "RUN_ENTRIES", 300)
    monkeypatch.setattr(sparse, "MARK_ENTRIES", 16)
    monkeypatch.setattr(members, "_OFFSETS_AHEAD", 20)
    monkeypatch.setattr(hdf5, "_BAND_BYTES", 500)
    monkeypatch.setattr(chunks, "ROOM_BYTES", 1000)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, convert, save):
    records = np.zeros(300, [("a", "u1"), ("b", ">f8")])
    records["b"], words = np.arange(300), np.array(["é", "b", "é"] * 100)
    arrays = {"c": X, "f": np.asfortranarray(X.astype(">i2")), "none": np.zeros((300, 0))}
    save(tmp_path / "a.npz", **arrays, records=records, words=words, scalar=1, objects=[{}] * 300)
    with pytest.warns(RuntimeWarning) as caught:
        ds = convert(tmp_path / "a.npz")
    assert ["scalar" in str(caught[0].message), "unpickled" in str(caught[1].message)] == [True] * 2
    assert texts_of(ds, "words") == words.tolist()
    expected = arrays | {"f": X, "records/a": records["a"], "records/b": np.arange(300.0)}
    assert_same(ds.select(list(expected))[:], expected)


def test_a_damaged_npz(tmp_path, convert):
    np.savez(tmp_path / "a.npz", x=np.arange(99_999))
    flip(tmp_path / "a.npz", 400_000)
    with pytest.raises(pager.CorruptionError, match=r"a\.npz:x\.npy.*CRC"):
        convert(tmp_path / "a.npz")
    with pytest.raises(pager.CorruptionError, match=r"a\.npz"):
        convert(cut(tmp_path / "a.npz", -99))


@pytest.mark.filterwarnings("ignore:Constructing a DIA")
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("rows", [210, 0])
def test_scipys_layouts(tmp_path, convert, layout, rows):
    matrix = scipy.sparse.csr_array(DENSE[:rows])
    scipy.sparse.save_npz(
        tmp_path / "a.npz", matrix.tobsr((3, 2)) if layout == "bsr" else matrix.asformat(layout)
    )
    got = convert(tmp_path / "a.npz")[:]["data"]
    assert got.data.dtype == DENSE.dtype and np.array_equal(got.to_dense(), DENSE[:rows])


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_duplicate_entries_are_summed_as_in_scipy(tmp_path, convert, kind):
    matrix = kind(([1, 2, 4, 8], [1, 0, 1, 1], [0, 3, 4]), (2, 2))
    scipy.sparse.save_npz(tmp_path / "a.npz", matrix)
    got = convert(tmp_path / "a.npz")[:]["data"]
    assert len(got.data) == 3 and np.array_equal(got.to_dense(), matrix.toarray())


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": [0, 2]}, "index 2"),
        ({"indices": [-1, 0]}, "index -1"),
        ({"indptr": [0, 2, 1]}, "offset 2 is 1"),
        ({"indptr": [0, 1, 3]}, "offset 2 is 3"),
        ({"indptr": [0, 2]}, "make no"),
    ],
)
def test_a_malformed_sparse_matrix(tmp_path, convert, layout, change, message):
    parts = {"data": [1, 2], "indices": [0, 1], "indptr": [0, 1, 2], "shape": [2, 2]}
    np.savez(tmp_path / "a.npz", format=layout, **parts | change)
    with pytest.raises(pager.CorruptionError, match=message):
        convert(tmp_path / "a.npz")


def test_a_matrix_with_more_than_2_to_the_31_columns(tmp_path, convert):
    scipy.sparse.save_npz(
        tmp_path / "a.npz", scipy.sparse.coo_array(([5], ([1], [1 << 33])), (2, 1 << 34))
    )
    assert convert(tmp_path / "a.npz")[:]["data"].indices.tolist() == [1 << 33]


def test_hdf5(tmp_path, convert):
    lists = [list(range(n % 4)) for n in range(300)]
    with h5py.File(tmp_path / "a.bin", "w", userblock_size=512) as file:
        file.attrs["origin"] = np.bytes_("lab")
        file["g/plain"] = X.astype(">i2")
        file["g/plain"].attrs.update(add_offset=np.float32(2), limits=[np.nan, 1])
        file.create_dataset("rows", data=X, chunks=(7, 4, 3), compression="gzip")
        file.create_dataset("tall", data=X, chunks=(300, 1, 1), compression="lzf")
        file.create_dataset("unwritten", (300,), "f4", chunks=(9,), fillvalue=3)
        file["flags"] = X[:, 0, 0] > 0
        file["table"] = np.rec.fromarrays([np.arange(300), [b"a", b"bb"] * 150], names="n,s")
        file["words"] = ["é", "x", ""] * 100
        file.create_dataset(
            "lists",
            data=np.array([np.int32(each) for each in lists], object),
            dtype=h5py.vlen_dtype("i4"),
        )
        file["alias"], file["dangling"] = h5py.SoftLink("/rows"), h5py.SoftLink("/absent")
        file["outside"], file["g/loop"] = h5py.ExternalLink("other.h5", "/x"), file["g"]
    with pytest.warns(RuntimeWarning) as caught:
        ds = convert(tmp_path / "a.bin")
    said = [str(warning.message).split("'")[1] for warning in caught]
    assert said == ["dangling", "g/loop", "outside", "g/plain"]
    expected = dict.fromkeys(["g/plain", "rows", "tall", "alias"], X)
    expected |= {
        "unwritten": np.full(300, 3, "f4"),
        "flags": X[:, 0, 0] > 0,
        "table/n": np.arange(300),
    }
    assert_same(ds.select(list(expected))[:], expected)
    assert texts_of(ds, "table/s")[:2] == ["a", "bb"] and texts_of(ds, "words")[:3] == [
        "é",
        "x",
        "",
    ]
    assert lists_of(ds[:]["lists"]) == lists
    assert (ds.attrs, ds.fields["g/plain"].attrs) == (
        {"origin": "lab"},
        {"add_offset": 2, "limits": ["NaN", 1]},
    )
    with pytest.raises(pager.CorruptionError, match="truncated"):
        convert(cut(tmp_path / "a.bin", -999))


def test_shards_that_are_scaled_differently_are_refused(tmp_path, convert):
    for number in range(2):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file.create_dataset("t", data=[1]).attrs["scale_factor"] = number + 1
    with pytest.raises(pager.SchemaError, match=r"scale_factor=2 in .*1\.h5, but 1"):
        convert(tmp_path / "*.h5")


def annotated(path, x, genes="g", kinds=("T", "B", None)):
    anndata = pytest.importorskip("anndata")
    obs = {
        "kind": pd.Categorical([*kinds] * 70),
        "n_genes": np.arange(210),
        "maybe": pd.array([None, *range(209)], "Int32"),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        data = anndata.AnnData(
            x,
            pd.DataFrame(obs, [f"cell {n}" for n in range(210)]),
            pd.DataFrame({"n_cells": range(36)}, [f"{genes}{n}" for n in range(36)]),
            obsm={"pca": DENSE[:, :2] / 2},
            layers={"counts": scipy.sparse.csc_matrix(DENSE)},
            uns={"as long by chance": np.arange(210), "k": 1},
        )
        data.write_h5ad(path, compression="gzip") if "h5ad" in path.name else data.write_zarr(path)
    return path


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_anndata(tmp_path, convert, name, kind):
    file = annotated(tmp_path / name, kind(DENSE.astype("f4")))
    with pytest.raises(pager.FormatError, match=r"convert.*cache="):
        pager.open(file)
    ds = convert(file)
    got = ds[:]
    assert set(got) == {"X", "layers/counts", "obsm/pca"} | {
        f"obs/{name}" for name in ("_index", "kind", "n_genes", "maybe")
    }
    assert np.array_equal(got["X"] if kind is np.asarray else got["X"].to_dense(), DENSE)
    assert np.array_equal(got["layers/counts"].to_dense(), DENSE)
    assert np.array_equal(got["obs/maybe"], [np.nan, *range(209)], equal_nan=True)
    assert texts_of(ds, "obs/kind")[:3] == ["T", "B", None]
    assert ds.fields["X"].attrs == {"var_names": [f"g{n}" for n in range(36)]}
    assert len(convert(file, fields="var/n_cells")) == 36


def test_shards_of_anndata_share_codes_and_must_share_variables(tmp_path, convert):
    files = [
        annotated(tmp_path / f"{n}.h5ad", DENSE, kinds=kinds)
        for n, kinds in enumerate(["TBT", "NTA"])
    ]
    assert texts_of(convert(files), "obs/kind")[207:213] == list("TBTNTA")
    with pytest.raises(pager.SchemaError, match="var_names"):
        convert([*files, annotated(tmp_path / "other.h5ad", DENSE, genes="h")])


def test_anndata_from_before_its_tables_were_groups(tmp_path, convert):
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        file["X"] = np.eye(2)
        file["obs"] = np.rec.fromarrays([[b"c0", b"c1"], np.int8([1, 0])], names="index,kind")
        file["var"] = np.rec.fromarrays([[b"g0", b"g1"]], names="index")
        file["uns/kind_categories"] = [b"B", b"T"]
    ds = convert(tmp_path / "a.h5ad")
    assert texts_of(ds, "obs/kind") == ["T", "B"]
    assert ds.fields["X"].attrs == {"var_names": ["g0", "g1"]}


def test_small_codes_widen_when_shards_need_more(tmp_path, convert, path):
    files = [annotated(tmp_path / f"{n}.h5ad", DENSE) for n in range(2)]
    for number, name in enumerate(files):
        with h5py.File(name, "r+") as file:
            del file["obs/kind/categories"]
            file["obs/kind/categories"] = [f"{number} {n}" for n in range(100)]
    ds = convert(files, fields="obs/kind")
    assert ds.fields["obs/kind"].dtype == np.int32 and texts_of(ds, "obs/kind")[210] == "1 1"
    assert pager.convert(files[0], path, fields="obs/kind").fields["obs/kind"].dtype == np.int8
    with h5py.File(files[1], "r+") as file:
        file["obs/kind/codes"][0] = 99
    with pytest.raises(pager.SchemaError, match=r"int8 codes.*together"):
        pager.convert(files[1], path, fields="obs/kind", mode="append")


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (1, 1, 0, 1)], ids=str)
def test_dense_and_sparse_shards_make_one_sparse_field(tmp_path, convert, order):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.csc_array(DENSE))
    np.save(tmp_path / "a.npy", DENSE)
    files = [tmp_path / ("a.npz", "a.npy")[at] for at in order]
    with ThreadPoolExecutor(2) as pool:
        for ds in (convert(files), convert(files, executor=pool)):
            got = ds[:]["data"]
            assert np.array_equal(got.to_dense(), np.tile(DENSE, (len(order), 1)))
            assert got.data.dtype == DENSE.dtype and got.data.all()


def test_a_shard_takes_the_kind_of_the_dataset_that_it_must_fit(tmp_path, convert, path):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.csr_array(DENSE))
    np.save(tmp_path / "a.npy", DENSE)
    pager.convert(tmp_path / "a.npy", path)
    longer = pager.convert(tmp_path / "a.npz", path, mode="append")
    assert_same(longer[:], {"data": np.tile(DENSE, (2, 1))})
    sparse = convert(tmp_path / "a.npz")
    assert_same(convert(tmp_path / "a.npy", like=sparse)[:], sparse[:])
    np.save(tmp_path / "b.npy", DENSE[:, 1:])
    with pytest.raises(pager.SchemaError, match=r"\(35,\).*\(36,\)"):
        convert([tmp_path / "a.npz", tmp_path / "b.npy"])


@pytest.mark.parametrize("dtypes", ["i8 f4", "f8 i1", "? u1", "u1 i2", "f4 c8"])
def test_the_file_that_is_named_for_like_takes_both_shards(tmp_path, convert, dtypes):
    files = [tmp_path / "a.npy", tmp_path / "b.npz"]
    first, second = (
        np.array([[{"f": 0.5, "c": 1j, "i": -3, "u": 200, "?": 1}[dtype[0]], 0]], dtype)
        for dtype in dtypes.split()
    )
    np.save(files[0], first)
    scipy.sparse.save_npz(files[1], scipy.sparse.csr_array(second))
    with pytest.raises(pager.SchemaError, match="like=") as caught:
        convert(files)
    named = re.search(r"convert (\S+) first", str(caught.value))[1]
    got = convert(files, like=convert(named))[:]["data"]
    assert np.array_equal(got if "npy" in named else got.to_dense(), np.vstack([first, second]))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("group", "genes"), [("matrix", "features/name"), ("mm10", "gene_names")])
def test_the_counts_of_10x_genomics(tmp_path, convert, group, genes):
    by_gene = scipy.sparse.csc_array(DENSE.T.astype("i4"))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for part in ("data", "indices", "indptr", "shape"):
            file.create_dataset(f"{group}/{part}", data=getattr(by_gene, part), compression="gzip")
        file[f"{group}/barcodes"] = np.array([f"AC-{n}" for n in range(210)], "S")
        file[f"{group}/{genes}"] = np.array([f"g{n}" for n in range(36)], "S")
    ds = convert(tmp_path / "a.h5")
    assert list(ds.fields) == ["X", f"{group}/barcodes"]
    assert np.array_equal(ds[:]["X"].to_dense(), DENSE) and ds.fields["X"].dtype == np.int32
    assert ds.fields["X"].attrs == {"var_names": [f"g{n}" for n in range(36)]}
    assert len(convert(tmp_path / "a.h5", fields=f"{group}/data")) == by_gene.nnz
