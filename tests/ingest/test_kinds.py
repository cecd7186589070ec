"""The option `kinds`."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import zarr
from support import lists_of, saved, texts_of

import pager

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("no_fsync")]

RAGGED, CATEGORY = {"x": "ragged"}, {"x": "category"}


@pytest.fixture
def table(tmp_path):
    """Saves a column as the member "x" of a new Parquet file."""

    def save(values, kind=None, **metadata):
        file = tmp_path / f"{len(list(tmp_path.glob('*.parquet')))}.parquet"
        pq.write_table(pa.table({"x": pa.array(values, kind)}, metadata=metadata), file)
        return file

    return save


@pytest.fixture(params=["serial", "executor"])
def executor(request):
    with ThreadPoolExecutor(2) as threads:
        yield threads if request.param == "executor" else None


def test_a_ragged_first_shard_takes_later_ones(table, path):
    pager.convert(table([[1, 2], [3, 4]]), path, kinds=RAGGED)
    ds = pager.convert(table([[5], []]), path, mode="append")
    assert lists_of(ds[:]["x"]) == [[1, 2], [3, 4], [5], []]


def test_the_remedy_for_a_dense_dataset_can_be_followed(table, path, tmp_path):
    dense, later = pager.convert(table([[1, 2]]), path), table([[3], [4, 5, 6]])
    remedy = r"convert.*kinds=\{'x': 'ragged'\}"
    with pytest.raises(pager.SchemaError, match=remedy):
        pager.convert(later, path, mode="append")
    with pytest.raises(pager.SchemaError, match=remedy):
        pager.convert(later, tmp_path / "new", like=dense)
    pager.convert(dense, tmp_path / "new", kinds=RAGGED)
    ds = pager.convert(later, tmp_path / "new", mode="append", kinds=RAGGED)
    assert lists_of(ds[:]["x"]) == [[1, 2], [3], [4, 5, 6]]


def test_lists_of_every_sort_become_one_ragged_field(table, convert, executor):
    files = [
        table([None, None]),
        table([[1, 2], [3, 4]], pa.list_(pa.int64(), 2)),
        table([[5, 6, 7]], pa.list_(pa.int64(), 3)),
        table([[8], None]),
    ]
    with pytest.raises(pager.SchemaError, match=r"kinds=\{'y': 'ragged'\} takes rows of any"):
        convert(files, fields={"y": "x"}, executor=executor)
    ds = convert(files, fields={"y": "x"}, kinds={"y": "ragged"}, executor=executor)
    assert ds.fields["y"].dtype == np.int64
    assert lists_of(ds[:]["y"]) == [[], [], [1, 2], [3, 4], [5, 6, 7], [8], []]


def test_an_absent_list_of_fixed_size_is_empty(tmp_path, convert):
    batch = pa.record_batch({"x": pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2))})
    with pa.ipc.new_file(tmp_path / "a.arrow", batch.schema) as writer:
        writer.write(batch)
    ds = convert(tmp_path / "a.arrow", kinds=RAGGED)
    assert (ds.fields["x"].dtype, lists_of(ds[:]["x"])) == (np.int8, [[1, 2], [], [3, 4]])


def test_arrays_are_converted_and_the_cache_tells_kinds_apart(tmp_path):
    arrays = np.arange(12).reshape(2, 3, 2), np.arange(2).reshape(1, 1, 2)
    files = [saved(tmp_path, array, f"{at}.npy") for at, array in enumerate(arrays)]
    cache = tmp_path / "cache"
    for kind in ("ragged", "category"):
        with pytest.raises(pager.FormatError, match=r"cannot be read in place.*cache="):
            pager.open(files[0], kinds={"data": kind})
    ds = pager.open(files, cache=cache, kinds={"data": "ragged"})
    assert lists_of(ds[:]["data"]) == [*arrays[0].tolist(), *arrays[1].tolist()]
    for kinds, shape, categories in [
        ({"data": "ragged"}, (None, 2), None),
        ({"data": "category"}, (1, 2), ("0", "1")),
        ({}, (1, 2), None),
    ]:
        field = pager.open(files[1], cache=cache, kinds=kinds).fields["data"]
        assert (field.shape, field.categories) == (shape, categories)


def test_a_dataset_opens_as_it_is_only_if_it_has_the_kinds(path, tmp_path):
    pager.write(path, {"x": np.ones((2, 1), int), "r": pager.Ragged([1], [0, 0, 1])})
    assert pager.open(path, kinds={"r": "ragged"}).fields["x"].kind == "dense"
    with pytest.raises(pager.FormatError, match=r"pager\.convert"):
        pager.open(path, kinds=RAGGED)
    assert lists_of(pager.open(path, kinds=RAGGED, cache=tmp_path / "c")[:]["x"]) == [[1], [1]]


def test_single_labels_of_libsvm_can_be_ragged(tmp_path, convert):
    (tmp_path / "a.svm").write_text("1 1:2\n0 2:3\n")
    assert lists_of(convert(tmp_path / "a.svm", kinds={"label": "ragged"})[:]["label"]) == [
        [1],
        [0],
    ]


def test_categories_have_no_limit(table, convert, executor, monkeypatch):
    monkeypatch.setattr(pager.ingest.survey, "MAX_LABEL_BYTES", 0)
    texts = [f"{number:0200}" for number in range(30)]
    files = [table(texts[:20]), table([None, *texts[10:]])]
    with pytest.raises(pager.FormatError, match=r"kinds=\{'x': 'category'\} takes any number"):
        convert(files, max_categories=0, executor=executor)
    ds = convert(files, max_categories=0, kinds=CATEGORY, executor=executor)
    assert texts_of(ds, "x") == [*texts[:20], None, *texts[10:]]


def test_numbers_in_csv_keep_their_spelling(tmp_path, convert):
    (tmp_path / "a.csv").write_text("x,y,n\n00501,7,1\n,8,2\n1.50,7,3\n")
    ds = convert(tmp_path / "a.csv", kinds=CATEGORY)
    assert texts_of(ds, "x") == ["00501", None, "1.50"]
    ds = convert(tmp_path / "a.csv", fields={"x": ["x", "y"]}, kinds=CATEGORY)
    assert ds[:]["x"].tolist() == [[0, 0], [-1, 1], [1, 0]]
    assert ds.fields["x"].attrs["column_categories"] == {"x": ["00501", "1.50"], "y": ["7", "8"]}


def test_integers_get_codes_in_order_of_appearance(table, convert, executor):
    numbers = np.random.default_rng(0).integers(-300, 300, 600).tolist()
    files = [table(numbers[:400]), table([None, *numbers[400:]], pa.int16())]
    ds = convert(files, kinds=CATEGORY, executor=executor)
    texts = list(map(str, numbers))
    assert ds.fields["x"].categories == tuple(dict.fromkeys(texts))
    assert texts_of(ds, "x") == [*texts[:400], None, *texts[400:]]
    test = table([numbers[0], 1000])
    with pytest.raises(pager.SchemaError, match=r"kinds=\{'x': 'category'\} makes text"):
        convert(test, like=ds)
    assert convert(test, like=ds, kinds=CATEGORY)[:]["x"].tolist() == [0, -1]


def test_class_labels_become_their_names(table, convert):
    features = {"x": {"_type": "ClassLabel", "names": ["cat", "dog", "eel"]}}
    file = table([2, -1, 0], huggingface=json.dumps({"info": {"features": features}}))
    ds = convert(file, kinds=CATEGORY)
    assert (ds.fields["x"].categories, ds[:]["x"].tolist()) == (("cat", "dog", "eel"), [2, -1, 0])


def test_flags_become_their_names(tmp_path, convert):
    flags = {"flag_values": [4, 8], "flag_meanings": "land sea"}
    array = zarr.create_array(tmp_path / "a.zarr", data=np.array([8, 5, 4]), attributes=flags)
    ds = convert(array, kinds={"data": "category"})
    assert (texts_of(ds, "data"), ds.fields["data"].attrs) == (["sea", "5", "land"], {})


@pytest.mark.parametrize(
    ("values", "options", "error", "message"),
    [
        ([1], {"kinds": "ragged"}, TypeError, "takes a dict"),
        ([1], {"kinds": {"x": "dense"}}, ValueError, "'ragged' or 'category' for 'x', not 'dense'"),
        ([1], {"kinds": {"x": ["ragged"]}}, ValueError, "'ragged' or 'category'"),
        ([0.5], {"kinds": {"x": "text"}}, pager.SchemaError, "neither strings nor integers"),
        ([["a"]], {"kinds": {"x": "text"}}, pager.SchemaError, "several texts"),
        ([[1]], {"kinds": {"x": "bytes"}}, pager.SchemaError, "not just of uint8"),
        (["a"], {"kinds": {"x": "text"}, "fields": {"x": ["x"]}}, ValueError, "stacks"),
        ([1], {"kinds": {"z": "ragged"}}, ValueError, "names 'z', but the fields are 'x'$"),
        ([1], {"kinds": RAGGED, "fields": {"y": "x"}}, ValueError, "names that fields= gives"),
        ([[1]], {"kinds": RAGGED, "fields": {"x": ["x"]}}, ValueError, "stacks"),
        ([1], {"kinds": RAGGED}, pager.SchemaError, "single values"),
        ([0.5], {"kinds": CATEGORY}, pager.SchemaError, "float64, and only text"),
        ([b"\xff"], {"kinds": CATEGORY}, pager.FormatError, "cannot be a field.*UTF-8"),
    ],
)
def test_what_cannot_be_is_refused(table, convert, values, options, error, message):
    with pytest.raises(error, match=message):
        convert(table(values), **options)


@pytest.mark.parametrize("kinds", [RAGGED, CATEGORY], ids=str)
def test_conflicts_with_what_is_settled(table, path, convert, kinds):
    ds = pager.convert(file := table([[1, 2]]), path)
    with pytest.raises(pager.SchemaError, match="conflicts with like=, in which that field is de"):
        convert(file, like=ds, kinds=kinds)
    with pytest.raises(pager.SchemaError, match="conflicts with the dataset"):
        pager.convert(file, path, mode="append", kinds=kinds)
    sparse = pager.write(path, {"x": scipy.sparse.eye_array(2, dtype=int)}, mode="overwrite")
    with pytest.raises(pager.SchemaError, match="a sparse matrix"):
        convert(sparse, kinds=kinds)
