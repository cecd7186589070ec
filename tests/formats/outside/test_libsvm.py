"""LIBSVM text. `make sanitize` runs this under AddressSanitizer."""

import contextlib
import gzip

import hypothesis.strategies as st
import numpy as np
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from support import lists_of

import pager


@pytest.fixture
def read(tmp_path, convert):
    def read(text, name="a.svm", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return convert(tmp_path / name, **options)

    return read


def test_what_scikit_learn_writes(tmp_path, read):
    datasets = pytest.importorskip("sklearn.datasets")
    matrix = scipy.sparse.random(200, 50, 0.1, "csr", rng=0) * 1e3
    matrix[199, 49], labels = -1e-300, np.arange(200) / 7
    datasets.dump_svmlight_file(
        matrix, labels, str(tmp_path / "a"), comment="x:1", query_id=np.arange(200) // 9
    )
    x, y, qid = datasets.load_svmlight_file(tmp_path / "a", query_id=True, zero_based=True)
    text = (tmp_path / "a").read_text()
    for saved in (text, text.replace("\n", " \r\n").encode("utf-16"), gzip.compress(text.encode())):
        got = read(saved, "wrong.csv")[:]
        assert np.array_equal(got["data"].to_dense(), x.toarray())
        assert np.array_equal(got["label"], y) and got["qid"].tolist() == qid.tolist()


def test_indices_and_widths(read, path):
    train = read("+1 3:1 1:2 3:4\n-1\n" + "0 2:0\n" * 200 + "1 9:1")
    assert train[:2]["data"].to_dense().tolist() == [[0, 2, 0, 5, *[0] * 6], [0] * 10]
    assert read("1 1:5 2:6\n", one_based=True)[:]["data"].to_dense().tolist() == [[5, 6]]
    assert read("1 1:5\n", like=train).fields == train.fields
    assert read("1 1:5\n", n_features=7).fields["data"].shape == (7,)
    assert read("1 1:5\n" * 200 + f"1 {2**40}:1\n")[-1]["data"].indices.tolist() == [2**40]
    for options, message in (
        ({"like": train}, "does not fit"),
        ({"n_features": 7}, "n_features=7"),
    ):
        with pytest.raises(pager.SchemaError, match=message):
            read("1 10:5\n", **options)
    with pytest.raises(pager.FormatError, match=r"index 0.*one_based"):
        read("1 0:5\n", one_based=True)


@pytest.mark.parametrize("qids", [[2**53 + 1, 2**63 - 1, -(2**63)], [1] * 200 + [2**64 - 1]])
def test_query_ids_of_64_bits(read, qids):
    assert read("".join(f"0 qid:{qid} 1:1\n" for qid in qids))[:]["qid"].tolist() == qids


def test_several_labels_or_none(read):
    ds = read("1 1:1\n" * 200 + "2,3 1:1\n 4:1\n")
    assert lists_of(ds[199:]["label"]) == [[1], [2, 3], []]


def test_no_rows(read):
    assert len(read("")) == len(read("# nothing\n\n")) == 0


@pytest.mark.parametrize(
    "line",
    [
        "1 3:",
        "1 3",
        "1 :4",
        "1 -3:4",
        "1 3:4x",
        "1 3:0x10",
        "a 1:1",
        "1:2 1:1",
        "1 3:4,5",
        f"1 qid:{2**64}",
        "1 qid:1 qid:2",
    ],
)
def test_a_bad_line_is_named(read, line):
    with pytest.raises(pager.FormatError, match=r"a\.svm, line 301"):
        read("1 1:1\n" * 300 + line)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.floats(allow_nan=False) | st.decimals(-1e9, 1e9, places=7), min_size=1))
def test_numbers_round_as_in_python(read, numbers):
    got = read("".join(f"{number} 0:{number}\n" for number in numbers))[:]
    expected = np.array([float(str(number)) for number in numbers])
    assert got["label"].tobytes() == got["data"].data.tobytes() == expected.tobytes()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.lists(st.sampled_from([*"1.:,- #e\n\r", "qid:", "9" * 500, "7:1"]), max_size=12))
def test_any_text_gives_rows_or_an_error(read, pieces):
    with contextlib.suppress(pager.PagerError):
        assert len(read("".join(pieces), format="libsvm")) <= len(pieces)
