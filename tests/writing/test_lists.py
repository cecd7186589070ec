"""Rows that are given as lists: Python's, arrays, and Arrow's."""

import ml_dtypes
import numpy as np
import pytest
from support import lists_of, run_python

import pager

pa = pytest.importorskip("pyarrow")
pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("no_fsync")]

ROWS = [[1, 2], [], [3]]
PAIRS = [[[1, 2]], [], [[3, 4], [5, 6]]]
BIG = 2**60 + 1


def written(path, value, **options):
    """The field's kind and dtype, and its rows."""
    ds = pager.write(path, {"x": value}, **options)
    field, rows = ds.fields["x"], ds[:]["x"]
    return field.kind, field.dtype, lists_of(rows) if field.kind == "ragged" else rows.tolist()


@pytest.mark.parametrize(
    ("value", "kind", "dtype", "rows"),
    [
        (ROWS, "ragged", "i8", ROWS),
        (((1, 2), (), range(3, 4)), "ragged", "i8", ROWS),
        (PAIRS, "ragged", "i8", PAIRS),
        ([[1], [0.5, 2]], "ragged", "f8", [[1], [0.5, 2]]),
        ([[True], []], "ragged", "?", [[True], []]),
        ([[2**63 + 1], [1, 2]], "ragged", "u8", [[2**63 + 1], [1, 2]]),
        ([np.array([1, 2], ">u2"), np.array([]), np.array([3], "<u2")], "ragged", "u2", ROWS),
        ([[1, 2], [], np.array([3], ml_dtypes.bfloat16)], "ragged", ml_dtypes.bfloat16, ROWS),
        ([list(np.array(row, "i1")) for row in ROWS], "ragged", "i1", ROWS),
        (np.array(ROWS, object), "ragged", "i8", ROWS),
        ([[1, 2], [3, 4]], "dense", "i8", [[1, 2], [3, 4]]),
        ([np.ones(1, "i1"), np.ones(1, "f4")], "dense", "f4", [[1], [1]]),
        ([[], []], "dense", "f8", [[], []]),
        (pa.array(ROWS, pa.list_(pa.uint16())), "ragged", "u2", ROWS),
        (pa.array([None, [None], *ROWS, [9]], pa.large_list(pa.int8()))[2:5], "ragged", "i1", ROWS),
        (pa.array(ROWS, pa.list_view(pa.float32())), "ragged", "f4", ROWS),
        (pa.array([[1], [2]]), "ragged", "i8", [[1], [2]]),
        (pa.array([[True], []]), "ragged", "?", [[True], []]),
        (
            pa.chunked_array([PAIRS[:1], [], [[]], PAIRS[2:]], pa.array(PAIRS).type),
            "ragged",
            "i8",
            PAIRS,
        ),
        (pa.chunked_array([], pa.list_(pa.int8())), "ragged", "i1", []),
        (pa.array([[0, 0], [1, 2]], pa.list_(pa.int8(), 2))[1:], "dense", "i1", [[1, 2]]),
        (pa.chunked_array([[[1]], [[2]]], pa.list_(pa.int8(), 1)), "dense", "i1", [[1], [2]]),
    ],
)
def test_the_field_that_lists_make(path, value, kind, dtype, rows):
    assert written(path, value) == (kind, dtype, rows)


@pytest.mark.parametrize(
    ("library", "make"),
    [
        ("pandas", lambda pandas: pandas.Series(ROWS, index=[5, 1, 0])),
        ("torch", lambda torch: [torch.tensor(row) for row in ROWS]),
    ],
)
def test_rows_of_other_libraries(path, library, make):
    assert written(path, make(pytest.importorskip(library))) == ("ragged", "i8", ROWS)


def test_lists_alone_are_a_batch_and_arrays_are_batches(tmp_path):
    batches = [ROWS, pa.array(ROWS), pa.chunked_array([ROWS]), iter([ROWS[:2], ROWS[2:]])]
    for at, data in enumerate(batches):
        assert lists_of(pager.write(tmp_path / str(at), data)[:]["data"]) == ROWS
    assert pager.write(tmp_path / "a", [np.ones(2), np.ones(1)])[:]["data"].shape == (3,)
    with pytest.raises(TypeError, match="name each field"):
        pager.write(tmp_path / "b", [[np.ones((2, 2)), np.ones(2)]])


