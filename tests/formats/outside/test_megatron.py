"""Megatron's pairs of files. tests/sources/test_conformance.py has what all sources share."""

import gc
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
from lazy_device import eventually
from megatron_files import DTYPES, index_bytes, index_parts, write_pair
from support import (
    assert_same,
    checked_order,
    cut,
    joined,
    order_of,
    ragged_sample,
    rows_of,
    run_python,
    saved,
)

import pager
from pager.formats.outside import megatron
from pager.sources import in_place, ragged_in_place

DOCUMENTS = ragged_sample(300, longest=2000)
DATA = {"data": DOCUMENTS}


@pytest.fixture(autouse=True)
def small_steps(monkeypatch, no_fsync):
    monkeypatch.setattr(in_place, "PAGE_BYTES", 1500)
    monkeypatch.setattr(ragged_in_place, "_OFFSETS_AT_ONCE", 100)
    monkeypatch.setattr(megatron, "_SEQUENCES_AT_ONCE", 70)


@pytest.fixture
def index(tmp_path):
    return write_pair(tmp_path / "web", DOCUMENTS)


def documents_of(*lengths):
    offsets = np.cumsum([0, *lengths])
    return pager.Ragged(np.arange(offsets[-1], dtype=np.int32), offsets)


def test_it_is_a_ragged_field_in_place(index, convert, run):
    ds = pager.open(index, cache=index.parent / "cache")
    assert ds.fields == convert(index).fields == {"data": pager.Field("ragged", np.uint16, (None,))}
    assert not (index.parent / "cache").exists()
    traits = ds._selection.traits
    assert traits.mappable and not traits.needs_python and traits.pages > 3
    assert "read in place" in run("info", index)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(tmp_path, convert, device, dtype):
    documents = ragged_sample(50, dtype=dtype, longest=333)
    parts = index_parts(documents, modes=DTYPES.index(dtype) % 2)
    index = write_pair(tmp_path / "a", documents, parts)
    assert_same(joined(pager.open(index).pages(device=device)), {"data": documents})
    assert_same(convert(index, format="megatron")[:], {"data": documents})


@pytest.mark.parametrize("lengths", [[], [0] * 400, [3, 3], [0, 900, *[0] * 400, 900, 0]], ids=len)
def test_no_documents_empty_ones_and_equal_ones(tmp_path, convert, device, transport, lengths):
    data = {"data": documents_of(*lengths)}
    ds = pager.open(index := write_pair(tmp_path / "a", data["data"]))
    assert_same(ds[:], data)
    assert_same(convert(index)[:], data)
    ds.verify()
    options = {"device": device, "transport": transport}
    assert sum(len(page["data"]) for page in ds.pages(**options)) == len(lengths)
    for shuffle in (True, "full"):
        batches = pager.Loader(ds, 300, shuffle=shuffle, index="i", **options)
        assert sorted(order_of(batches)) == list(range(len(lengths)))
        assert batches.state_dict()


def test_shards_and_names(tmp_path, path):
    for number, rows in ((10, slice(100, None)), (2, slice(100)), (3, slice(0))):
        write_pair(tmp_path / f"part-{number}", rows_of(DATA, rows)["data"])
    ds = pager.open(tmp_path / "*.idx", fields={"ids": "data", "labels": "data"})
    assert_same(joined(ds.pages(device="cpu")), {"ids": DOCUMENTS, "labels": DOCUMENTS})
    assert_same(ds.select("labels")[::-3], rows_of({"labels": DOCUMENTS}, slice(None, None, -3)))
    with ThreadPoolExecutor(2) as executor:
        assert_same(pager.convert(tmp_path / "*.idx", path, executor=executor)[:], DATA)


def test_it_splits_mixes_and_shuffles_as_its_dataset_does(index, path):
    def seen(ds):
        blend = pager.mix(ds.split([0.7, 0.3]), [1, 2])
        options = {"shuffle": True, "shuffle_bytes": 3000, "device": "cpu", "index": "i"}
        return joined(pager.Loader(blend, 20, steps=30, **options))

    assert_same(seen(pager.open(index)), seen(pager.write(path, DATA)))


@pytest.mark.parametrize("transport", ["auto", "mmap"])
def test_its_tokens_are_pinned_for_a_gpu(index, pinning, transport):
    options = {"shuffle": True, "index": "i", "device": "cuda", "transport": transport}
    with pager.Loader(pager.open(index), 64, **options) as batches:

        def epoch_is_pinned():
            assert sorted(checked_order(batches, DATA)) == list(range(len(DOCUMENTS)))
            return batches.stats.pinned_bytes or transport == "mmap"

        eventually(epoch_is_pinned)
        assert epoch_is_pinned()


