"""Valid Parquet gives the rows that pyarrow reads, and only damage is called corruption."""

import decimal

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import texts_of

import pager


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_delta_encoded_text(tmp_path, convert, encoding, version):
    words = ["a", None, "", "b"] * 500
    options = {"column_encoding": {"s": encoding}, "data_page_version": version}
    pq.write_table(pa.table({"s": words}), tmp_path / "a", use_dictionary=False, **options)
    assert texts_of(convert(tmp_path / "a"), "s") == words


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pa.decimal128(38, 18), ["12.5", "-100", None, "1e-18", "123456789012.345", "1e19"]),
        (pa.decimal128(38, 30), ["0.1", "-1e-30", "0"]),
        (pa.decimal256(76, 38), ["0.3", None, "-7e30"]),
        (pa.decimal256(50, 2), ["0.07", None, "-19.99"]),
        (pa.decimal256(76, 0), [str(2**63 - 1), "-5"]),
        (pa.decimal128(5, -2), ["1200", "-300"]),
    ],
    ids=str,
)
def test_decimals_are_judged_by_their_values(tmp_path, convert, kind, values):
    column = pa.array([value and decimal.Decimal(value) for value in values] * 99, kind)
    save = pq.write_table if kind.scale >= 0 else pyarrow.feather.write_feather
    save(pa.table({"d": column}), tmp_path / "a")
    expected = np.array([float(v or "nan") if kind.scale > 0 else int(v) for v in values] * 99)
    got = convert(tmp_path / "a")[:]["d"]
    assert got.dtype == expected.dtype and np.array_equal(got, expected, equal_nan=True)


@pytest.mark.parametrize(("scale", "value"), [(18, "1234567.123456789"), (0, str(2**64))])
def test_decimals_that_no_dtype_keeps(tmp_path, convert, scale, value):
    column = pa.array([decimal.Decimal(value)], pa.decimal128(38, scale))
    pq.write_table(pa.table({"d": column}), tmp_path / "a")
    with pytest.raises(pager.FormatError, match="more digits"):
        convert(tmp_path / "a")


def test_an_append_leaves_out_decimals_that_the_dataset_lacks(tmp_path, path):
    column = pa.array([decimal.Decimal(100)], pa.decimal128(38, 18))
    pq.write_table(pa.table({"n": [2], "d": column}), tmp_path / "a")
    pager.write(path, {"n": [1]})
    with pytest.warns(RuntimeWarning, match="'d' is left out"):
        assert pager.convert(tmp_path / "a", path, mode="append")[:]["n"].tolist() == [1, 2]


def patched(file, old, new):
    """Changes the first such bytes in the footer."""
    raw = file.read_bytes()
    footer = len(raw) - 8 - int.from_bytes(raw[-8:-4], "little")
    assert old in raw[footer:]
    file.write_bytes(raw[:footer] + raw[footer:].replace(old, new, 1))
    return file


@pytest.mark.parametrize("claimed", [0, 3, 60])
def test_a_footer_with_a_wrong_count_of_rows(tmp_path, convert, claimed):
    pq.write_table(pa.table({"n": np.arange(21)}), tmp_path / "a", row_group_size=8)
    file = patched(tmp_path / "a", bytes([0x16, 2 * 21]), bytes([0x16, 2 * claimed]))
    assert pq.read_metadata(file).num_rows == claimed
    assert convert(file)[:]["n"].tolist() == pq.read_table(file)["n"].to_pylist() == [*range(21)]


def test_a_codec_that_pyarrow_lacks_is_no_corruption(tmp_path, convert):
    pq.write_table(pa.table({"n": [1, 2]}), tmp_path / "a", compression="snappy")
    with pytest.raises(pager.FormatError, match=r"(?i)lzo") as caught:
        convert(patched(tmp_path / "a", b"\x01n\x15\x02", b"\x01n\x15\x06"))
    assert caught.type is pager.FormatError


def test_a_summary_of_other_files_names_their_folder(tmp_path, convert):
    table, parts = pa.table({"n": [1, 2]}), []
    pq.write_to_dataset(table, tmp_path / "t", metadata_collector=parts)
    pq.write_metadata(table.schema, tmp_path / "t/_metadata", metadata_collector=parts)
    with pytest.raises(pager.FormatError, match="open their folder"):
        convert(tmp_path / "t/_metadata")
    assert len(convert(tmp_path / "t")) == 2