def test_a_ragged_field_takes_any_lists_that_keep_their_values(path, tmp_path):
    like = pager.write(path, {"x": pager.Ragged(np.zeros(0, "u2"), [0])})
    fixed = pa.array([[3, 4]], pa.list_(pa.uint16(), 2))
    with pager.Writer(path, mode="append") as writer:
        for value in ([[1], [2]], fixed, [], [[]], pa.array([[]]), [np.array([5], "u2")]):
            writer.write({"x": value})
        for number in (-1, 65536, 0.5):
            with pytest.raises(pager.SchemaError, match=f"uint16, which would change {number}"):
                writer.write({"x": [[number]]})
        with pytest.raises(pager.SchemaError, match="cast it to uint16"):
            writer.write({"x": [np.array([1])]})
    assert lists_of(pager.open(path)[:]["x"]) == [[1], [2], [3, 4], [], [], [5]]
    assert written(tmp_path / "new", [[1], [2]], like=like) == ("ragged", "u2", [[1], [2]])


def test_a_dense_field_takes_lists_of_its_length(path):
    pager.write(path, {"x": [[1, 2]]})
    assert written(path, pa.array([[3, 4]]), mode="append") == ("dense", "i8", [[1, 2], [3, 4]])
    for value in (ROWS, [[1]], pa.array([[1]])):
        with pytest.raises(pager.SchemaError, match=r"pager\.Ragged.*kinds=\{'x': 'ragged'\}"):
            written(path, value, mode="append")


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ([[1], None], ValueError, "None in row 1"),
        ([5, [1]], ValueError, "5 in row 0"),
        ([[1], [2, None]], ValueError, "None in a list"),
        ([[1], [None]], TypeError, "in the place of None"),
        ([[1], [2, "a"]], TypeError, "mix int and str"),
        ([[True], [2, 3]], TypeError, "mix bool and int"),
        ([[1], [2, [3]]], TypeError, "mix int and list"),
        ([["a"], []], TypeError, "integer codes"),
        ([[[1]], [[2], [3, 4]]], ValueError, "only the first axis"),
        ([[[1]], [[2, 3]]], ValueError, "only the first axis"),
        ([np.ones((1, 2)), np.ones((2, 3))], ValueError, "only the first axis"),
        ([np.ones(1, "i4"), np.ones(2, "f4")], TypeError, "mix float32 and int32"),
        ([np.ones(1, "i4"), [0.5, 1]], pager.SchemaError, "would change 0.5"),
        ([np.ma.masked_equal([1, 2], 2), []], ValueError, "masked"),
        ([[BIG], [0.5, 1]], ValueError, f"would round {BIG}"),
        ([[2**63], [-1, 1]], ValueError, "no 64-bit type"),
        ([[2**64], []], ValueError, "no 64-bit type"),
        (pa.chunked_array([ROWS, [[1], None]]), ValueError, "null in row 4"),
        (pa.array([[1], [], [2, None]]), ValueError, "null in row 2"),
        (pa.array([[[1, 2]], [[3, None]]]), ValueError, "null in row 1"),
        (pa.array([[[1]], [None]]), ValueError, "null in row 1"),
        (pa.array([[1], None], pa.list_(pa.int8(), 1)), ValueError, "null in row 1"),
        (pa.array([[[1], [2, 3]]]), ValueError, "inner lists"),
        (pa.array([["a"]]), TypeError, "lists of string"),
    ],
)
def test_bad_lists_are_refused(path, value, error, message):
    with pytest.raises(error, match=f"'x'.*{message}"):
        written(path, value)


def test_no_library_is_imported_to_look_at_a_value(path):
    code = """
        import sys, pager
        pager.convert(pager.write(sys.argv[1], {"x": [[1], []]}), sys.argv[1] + "-copy")
        print(sorted({"pyarrow", "datasets"} & sys.modules.keys()))
    """
    assert run_python(code, path).stdout.strip() == "[]"
