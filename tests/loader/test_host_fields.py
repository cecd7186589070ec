"""Text and bytes come as lists, in step with the fields on the device."""

import json
import pickle

import numpy as np
import pytest
from support import to_host

import pager

ROWS = 700
WORDS = ["", "\0", "plain", "naïve", "文字", "🙂 \n", "a\0b"]
DATA = {
    "name": [f"{WORDS[row % 7] * (row % 5)}{row if row % 3 else ''}" for row in range(ROWS)],
    "x": np.arange(ROWS * 40, dtype=np.float32).reshape(ROWS, 40),
    "blob": [bytes([row % 256]) * (row * 37 % 900) for row in range(ROWS)],
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strings")
    options = {"a": {"page_bytes": "40KiB"}, "b": {"page_bytes": "70KiB", "compression": "auto"}}
    return [pager.write(folder / name, DATA, **each) for name, each in options.items()]


VIEWS = {
    "raw": lambda a, b: a,
    "compressed": lambda a, b: b,
    "thin subset": lambda a, b: a.subset(np.arange(ROWS - 1, 0, -9)),
    "concat": lambda a, b: pager.concat([a.subset(slice(300)), b.subset(slice(300, None))]),
    "zip": lambda a, b: pager.zip([b.select("name"), a.select(["x", "blob"])]),
}


def checked(batches, names):
    rows = []
    for batch in batches:
        own = to_host(batch["i"]).tolist()
        assert list(batch)[: len(names) + 1] == [*names, "i"]
        for name in names:
            got = to_host(batch[name]).tolist() if name == "x" else batch[name]
            assert got == [
                DATA[name][row].tolist() if name == "x" else DATA[name][row] for row in own
            ]
        rows += own
    return rows


@pytest.mark.parametrize("names", [["name", "x", "blob"], ["blob"]], ids=["all", "alone"])
@pytest.mark.parametrize("view", VIEWS)
def test_every_row_comes_with_its_own_values(stored, view, names, shuffle, any_device):
    ds = VIEWS[view](*stored).select(names)
    options = {"shuffle": shuffle, "shuffle_bytes": "100KiB", "index": "i"}
    with pager.Loader(ds, 64, device=any_device, **options) as loader:
        rows = checked([*loader, *loader], names)
    assert len(rows) == 2 * len(set(rows)) == 2 * len(ds)
    on_cpu = pager.Loader(ds, 64, device="cpu", **options)
    assert rows == checked([*on_cpu, *on_cpu], names)


@pytest.mark.parametrize("memory", [None, "64MiB"])
@pytest.mark.parametrize("names", [["name", "x", "blob"], ["name"]], ids=["all", "alone"])
def test_a_weighted_mix_in_lanes_resumes(stored, names, memory, shuffle, device):
    def make():
        blend = pager.mix([ds.select(names) for ds in stored], [3, 1], source="s")
        weights = [np.arange(ROWS) % 4, None] if shuffle else None
        options = {"steps": 30, "lanes": 4, "weights": weights, "memory": memory, "index": "i"}
        return pager.Loader(blend, 48, shuffle=shuffle, device=device, **options)

    first, second = make(), make()
    batches = iter(first)
    sources = np.concatenate([to_host(next(batches)["s"]) for _ in range(11)])
    assert abs(sources.mean() - 0.25) < 0.02
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert checked(second, names) == checked(batches, names)


def test_from_pinned_files(stored, pinning, shuffle):
    for names in (["name", "x", "blob"], ["name"]):
        ds = stored[0].select(names).subset(np.arange(0, ROWS, 3))
        with pager.Loader(ds, 64, shuffle=shuffle, device="cuda", index="i") as loader:
            for _ in range(4):
                assert sorted(checked(loader, names)) == list(range(0, ROWS, 3))


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_they_are_lists_in_every_framework(stored, framework, device):
    pytest.importorskip(framework)
    loader = pager.Loader(stored[0], 300, framework=framework, device=device, index="i")
    assert checked(pickle.loads(pickle.dumps(loader)), list(DATA)) == list(range(ROWS))


def test_they_stay_on_the_host_within_a_window(path, device):
    ds = pager.write(path, {"blob": [bytes(50_000)] * 800, "y": np.arange(800)})
    loader = pager.Loader(ds, 8, shuffle=True, shuffle_bytes="4MiB", device=device)
    assert sum(len(blob) for batch in loader for blob in batch["blob"]) == 40_000_000
    stats = loader.stats
    assert stats.bytes_transferred < 1_000_000 and stats.bytes_read > 40_000_000
    assert 0 < stats.host_bytes < 12 << 20 and "text and bytes" in str(stats)


def test_a_flipped_bit_is_found(path, device, shuffle):
    ds = pager.write(path, {"name": ["some text"] * 5000, "y": np.arange(5000)})
    (file,) = path.glob("*.pages")
    raw = bytearray(file.read_bytes())
    raw[raw.index(b"some text") + 900] ^= 1
    file.write_bytes(raw)
    with pytest.raises(pager.CorruptionError):
        list(pager.Loader(ds, 100, shuffle=shuffle, device=device))


def test_they_cannot_be_cast(stored):
    with pytest.raises(ValueError, match="dtypes names 'name', but a text field is a list"):
        pager.Loader(stored[0], 4, dtypes={"name": "int32"})
