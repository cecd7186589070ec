"""`pager.xgboost.DataIter` with the real library, against training in memory."""

import numpy as np
import pytest
import scipy.sparse
from support import data_files, flip, pump_threads, run_python

import pager

xgboost = pytest.importorskip("xgboost")
DataIter = pager.xgboost.DataIter


@pytest.fixture(params=["QuantileDMatrix", "ExtMemQuantileDMatrix"])
def matrix_of(request, tmp_path, device):
    if device == "cuda" and not xgboost.build_info()["USE_CUDA"]:
        pytest.skip("needs an XGBoost with CUDA")

    def make(ds, **options):
        if request.param.startswith("Ext"):
            options["cache_prefix"] = tmp_path / "xgboost-cache"
        return getattr(xgboost, request.param)(DataIter(ds, device=device, **options))

    return make


def predictions(matrix, x, device, **parameters):
    parameters |= {"device": device, "max_depth": 4, "nthread": 1}
    model = xgboost.train(parameters, matrix, 6)
    return model.predict(xgboost.DMatrix(x))


def check(matrix, device, x, parameters, **fields):
    """There are fewer different values than bins, so both must find the same splits."""
    ours = predictions(matrix, x, device, **parameters)
    theirs = predictions(xgboost.QuantileDMatrix(x, **fields), x, device, **parameters)
    assert (matrix.num_row(), matrix.num_col()) == x.shape and ours.std() > 0.05
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
    return ours


def table(rows=3000):
    random = np.random.default_rng(0)
    x = random.integers(20, size=(rows, 6)).astype(np.float64)
    y = (x[:, 0] + x[:, 1] + random.integers(6, size=rows)) // 12
    x[random.random(x.shape) < 0.1] = np.nan
    return {"x": x, "y": y.astype(np.int8), "w": random.integers(1, 9, rows).astype(np.uint8)}


def test_agaricus(shared, path, device, matrix_of):
    from sklearn.datasets import load_svmlight_file

    (file,) = (shared / "corpus/libsvm").glob("agaricus*")
    x, y = load_svmlight_file(file, zero_based=True)
    matrix = matrix_of(pager.convert(file, path), batch_size=300)
    predicted = check(matrix, device, x, {"objective": "binary:logistic"}, label=y)
    assert ((predicted > 0.5) == y).mean() > 0.98


def test_dense_rows_with_weights(path, device, matrix_of):
    data = table()
    ds = pager.write(path, data | {"x": data["x"].reshape(-1, 2, 3)}, page_bytes="16KiB")
    before = pump_threads()
    matrix = matrix_of(ds, data="x", label="y", weight="w", batch_size=700)
    assert pump_threads() <= before
    check(matrix, device, data["x"], {}, label=data["y"], weight=data["w"])
    assert np.array_equal(matrix.get_weight(), data["w"])


def test_sparse_rows_keep_zero_apart_from_absent(path, device, matrix_of):
    data = table()
    present = ~np.isnan(data["x"])
    present[1000:2100] = False  # a whole batch is empty
    x = scipy.sparse.csr_array((data["x"][present], present.nonzero()), shape=(3000, 9))
    labels = np.column_stack([present[:, 2], data["x"][:, 3] == 0])
    ds = pager.write(path, {"data": x, "label": labels}, compression="auto")
    check(matrix_of(ds, batch_size=500), device, x, {}, label=labels)


def test_no_query_is_cut(path, device, matrix_of):
    data, sizes = table(), np.array([1, 700, 9, *[20] * 114, 10])
    weights = np.arange(len(sizes)) % 3 + 1
    ids = (len(sizes) - np.arange(len(sizes))) << 32  # falling, and alike in their low halves
    ds = pager.write(path, data | {"q": ids.repeat(sizes), "w": weights.repeat(sizes)})
    matrix = matrix_of(ds, data="x", label="y", qid="q", weight="w", batch_size=333)
    assert np.array_equal(matrix.get_group(), sizes) and (matrix.get_weight() == weights).all()
    fields = {"label": data["y"], "group": sizes, "weight": weights}
    check(matrix, device, data["x"], {"objective": "rank:ndcg"}, **fields)


def test_one_iterator_serves_several_matrices_and_any_rank(path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    batches = DataIter(pager.write(path, np.arange(50.0)), batch_size=7)
    assert batches.next(lambda **batch: None)
    batches.reset()
    first = xgboost.QuantileDMatrix(batches)
    second = xgboost.QuantileDMatrix(batches, ref=first)
    assert (first.num_row(), second.num_row(), second.num_col()) == (50, 50, 1)
    assert not first.get_label().size


def test_damage_reaches_the_caller(path, matrix_of):
    ds = pager.write(path, table(), page_bytes="16KiB")
    flip(data_files(path)[0], 100_000 // 20480 * 20480 + 9000)
    with pytest.raises(pager.CorruptionError):
        matrix_of(ds, data="x", label="y", batch_size=100)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "no field 'data'"),
        ({"data": ["x", "y"]}, TypeError, "stack columns"),
        ({"data": "tokens"}, ValueError, "dense or sparse; field 'tokens' is ragged"),
        ({"data": "x", "label": "sparse"}, ValueError, "label must be"),
        ({"data": "x", "weight": "odd"}, ValueError, "one for each row"),
        ({"data": "x", "batch_size": 0}, ValueError, "batch_size"),
        ({"data": "x", "memory": "much"}, ValueError, "memory"),
    ],
)
def test_bad_arguments(mixed_ds, options, error, message):
    with pytest.raises(error, match=message):
        DataIter(mixed_ds, **options)


def test_bad_queries(path):
    ds = pager.write(path, {"data": np.zeros(4), "q": [7, 7, 8, 7], "w": [1, 2, 1, 1]})
    with pytest.raises(ValueError, match="query 7 in field 'q' do not lie together"):
        DataIter(ds, qid="q")
    with pytest.raises(ValueError, match="'w' changes within query 7, at row 1"):
        DataIter(ds.subset([0, 1, 2]), qid="q", weight="w")
    with pytest.raises(ValueError, match="no rows"):
        DataIter(ds.subset([]))


def test_xgboost_is_imported_on_first_use():
    code = """
    import sys, pager
    assert "xgboost" not in sys.modules
    sys.modules["xgboost"] = None
    try:
        pager.xgboost
    except ImportError as error:
        print(error)
    del sys.modules["xgboost"]
    print(pager.xgboost.DataIter.__name__)
    """
    assert run_python(code).stdout.endswith("pip install 'gpu-pager[xgboost]'\nDataIter\n")
