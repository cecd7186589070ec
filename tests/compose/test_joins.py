"""`concat` and `zip`, over views. tests/sources/kinds.py has them as kinds of source."""

import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import (
    assert_same,
    checked_order,
    data_files,
    flip,
    joined,
    offset_of_row,
    rows_of,
    sample,
    saved,
    sub_tensors,
    texts_of,
)

import pager
from pager.formats.outside.labels import class_labels

TOKENS = np.arange(4000, dtype=np.int32)


def check(ds, data, device="cpu", shuffles=(False, True, "full")):
    rows = len(next(iter(data.values())))
    assert len(ds) == rows
    assert_same(ds[:], data)
    for shuffle in shuffles if rows else ():
        options = {"shuffle": shuffle, "shuffle_bytes": "100KiB", "device": device}
        order = checked_order(pager.Loader(ds, 170, index="i", **options), data)
        assert sorted(order) == list(range(rows))
    if rows:
        assert_same(joined(ds.pages(device=device)), data)


def windows_of(values, length, stride):
    return values[np.arange(0, len(values) - length + 1, stride)[:, None] + np.arange(length)]


@pytest.mark.parametrize("strides", [(8, 8), (3, 3), (1, 1), (8, 5), (1, 11)])
def test_windows_of_several_corpora(tmp_path, device, strides):
    corpora = (
        pager.write(tmp_path / "a", TOKENS[:2501], page_bytes="4KiB", compression="auto"),
        pager.open(saved(tmp_path, TOKENS[2501:])),
    )
    both = pager.concat(ds.windows(8, stride=s) for ds, s in zip(corpora, strides, strict=True))
    parts = windows_of(TOKENS[:2501], 8, strides[0]), windows_of(TOKENS[2501:], 8, strides[1])
    check(both, {"data": np.concatenate(parts)}, device)
    assert both._selection.traits.computed == (strides[0] != strides[1])


def test_windows_beside_plain_rows_and_sub_tensors(tmp_path, device):
    tokens, blocks = pager.write(tmp_path / "a", TOKENS), TOKENS.reshape(-1, 8, 5)
    cubes, rows = pager.write(tmp_path / "b", blocks), pager.write(tmp_path / "c", blocks[..., 0])
    expected = [TOKENS.reshape(-1, 8), sub_tensors(blocks, [1]), blocks[..., 0]]
    three = pager.concat([tokens.windows(8), cubes.along("data", 1), rows])
    check(three, {"data": np.concatenate(expected)}, device)
    targets = pager.write(tmp_path / "d", {"next": TOKENS[8:]})
    paired = pager.zip([tokens.subset(slice(-1)).windows(8, stride=1), targets])
    check(paired, {"data": windows_of(TOKENS[:-1], 8, 1), "next": TOKENS[8:]}, device)


def test_views_that_are_alike_are_read_without_python(ds, data):
    rows = np.random.default_rng(0).permutation(4000)[:3000]
    x, y = ds.select("x"), ds.select(["y", "odd"])
    views = {
        pager.zip([x.subset(rows), y.subset(rows + 9)]): (rows, rows + 9),
        pager.zip([x.subset(slice(7, None)), y.subset(slice(-7))]): (slice(7, None), slice(-7)),
        pager.concat([ds.subset(rows), ds.subset([]), ds]): [np.r_[rows, :5000]] * 2,
    }
    for view, (of_x, of_others) in views.items():
        check(view, rows_of(data, of_others) | {"x": data["x"][of_x]})
        assert not view._selection.traits.needs_python


KEYS = st.one_of(
    st.builds(slice, st.integers(0, 1500), st.integers(0, 3000), st.sampled_from([1, 1, 7])),
    st.lists(st.integers(0, 299), max_size=50).map(lambda rows: np.array(rows, np.int64)),
)


@given(st.lists(KEYS, min_size=1, max_size=3), st.permutations(["x", "tokens", "y", "sparse"]))
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_joins_of_joins(mixed_ds, mixed, keys, names):
    rows = np.concatenate([np.arange(3000)[key] for key in keys])
    left = pager.concat(mixed_ds.select(["x", "tokens"]).subset(key) for key in keys)
    both = pager.zip([left, mixed_ds.select(["sparse", "y"]).subset(rows)]).select(names)
    twice = np.r_[rows, rows[::2]]
    expected = rows_of({name: mixed[name] for name in names}, twice)
    view = pager.concat([both, both.subset(slice(None, None, 2))])
    check(view, expected)
    assert view.nbytes == mixed_ds.select(names).subset(twice).nbytes


