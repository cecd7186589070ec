"""What each framework gets: its own arrays, casts, and no value narrowed without a word."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, checked_order, joined, random_array, rows_of, vectors_of

import pager
from pager.formats.dtypes import DTYPES


@pytest.fixture
def jax():
    import jax

    return jax


@pytest.fixture(params=[None, "torch", "jax"])
def framework(request):
    if request.param != "jax":
        yield request.param
        return
    with request.getfixturevalue("jax").enable_x64():
        yield "jax"


def test_kept_batches_of_every_kind_are_never_overwritten(
    mixed_ds, mixed, device, framework, shuffle
):
    options = {"shuffle": shuffle, "shuffle_bytes": "200KiB", "memory": "600KiB", "index": "i"}
    with pager.Loader(mixed_ds, 256, device=device, framework=framework, **options) as loader:
        everything = list(loader)
        labels = [(batch["y"], batch["i"]) for batch in loader]
        batches = iter(loader)
        ahead = next(batches)
        for batch in batches:
            checked_order([ahead], mixed)
            ahead = batch
    assert sorted(checked_order(everything, mixed)) == list(range(3000))
    assert all(y.tolist() == i.tolist() for y, i in labels)
    module = {None: "cupy" if device == "cuda" else "numpy", "jax": "jaxlib"}.get(
        framework, framework
    )
    for array in (vector for value in ahead.values() for vector in vectors_of(value)):
        assert type(array).__module__.startswith(module)
        assert ("cuda" in str(array.device).lower()) == (device == "cuda")


@pytest.mark.parametrize("public_calls", [False, True])
def test_tensors_are_as_torch_empty_makes_them(path, device, monkeypatch, public_calls):
    import torch

    if public_calls:
        monkeypatch.delattr(torch._C._dynamo.guards, f"_empty_strided_{device}")
    shapes = {"scalar": (), "cube": (3, 1, 5), "hollow": (2, 0, 3)}
    data = {name: random_array((10, *shape), np.float32) for name, shape in shapes.items()}
    batches = list(pager.Loader(pager.write(path, data), 4, device=device, framework="torch"))
    for name, shape in shapes.items():
        for rows, batch in zip((4, 4, 2), batches, strict=True):
            ours, usual = batch[name], torch.empty(rows, *shape, device=device)
            assert (ours.stride(), ours.device) == (usual.stride(), usual.device)
            assert ours.untyped_storage().nbytes() == usual.untyped_storage().nbytes()
            ours.requires_grad_().sum().backward()
            assert (ours.grad == 1).all()
        whole = torch.cat([batch[name].detach() for batch in batches]).cpu().numpy()
        assert whole.tobytes() == data[name].tobytes()


def test_casts(path, device, framework, shuffle):
    offsets = np.arange(0, 2002, 2)
    data = {
        "pixels": random_array((1000, 4, 3), np.uint8),
        "x": np.random.default_rng(0).normal(size=(1000, 5)).astype(np.float32),
        "half": np.arange(1000).astype(ml_dtypes.bfloat16),
        "tokens": pager.Ragged(random_array((2000,), np.uint16), offsets),
        "sparse": pager.Csr(
            np.arange(2000.0), np.arange(2000, dtype=np.int32) % 2, offsets, (1000, 2)
        ),
    }
    dtypes = {
        "pixels": np.float16,
        "x": "bfloat16",
        "tokens": int,
        "sparse": np.dtype(">f4"),
        "i": "int16",
    }
    options = {"device": device, "framework": framework, "shuffle": shuffle, "index": "i"}
    loader = pager.Loader(pager.write(path, data, page_bytes="9KiB"), 300, dtypes=dtypes, **options)
    data["pixels"], data["x"] = data["pixels"].astype(np.float16), data["x"].astype("bfloat16")
    data["tokens"].values = data["tokens"].values.astype(np.int64)
    data["sparse"].data = data["sparse"].data.astype(np.float32)
    assert checked_order(loader, data).dtype == np.int16


def test_dtypes_may_be_spelled_as_a_framework_does(ds, data, jax):
    import torch

    for dtype in (torch.bfloat16, jax.numpy.bfloat16, ml_dtypes.bfloat16):
        (batch,) = pager.Loader(ds.select("y"), 5000, dtypes={"y": dtype}, device="cpu")
        assert_same(batch, {"y": data["y"].astype("bfloat16")})


def test_an_imaginary_part_is_never_dropped(path):
    with pytest.raises(TypeError, match="imaginary part of 'data'"):
        pager.Loader(pager.write(path, np.ones(3, complex)), 1, dtypes={"data": float})


def test_every_dtype_in_jax(path, device, jax):
    data = {name: random_array((300, 3), dtype) for name, dtype in DTYPES.items()}
    ds = pager.write(path, data | {"nothing": np.empty((300, 0), np.int8)}, page_bytes="16KiB")
    with jax.enable_x64():
        got = joined(pager.Loader(ds, 200, device=device, framework="jax"))
    assert got.pop("nothing").shape == (300, 0)
    assert_same(got, data)


def test_jax_narrows_nothing_unless_asked(mixed_ds, mixed, device, jax):
    options = {"framework": "jax", "device": device, "index": "i"}
    with pytest.raises(ValueError, match=r"'y' is int64.*x64.*dtypes=\{'y': \"int32\"\}"):
        next(iter(pager.Loader(mixed_ds, 100, **options)))
    batch = next(iter(pager.Loader(mixed_ds, 100, dtypes={"y": "int32"}, **options)))
    expected = rows_of(mixed, slice(100))
    assert batch["i"].tolist() == batch["y"].tolist() == list(range(100))
    assert batch["tokens"].offsets.tolist() == expected["tokens"].offsets.tolist()

    compiled = jax.jit(lambda batch: (batch["tokens"].padded(0, 12), batch["sparse"].to_dense()))
    wanted = expected["tokens"].padded(0, 12), expected["sparse"].to_dense()
    assert all(map(np.array_equal, compiled(batch), wanted))

    with jax.enable_x64():
        batches = iter(pager.Loader(mixed_ds, 100, **options))
        next(batches)
    with pytest.raises(ValueError, match="would narrow"):
        next(batches)


def test_two_loaders_alive_at_once(mixed_ds, mixed, ds, data, device, shuffle):
    options = {"shuffle": shuffle, "shuffle_bytes": "200KiB", "index": "i", "device": device}
    train, other = pager.Loader(mixed_ds, 300, **options), pager.Loader(ds, 2500, **options)
    batches = []
    for batch, again in zip(train, pager.Loader(mixed_ds, 300, **options), strict=True):
        batches += [batch, again]
        assert len(checked_order(other, data)) == 5000
    assert sorted(checked_order(batches, mixed)) == sorted([*range(3000)] * 2)
