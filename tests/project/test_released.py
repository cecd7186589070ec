"""What a release has stored, all later releases must read. Never change tests/fixtures.

Its values follow from arithmetic, so that they do not depend on NumPy's generators.
"""

import builtins
import hashlib
import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from support import ROOT, assert_same, checked_order, joined, order_of, read_manifest, rows_of

import pager
from pager.formats.frames import KIND_NAMES, kind_names
from pager.formats.schema import KINDS

FIXTURES, ROWS = ROOT / "tests/fixtures/v1", 600
VIEWS = {
    "all": lambda ds: ds,
    "subset": lambda ds: ds.subset(np.arange(ROWS) % 7 > 0),
    "windows": lambda ds: ds.select("ids").windows(3, stride=2),
    "along": lambda ds: ds.select(["half", "tokens"]).along("half", 1),
}


def noise(*shape):
    raw = hashlib.shake_128(repr(shape).encode()).digest(2 * int(np.prod(shape)))
    return np.frombuffer(raw, "<u2").reshape(shape).astype(np.int64)


def values():
    offsets = np.append(0, (noise(ROWS) % 4).cumsum())
    columns = np.concatenate([np.arange(size) * 9 + size for size in np.diff(offsets)])
    ids = noise(ROWS, 3) % 100 - 50
    ids[::97, 0] = 1 << 40  # outliers
    partly = np.zeros((ROWS, 40), np.uint16)
    partly[:210] = noise(210, 40)  # a raw frame among encoded ones
    return {
        "ids": ids,
        "counts": (noise(ROWS, 2) % 200).astype(np.float32),
        "half": ((noise(ROWS, 2, 2) - 32768) / 4096).astype(np.float32).astype(ml_dtypes.bfloat16),
        "levels": np.array([0.1, -7.5, np.inf, 1e300])[noise(ROWS, 1) % 4],
        "partly": partly,
        "noise": noise(ROWS).astype(np.uint8),
        "flags": noise(ROWS, 4) % 3 == 0,
        "pairs": (np.arange(ROWS) * (1 + 2j)).astype(np.complex64),
        "word": (noise(ROWS) % 3 - 1).astype(np.int32),
        "tokens": pager.Ragged(noise(int(offsets[-1]), 2).astype(np.uint16), offsets),
        "sparse": pager.Csr(
            columns.astype(np.float64), columns.astype(np.int32), offsets, (ROWS, 50)
        ),
    }


@pytest.fixture
def ds():
    return pager.open(FIXTURES / "dataset")


def test_the_dataset(ds, device, shuffle):
    ds.verify()
    assert ds.attrs == {"name": "fixture", "é": [1.5, None]}
    assert (ds.fields["word"].categories, ds.fields["ids"].attrs) == (("no", "yes"), {"unit": "s"})
    assert_same(ds[:], values())
    assert_same(joined(ds.pages(device=device)), values())
    loader = pager.Loader(ds, 99, shuffle=shuffle, index="i", device=device)
    assert len(checked_order(loader, values())) == ROWS


def test_it_has_every_encoding(ds):
    kinds = {name for total in ds._source.manifest.totals for name in kind_names(total.kinds)}
    assert kinds == set(KIND_NAMES) and not ds._source.traits(["noise"]).encoded


def test_it_can_be_appended_to(path):
    shutil.copytree(FIXTURES / "dataset", path)
    ds = pager.write(path, rows_of(values(), slice(5)), mode="append")
    ds.verify()
    assert_same(ds[:], rows_of(values(), np.r_[:ROWS, :5]))


def test_a_new_manifest_has_the_same_keys(path):
    """They are taken from the names of attributes, so renaming or adding one would change them."""
    pager.write(path, values())
    old, new = (
        [sorted(part) for part in (manifest, manifest["fields"][0], manifest["files"][0])]
        for manifest in map(read_manifest, (FIXTURES / "dataset", path))
    )
    assert new == old


def string_values():
    lengths = (noise(ROWS) % 7).tolist()
    return {
        "words": ["a\0é字🙂z"[:length] for length in lengths],
        "blobs": [noise(row % 5).astype("<u2").tobytes() for row in range(ROWS)],
        "row": np.arange(ROWS),
    }


def test_the_dataset_of_text_and_bytes(path, device):
    """It has one file of raw pages, and one of encoded ones."""
    ds, data = pager.open(FIXTURES / "strings"), string_values()
    ds.verify()
    assert [field.kind for field in ds.fields.values()] == ["text", "bytes", "dense"]
    assert ds._source.traits(["words"]).encoded
    assert_same(ds[:], data)
    assert_same(joined(ds.pages(device=device)), data)
    shutil.copytree(FIXTURES / "strings", path)
    longer = pager.write(path, rows_of(data, slice(5)), mode="append")
    assert_same(longer[:], rows_of(data, np.r_[:ROWS, :5]))