def test_a_shuffle_draws_blocks_from_all_members(tmp_path, no_fsync):
    parts = [pager.write(tmp_path / str(n), np.full((2000, 64), n, np.int32)) for n in range(20)]
    loader = pager.Loader(
        pager.concat(parts), 500, shuffle=True, shuffle_bytes="2MiB", device="cpu"
    )
    assert min(len(np.unique(batch["data"])) for batch in loader) >= 10


def test_they_convert_and_export(mixed_ds, mixed, tmp_path):
    view = pager.zip(
        [mixed_ds.select("tokens"), mixed_ds.select("x").subset(slice(None, None, -1))]
    )
    view, rows = pager.concat([view, view]), np.r_[:3000, :3000]
    expected = {"tokens": rows_of(mixed, rows)["tokens"], "x": mixed["x"][::-1][rows]}
    assert_same(pager.convert(view, tmp_path / "copy")[:], expected)
    view.to_zarr(tmp_path / "copy.zarr")
    assert_same(pager.convert(tmp_path / "copy.zarr", tmp_path / "again")[:], expected)
    assert repr(view).startswith("<Dataset 'concat(zip(")


@pytest.mark.parametrize("beside", ["npy", "dataset", "unlike view"])
@pytest.mark.parametrize("row", [0, 470, 471, 2345, 4999])
def test_damage_is_found_beside_any_member(ds, data, path, tmp_path, shuffle, beside, row):
    other = pager.open(saved(tmp_path, data["y"]))
    if beside != "npy":
        other = pager.write(tmp_path / "other", data["y"], page_bytes="3KiB")
    (file,) = data_files(path)
    flip(file, offset_of_row(file, data, row))
    damaged = ds.subset(slice(None, None, -1)) if beside == "unlike view" else ds
    for view in (pager.zip([other, damaged]), pager.zip([damaged, other])):
        with pytest.raises(pager.CorruptionError, match=f"{file.name}.*checksum"):
            list(pager.Loader(view, 500, shuffle=shuffle, device="cpu"))
        with pytest.raises(pager.CorruptionError, match="checksum"):
            view.verify()


def coded(folder, name, texts):
    (folder / f"{name}.csv").write_text("\n".join(["word", *texts]))
    return pager.convert(folder / f"{name}.csv", folder / name, attrs={"by": name, name: 1})


def test_categories_must_extend_each_other(tmp_path):
    short, longer = (coded(tmp_path, name, name) for name in ("aab", "abc"))
    for pair in ((short, longer), (longer, short)):
        both = pager.concat(pair)
        assert texts_of(both, "word") == [text for ds in pair for text in texts_of(ds, "word")]
        assert both.attrs == {"by": pair[0].attrs["by"], "aab": 1, "abc": 1}
    with pytest.raises(pager.SchemaError, match="'word' of dataset 2 has other categories"):
        pager.concat([short, longer, other := coded(tmp_path, "cd", "cd")])
    for ds in (longer, other):
        both = pager.convert(ds, tmp_path / "both", mode="append")
    assert texts_of(both, "word") == list("abccd")


def classes(*names):
    feature = {"_type": "ClassLabel", "names": names}
    return {"huggingface": json.dumps({"info": {"features": {"y": feature}}})}


@pytest.mark.parametrize("step", ["zip", "concat", "like", "renamed", "converted"])
def test_class_labels_stay_with_their_field(tmp_path, step):
    def passed_on(name, *labels):
        ds = pager.write(tmp_path / name, {"y": np.arange(2)}, attrs=classes(*labels))
        plain = {"huggingface": json.dumps({"info": {"features": {"y": {"_type": "Value"}}}})}
        other = pager.write(tmp_path / f"{name}-1", {"x": [0, 0], "y": [0, 0]}, attrs=plain)
        target, renaming = tmp_path / f"{name}-2", {"fields": {"class": "y"}}
        return {
            "zip": lambda: pager.zip([other.select("x"), ds]),
            "concat": lambda: pager.concat([other.select("y"), ds]),
            "like": lambda: pager.write(target, ds[:], like=ds),
            "renamed": lambda: pager.open(tmp_path / name, **renaming),
            "converted": lambda: pager.convert(ds, target, **renaming),
        }[step]()

    first = passed_on("a", "cat", "dog", "crane", "crane", "eel")
    agreeing = passed_on("b", "cat", "dog", "crane", "crane", "eel", "fox")
    assert len(pager.concat([first, agreeing])) == 2 * len(first)
    labels = class_labels(first.attrs)[next(reversed(first.fields))]
    assert labels == {"cat": 0, "dog": 1, "crane": 2, "crane (3)": 3, "eel": 4}
    with pytest.raises(pager.SchemaError, match="numbers its classes in another way"):
        pager.concat([first, passed_on("c", "dog", "cat")])