def test_a_state_fits_the_same_documents_in_any_shards_and_no_others(tmp_path):
    def loader(*shards):
        folder = tmp_path / str(len(os.listdir(tmp_path)))
        folder.mkdir()
        files = [write_pair(folder / str(at), shard) for at, shard in enumerate(shards)]
        return pager.Loader(pager.open(files), 1, device="cpu")

    whole = documents_of(2, 3, 4)
    state = loader(whole).state_dict()
    halves = (rows_of({"": whole}, rows)[""] for rows in (slice(1), slice(1, 3)))
    loader(*halves).load_state_dict(state)
    for other in (documents_of(3, 2, 4), pager.Ragged(whole.values + 1, whole.offsets)):
        with pytest.raises(ValueError, match="other data"):
            loader(other).load_state_dict(state)


def test_other_types_need_converting(tmp_path, index):
    wide = pager.open(write_pair(tmp_path / "wide", documents_of(2, 3)))
    with pytest.raises(pager.SchemaError, match="like="):
        pager.open(tmp_path / "*.idx")
    with pytest.raises(pager.SchemaError, match="lists of uint16"):
        pager.open([index, saved(tmp_path, np.zeros(3, np.uint16))])
    for options in ({"like": wide}, {"fields": {"x": ["data"]}}):
        with pytest.raises(pager.FormatError, match="cannot be read in place"):
            pager.open(index, **options)
    cast = pager.open(index, like=wide, cache=tmp_path / "cache")
    assert_same(cast[:], {"data": pager.Ragged(np.int32(DOCUMENTS.values), DOCUMENTS.offsets)})
    index.with_suffix(".bin").write_bytes(bytes(DOCUMENTS.values.nbytes))
    os.utime(index.with_suffix(".bin"), ns=(0, 1))
    assert not pager.open(index, like=wide, cache=tmp_path / "cache")[:]["data"].values.any()
    assert pager.open(index, like=pager.open(index))._source.storage()["in_place"]


@pytest.mark.parametrize("extension", [".idx", ".bin"])
@pytest.mark.parametrize("change", ["cut", "touched"])
def test_a_file_that_changes_gives_an_error(index, device, shuffle, extension, change):
    ds, file = pager.open(index), index.with_suffix(extension)
    assert_same(ds[:], DATA)
    copy = pickle.dumps(ds)
    cut(file, -2) if change == "cut" else os.utime(file, ns=(0, 1))
    for use in (
        lambda: list(pager.Loader(ds, 50, shuffle=shuffle, device=device)),
        lambda: pickle.loads(copy)[:],
        ds.verify,
    ):
        with pytest.raises(pager.CorruptionError, match=file.name):
            use()


def test_the_other_names_of_a_pair_lead_to_its_index(index):
    tokens = index.with_suffix(".bin")
    for source, options in (
        (tokens, {}),
        (tokens, {"format": "megatron"}),
        (index.parent / "web*", {}),
        (index.parent / "web", {}),
        (index.parent / "web", {"format": "megatron"}),
    ):
        with pytest.raises(pager.FormatError, match=f"open {index}"):
            pager.open(source, **options)
    assert_same(pager.open(tokens, dtype="uint16")[:], {"data": DOCUMENTS.values})


def test_an_index_needs_its_tokens_beside_it(index, convert):
    fsspec.filesystem("memory").put(f"{index.parent}/", f"/{index.parent.name}/", recursive=True)
    index.with_suffix(".bin").unlink()
    for source in (index, f"memory://{index.parent.name}/web.idx"):
        with pytest.raises(pager.CorruptionError, match=r"local folder, with web\.bin beside it"):
            convert(source)


@pytest.mark.parametrize(
    ("part", "at", "value", "message"),
    [
        ("magic", None, b"\0\0\x08\x03", "no index of Megatron's"),
        ("version", None, 2, "version 2"),
        ("dtype", None, 9, "dtype number 9"),
        ("dtype", None, 4, r"a\.bin: the file is cut short"),
        ("sequences", None, 2**63, r"a\.idx: the file is cut short"),
        ("edge count", None, 2**40, r"a\.idx: the file is cut short"),
        ("edge count", None, 300, r"a\.idx: the file is too long"),
        ("edge count", None, 0, "lacks even the start"),
        ("lengths", 150, -1, "sequence 150 has the negative length -1"),
        ("lengths", -1, -1, "negative length -1"),
        ("lengths", 69, 2**31 - 1, "end to end: sequence 69 ends"),
        ("pointers", 0, 2, "starts at byte 2"),
        ("pointers", 70, -(2**63), "end to end: sequence 69 ends"),
        ("pointers", -1, -2, "last sequence starts at byte -2"),
        ("edges", 0, 1, "run from sequence 1"),
        ("edges", -1, 5, "may not have ended the last document"),
        ("edges", 100, 0, "document 100 starts at sequence 0"),
        ("edges", 7, 2**62, "document 7 starts"),
        ("edges", 200, -1, "document 200 starts"),
    ],
)
def test_an_inconsistent_index(tmp_path, convert, part, at, value, message):
    parts = index_parts(DOCUMENTS)
    if at is None:
        parts[part] = value
    else:
        parts[part][at] = value
    for use in (pager.open, convert):
        with pytest.raises(pager.FormatError, match=message):
            use(write_pair(tmp_path / "a", DOCUMENTS, parts))


