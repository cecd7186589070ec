"""Every public class has a repr of its own, which is short however much the object holds."""

import dataclasses
import importlib
import inspect
import io

import numpy as np
import pytest
import surface

import pager

MOST = 500  # characters
WITH_PYTHONS_OWN = {"Trainer"}


@pytest.mark.parametrize("module", surface.MODULES)
def test_every_public_class_has_one(module):
    if module in surface.EXTRAS:
        pytest.importorskip(module.removeprefix("pager."))
    imported = importlib.import_module(module)
    members = {name: getattr(imported, name) for name in imported.__all__}
    classes = {name: member for name, member in members.items() if inspect.isclass(member)}
    plain = {name for name, kind in classes.items() if kind.__repr__ is object.__repr__}
    assert plain <= WITH_PYTHONS_OWN


def test_they_are_short(tmp_path, path):
    many = tuple(map(str, range(500_000)))
    ds = pager.write(path, {f"{n}{'long' * 50}": np.arange(20) for n in range(30)})
    field = next(iter(ds.fields.values()))
    field = dataclasses.replace(field, categories=many, attrs={"a": list(many), "b": "b" * 9999})
    blend = pager.mix([ds] * 50, [1] * 50)
    with pager.Writer(tmp_path / "new") as writer, ds.pages(device="cpu") as pages:
        objects = [
            *(ds, field, blend, writer, pages, next(pages), pager.Lookup(ds, hot=[0], memory=1)),
            pager.Loader(blend, 8),
            pager.Images(224),
            pager.Stats(dataset_rows=dict.fromkeys(many, 0), dataset_epochs=dict.fromkeys(many, 0)),
            pager.Ragged(np.ones((999, 1)), list(range(1000))),
            pager.Csr(np.ones(999), np.arange(999), [0, 999], (1, 999)),
            pager.PitchedMatrix.from_array(np.ones((30, 30)), device="cpu"),
            pager.tad((900, 3), [1]),
            pager.formats.AlignedReadStream(bytes(9999)),
            pager.formats.AlignedWriteStream(io.BytesIO()),
            pager.memory.MallocResource(9999),
            pager.memory.ReallocVector(np.uint8),
            pager.tad_cache,
        ]
        assert [type(each) for each in objects if len(repr(each)) > MOST] == []
    public = (getattr(pager, name) for name in pager.__all__)
    classes = {kind for kind in public if inspect.isclass(kind) and not issubclass(kind, Exception)}
    assert classes <= set(map(type, objects))
    assert "categories=<500,000, from '0'>" in repr({"x": field})
    assert repr(ds).endswith(" and 26 more}>")


def test_small_values_are_shown_whole():
    field = pager.Field("dense", np.dtype(np.int8), (), ("no", "yes"), {"unit": "s"})
    assert eval(repr(field), {"Field": pager.Field, "dtype": np.dtype}) == field
    assert (
        repr(pager.Ragged(np.arange(2), [0, 2])) == "Ragged(values=array([0, 1]), offsets=[0, 2])"
    )