def test_class_labels_pass_to_no_other_field(tmp_path):
    ds = pager.write(tmp_path / "a", {"x": [0], "y": [1]}, attrs=classes("cat", "dog"))
    other = pager.write(tmp_path / "b", {"y": [1]}, attrs=classes("dog", "cat"))
    plain = pager.zip([ds.select("x"), pager.write(tmp_path / "c", {"y": [1]})])
    assert len(pager.concat([plain.select("y"), other])) == 2
    assert pager.write(tmp_path / "d", {"y": [0.5]}, like=ds).attrs == {}
    with pytest.raises(pager.SchemaError, match="other class labels there than in the new rows"):
        pager.write(tmp_path / "b", {"y": [1]}, like=ds, mode="append")
    assert len(pager.write(tmp_path / "b", {"y": [1]}, like=other, mode="append")) == 2


def labelled(folder, *labels):
    return pager.write(folder / "-".join(labels), {"y": [0, 1]}, attrs=classes(*labels))


@pytest.mark.parametrize("converts", [False, True], ids=["write", "convert"])
def test_an_append_adds_its_class_labels(tmp_path, path, converts):
    def append(*labels):
        ds = labelled(tmp_path, *labels)
        if converts:
            return pager.convert(ds, path, mode="append")
        return pager.write(path, ds[:], like=ds, mode="append")

    pager.write(path, {"y": [0]}, attrs={"by": "me"})
    append("cat", "dog")
    attrs = append("cat", "dog", "eel").attrs
    assert class_labels(attrs) == {"y": {"cat": 0, "dog": 1, "eel": 2}} and attrs["by"] == "me"
    with pytest.raises(pager.SchemaError, match="class labels"):
        append("cat", "dog", "fox")


def test_a_later_file_may_be_the_first_with_class_labels(tmp_path, path, convert):
    ds = convert([pager.write(path, {"y": [0]}), labelled(tmp_path, "cat", "dog")])
    assert class_labels(ds.attrs) == {"y": {"cat": 0, "dog": 1}}


def test_writers_with_other_class_labels_do_not_both_commit(tmp_path, path):
    likes = labelled(tmp_path, "cat", "dog"), labelled(tmp_path, "dog", "cat")
    first, second = (pager.Writer(path, mode="append", like=like) for like in likes)
    first.write({"y": [0]}), second.write({"y": [1]}), first.close()
    with pytest.raises(pager.SchemaError, match="other class labels"):
        second.close()
    assert len(ds := pager.open(path)) == 1 and class_labels(ds.attrs)["y"] == {"cat": 0, "dog": 1}


def test_joining_the_parts_of_a_split_multiplies_no_members(path):
    ds = pager.write(path, np.arange(500))
    for _ in range(8):
        ds = pager.concat(ds.split([0.5, 0.5]))
    assert len(ds._source.members) < 10 and sorted(ds[:]["data"]) == list(range(500))


def test_plain_numbers_do_not_become_codes(tmp_path):
    pair = coded(tmp_path, "a", "uv"), pager.write(tmp_path / "b", {"word": np.int32([1])})
    for datasets in (pair, pair[::-1]):
        with pytest.raises(pager.SchemaError, match="categories, unlike that of dataset 0"):
            pager.concat(datasets)


@pytest.mark.filterwarnings("ignore:windows of length")
@pytest.mark.parametrize("seed", range(12))
def test_windows_span_no_gap_whether_views_are_alike_or_not(tmp_path, seed):
    def windows(ds):
        ds = pager.concat([ds.subset(slice(3, None)), ds.subset(slice(0))]).subset(slice(1, None))
        once = ds.windows(2, stride=stride)
        return [each[:]["x"].tolist() for each in (once, once.subset(slice(1, None)).windows(2))]

    random = np.random.default_rng(seed)
    rows, stride = np.flatnonzero(random.random(200) < 0.85), 1 + seed % 2
    x, y = (pager.write(tmp_path / name, {name: np.arange(200)}) for name in "xy")
    alike = windows(pager.zip([x.subset(rows), y.subset(rows)]))
    assert alike == windows(pager.zip([x.subset(rows), y.subset(slice(len(rows)))]))
    assert alike[0] == x.subset(rows[4:]).windows(2, stride=stride)[:]["x"].tolist() and alike[1]


def test_nor_do_those_of_packed_rows(path):
    packed = pager.write(path, {"t": pager.Ragged(np.arange(40), np.arange(0, 41, 5))}).pack(4)
    windows = packed.select("t").subset([0, 5, 6, 8, 9]).windows(2)
    assert windows[:]["t"][:, :, 0].tolist() == [[20, 24], [32, 36]]