def test_sequences_that_run_past_the_tokens_before_the_index_goes_wrong(tmp_path):
    parts = index_parts(DOCUMENTS)
    parts["lengths"][0] += 10**6
    parts["pointers"][1:-1] += 2 * 10**6
    with pytest.raises(pager.CorruptionError, match=r"beyond the \d+ bytes of .*a\.bin"):
        pager.open(write_pair(tmp_path / "a", DOCUMENTS, parts))


@pytest.mark.parametrize("name", ["web.idx", "web.bin"])
@pytest.mark.parametrize("size", [0, 5, 20, -1, +1])
def test_a_file_of_the_wrong_size(index, name, size):
    file = index.with_name(name)
    cut(file, size) if abs(size) == 1 else os.truncate(file, size)
    problem = "too long" if size == 1 else "cut short"
    with pytest.raises(pager.CorruptionError, match=f"{name}: the file is {problem}"):
        pager.open(index, format="megatron")


def test_offsets_that_would_not_fit_in_ram_are_refused(index, monkeypatch):
    monkeypatch.setattr(pager.linux, "available_ram", lambda: 8 * len(DOCUMENTS) - 1)
    with pytest.raises(pager.BudgetError, match="offsets of its 300 rows"):
        pager.open(index)


def test_its_descriptors_close_with_it(index):
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    assert_same(pager.open(index)[:], DATA)
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_mix_of_more_pairs_than_descriptors(index):
    code = """
        import resource, sys, pager
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        parts = [pager.open(sys.argv[1]) for _ in range(150)]
        loader = pager.Loader(pager.mix(parts, [1] * 150), 9000, shuffle=True, device="cpu")
        print(sum(int(batch["data"].values.sum()) for batch in loader))
    """
    assert int(run_python(code, index).stdout) == 150 * int(DOCUMENTS.values.sum())


def test_millions_of_documents_and_tokens_past_4_gib(tmp_path, monkeypatch):
    monkeypatch.undo()
    count, length = 2_000_000, 1100
    parts = index_parts(pager.Ragged(np.zeros(0, np.uint16), np.zeros(1, np.int64)))
    parts |= {"sequences": count, "edge count": count + 1, "edges": np.arange(count + 1)}
    parts |= {"lengths": np.full(count, length, "i4"), "pointers": np.arange(count) * 2 * length}
    (tmp_path / "a.idx").write_bytes(index_bytes(parts))
    with open(tmp_path / "a.bin", "wb") as file:
        file.seek((count - 1) * 2 * length)
        file.write(last := np.arange(length, dtype=np.uint16))
    tracemalloc.start()
    try:
        ds = pager.open(tmp_path / "a.idx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * count and len(ds) == count and np.array_equal(ds[-1]["data"], last)
    assert 31 << 20 < ds._selection.traits.max_page_bytes < 33 << 20


WRITER = """
import pickle, sys
import numpy as np, torch
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

folder = sys.argv[1]
with open(f"{folder}/documents", "rb") as file:
    documents = pickle.load(file)
for number, dtype in enumerate(sys.argv[2:]):
    options = {"dtype": np.dtype(dtype).type, "multimodal": number % 2 == 1}
    builder = IndexedDatasetBuilder(f"{folder}/{dtype}.bin", **options)
    for at, sequences in enumerate(documents):
        if at % 2:
            lengths = [len(sequence) for sequence in sequences]
            builder.add_document(torch.tensor(sum(sequences, [])), lengths, [1] * len(lengths))
            continue
        for sequence in sequences:
            builder.add_item(torch.tensor(sequence), mode=2)
        builder.end_document()
    builder.finalize(f"{folder}/{dtype}.idx")
    merged = IndexedDatasetBuilder(f"{folder}/twice-{dtype}.bin", **options)
    merged.add_index(f"{folder}/{dtype}")
    merged.add_index(f"{folder}/{dtype}")
    merged.finalize(f"{folder}/twice-{dtype}.idx")
"""


@pytest.mark.full
def test_what_megatrons_own_writer_makes(tmp_path, convert):
    pytest.importorskip("megatron")  # a namespace: the slow import is left to the child
    random = np.random.default_rng(0)
    documents = [
        [random.integers(128, size=random.integers(9)).tolist() for _ in range(random.integers(4))]
        for _ in range(200)
    ]
    (tmp_path / "documents").write_bytes(pickle.dumps(documents))
    run_python(WRITER, tmp_path, *DTYPES)
    rows = [[token for sequence in sequences for token in sequence] for sequences in documents]
    for dtype in DTYPES:
        for name, copies in ((f"{dtype}.idx", 1), (f"twice-{dtype}.idx", 2)):
            values = np.concatenate(rows * copies).astype(dtype)
            expected = {"data": pager.Ragged(values, np.cumsum([0, *map(len, rows * copies)]))}
            assert_same(joined(pager.open(tmp_path / name).pages(device="cpu")), expected)
            assert_same(convert(tmp_path / name)[:], expected)