def test_splits_by_text_and_bytes_are_pinned():
    ds = pager.open(FIXTURES / "strings")
    parts = ds.split([0.5, 0.3], seed=7, stratify="words") + ds.split([0.5, 0.5], groups="blobs")
    assert digest_of([part[:]["row"].tolist() for part in parts]) == "11e3de3d0342062e"


def test_the_fixtures_hold_every_kind_of_field():
    folders = (manifest.parent for manifest in FIXTURES.parent.rglob("manifest.pager"))
    kinds = {field.kind for folder in folders for field in pager.open(folder).fields.values()}
    assert kinds == set(KINDS)


def digest_of(rows):
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]


def states_in(folder):
    states = json.loads((folder / "states.json").read_text())
    return pytest.mark.parametrize("saved", states, ids=lambda saved: saved["name"])


@states_in(FIXTURES)
@pytest.mark.parametrize("way", ["as it is", "saved again", "after an append"])
def test_saved_states_go_on_where_they_were(ds, path, saved, way):
    if way == "after an append":
        shutil.copytree(FIXTURES / "dataset", path)
        longer = {"tokens": pager.Ragged(np.ones((45, 2), np.uint16), np.arange(0, 46, 9))}
        more = rows_of(values(), slice(5)) | longer
        ds = pager.write(path, more, mode="append").subset(slice(ROWS))
    loader, state = pager.Loader(VIEWS[saved["view"]](ds), index="i", **saved["options"]), None
    for _ in range(1 + (way == "saved again")):
        loader.load_state_dict(state or saved["state"])
        state = loader.state_dict()
    assert (state["version"], state["epoch"]) == (2, saved["state"]["epoch"])
    rest = order_of(loader)
    assert (len(rest), rest[:8], digest_of(rest)) == (saved["rows"], saved["next"], saved["digest"])


def halves(ds):
    return {"a": ds.subset(slice(450)), "b": ds.subset(slice(450, None))}


VERSION_2_DATA = VIEWS | {
    "overlapping": lambda ds: ds.select("ids").windows(8, stride=1),
    "split": lambda ds: ds.split([0.7, 0.3], seed=3, stratify="word")[0],
    "concat": lambda ds: pager.concat([ds.subset(slice(100, None)), ds]),
    "zip": lambda ds: pager.zip(
        [ds.select("ids"), ds.select("tokens").subset(slice(None, None, -1))]
    ),
    "mix": lambda ds: pager.mix(halves(ds), {"a": 0.3, "b": 0.7}),
    "packed": lambda ds: ds.select("tokens").pack(5, overlap=1, seed=2),
    "best fit": lambda ds: ds.select("tokens").pack(4, mode="best_fit", seed=2),
    "packed mix": lambda ds: pager.mix(
        [half.select("tokens").pack(4) for half in halves(ds).values()], [3, 1], source="source"
    ),
    "strings": lambda ds: pager.open(FIXTURES / "strings"),
    "only text": lambda ds: pager.open(FIXTURES / "strings").select("words"),
    "mix of strings": lambda ds: pager.mix(
        halves(pager.open(FIXTURES / "strings")), {"a": 1, "b": 2}
    ),
    "other mix": lambda ds: pager.mix(halves(ds) | {"c": ds}, {"a": 2, "b": 1, "c": 4}),
}


def loader_for(ds, data, options):
    weights = noise(ROWS) % 9 if options.get("weights") else None
    return pager.Loader(VERSION_2_DATA[data](ds), index="i", **options | {"weights": weights})


@states_in(FIXTURES.parent / "v2")
def test_version_2_states_go_on_where_they_were(ds, saved):
    loader = loader_for(ds, saved["data"], saved["options"])
    loader.load_state_dict(saved["state"])
    rest = order_of(loader) + order_of(loader)
    assert (len(rest), rest[:8], digest_of(rest)) == (saved["rows"], saved["next"], saved["digest"])


@pytest.mark.parametrize(
    ("data", "digest"), [("packed", "ab93540f3110f234"), ("best fit", "238ba27449e34fa1")]
)
def test_the_packed_rows_that_states_count_are_pinned(ds, data, digest):
    rows = VERSION_2_DATA[data](ds)[:]
    assert digest_of([rows[name].tolist() for name in ("tokens", "segment_ids")]) == digest


def test_splits_are_pinned(ds):
    options = [
        {},
        {"stratify": "word"},
        {"groups": "noise"},
        {"stratify": "word", "groups": "noise"},
    ]
    parts = [part for each in options for part in ds.split([0.5, 0.3, 0.1], seed=7, **each)]
    rows = [part[:]["pairs"].real.astype(int).tolist() for part in parts]
    assert digest_of(rows) == "3dfa97da80df08f9"


def test_importing_all_names_hides_no_further_builtin():
    assert set(pager.__all__) & set(vars(builtins)) == {"open"}