def test_a_join_that_slides_in_a_loop_does_not_nest(path):
    ds = whole = pager.write(path, np.arange(500))
    for row in range(400):
        ds = pager.concat([ds.subset(slice(1, None)), whole.subset([row])])
    batches = pager.Loader(ds, 500, device="cpu")
    assert next(iter(batches))["data"].tolist() == [*range(400, 500), *range(400)]
    assert batches.state_dict()["rows"] == 500


def flags(names):
    return {"flag_values": [0, 1], "flag_meanings": names}


@pytest.mark.parametrize("join", [pager.concat, lambda pair: pager.mix(pair, [1, 1])])
@pytest.mark.parametrize(
    ("first", "agreeing", "differing"),
    [
        ({"numpy_dtype": "datetime64[ms]"}, {}, {"numpy_dtype": "datetime64[ns]"}),
        ({"columns": ["u", "v"], "by": 1}, {"by": 2}, {"columns": ["v", "u"]}),
        ({"scale_factor": 2}, {"scale_factor": 2.0}, {"scale_factor": 3}),
        (flags("a b"), flags("a b"), flags("a c")),
        (classes("a", "b"), classes("a", "b", "c"), classes("b", "a")),
    ],
)
def test_equal_values_must_mean_the_same(tmp_path, join, first, agreeing, differing):
    def having(attrs, name):
        ds = pager.write(tmp_path / name, {"y": np.arange(2)}, attrs=attrs)
        ds._selection.fields["y"].attrs.update(attrs)
        return ds

    ds = having(first, "a")
    assert join([ds, having(agreeing, "b")]).fields["y"].attrs == first
    with pytest.raises(pager.SchemaError, match="field 'y' of dataset 1"):
        join([ds, having(differing, "c")])


def test_reading_computing_writing_and_zipping_loses_nothing(tmp_path):
    ds = coded(tmp_path, "a", "xyzzy")
    ds._selection.fields["word"].attrs["unit"] = "letter"
    batches = (b | {"twice": 2 * b["word"]} for b in pager.Loader(ds, 2, device="cpu"))
    out = pager.write(tmp_path / "out", batches, like=ds)
    assert out.fields["word"] == ds.fields["word"] and out.fields["twice"].categories is None
    both = pager.zip([ds, out.select("twice")])
    assert (both.fields, both.attrs) == (out.fields, ds.attrs)

    pager.convert(tmp_path / "a.csv", tmp_path / "b")
    (tmp_path / "c.csv").write_text("word\nw")
    longer = pager.convert(tmp_path / "c.csv", tmp_path / "b", mode="append")
    grown = pager.write(tmp_path / "a", longer[5:], mode="append", like=longer)
    assert texts_of(grown, "word") == list("xyzzyw")
    with pytest.raises(pager.SchemaError, match="other categories there than in like="):
        pager.write(tmp_path / "a", longer[5:], mode="append", like=coded(tmp_path, "d", "pq"))
    with pytest.warns(RuntimeWarning, match="code 7"):
        pager.write(tmp_path / "e", {"word": np.int32([7])}, like=ds)
    scores = pager.write(tmp_path / "g", {"word": np.float32([0.5])}, like=ds)
    assert scores.fields["word"].categories is None
    with pytest.raises(TypeError, match="like must be a Dataset"):
        pager.Writer(tmp_path / "f", like=ds.fields)
    assert len(pager.open(tmp_path / "a")) == 6 and not (tmp_path / "f").exists()


def test_what_does_not_fit_is_refused(ds, tmp_path):
    narrow = pager.write(tmp_path / "narrow", sample(9) | {"y": np.arange(9, dtype=np.int32)})
    for call, error, message in [
        (lambda: pager.concat([ds, ds.select("x")]), pager.SchemaError, "dataset 1 has the fields"),
        (lambda: pager.concat([ds, narrow]), pager.SchemaError, "'y' of dataset 1 is int32"),
        (lambda: pager.concat([ds, ds.windows(2)]), pager.SchemaError, "rows of shape"),
        (lambda: pager.zip([ds, ds.select("y")]), pager.SchemaError, "both have a field 'y'"),
        (lambda: pager.zip([ds.select("x"), narrow.select("y")]), pager.SchemaError, "5000, 9"),
        (lambda: pager.concat([]), ValueError, "at least one"),
        (lambda: pager.zip(ds), TypeError, "a list of datasets"),
        (lambda: pager.concat([ds, "path"]), TypeError, "as from pager.open"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_concat_may_grow_in_a_loop(ds, data):
    grown = ds.subset(slice(1))
    for row in range(1, 300):
        grown = pager.concat([grown, ds.subset(slice(2 * row, 2 * row + 1))])
    check(grown, rows_of(data, slice(0, 600, 2)), shuffles=[True])
