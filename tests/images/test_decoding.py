"""The conformance suite of decoders: all give what Pillow does, cropped as torchvision would."""

import numpy as np
import pytest
from pictures import (
    centre,
    declaring,
    encoded,
    mean_difference,
    odd_files,
    photo,
    planes,
    resized,
    rgb,
)
from PIL import Image
from support import to_host

import pager
from pager.images import codec


def decoded(ds, images, device, batch_size=16, **options):
    with pager.Loader(ds, batch_size, decode={"image": images}, device=device, **options) as loader:
        return np.concatenate([to_host(batch["image"]) for batch in loader])


def test_odd_files(path, decoding_device):
    """One loader decodes each file in three ways."""
    files = odd_files()
    ways = {
        "centre": (pager.Images(56), lambda picture: centre(picture, 56)),
        "oblong": (pager.Images((21, 40)), lambda picture: centre(picture, (21, 40))),
        "whole": (pager.Images((61, 83), crop=None), lambda picture: resized(picture, 61, 83)),
    }
    ds = pager.write(path, {way: list(files.values()) for way in ways})
    decode = {name: images for name, (images, _) in ways.items()}
    (batch,) = pager.Loader(ds, len(ds), decode=decode, device=decoding_device)
    differences = {}
    for way, (_, reference) in ways.items():
        assert to_host(batch[way]).dtype == np.uint8
        for got, (name, file) in zip(to_host(batch[way]), files.items(), strict=True):
            want = planes(reference(rgb(file)))
            assert got.shape == want.shape
            differences[way, name] = mean_difference(got, want)
            if way == "whole" and rgb(file).size == (83, 61) and "not plain" in name:
                assert np.array_equal(got, want)
    limit = 0.4 if decoding_device == "cpu" else 2
    assert {case: value for case, value in differences.items() if value >= limit} == {}


@pytest.mark.full
def test_pictures_that_exceed_the_scratch(path, decoding_device, monkeypatch):
    monkeypatch.setattr(codec, "SCRATCH_BYTES", 1 << 20)
    huge = encoded(resized(photo(400, 300), 6000, 8000))
    files = [encoded(photo(300, 200, seed)) for seed in range(12)]
    files = [*files, huge, *files[:3]]
    got = decoded(pager.write(path, {"image": files}), pager.Images(64), decoding_device, 8)
    for pixels, file in zip(got, files, strict=True):
        assert mean_difference(pixels, planes(centre(rgb(file), 64))) < 1


def test_random_crops_are_parts_of_the_picture(path, decoding_device):
    """Red counts the columns and green the rows, so each result shows its own box."""
    x, y = np.meshgrid(np.arange(250), np.arange(200))

    ramps = Image.fromarray(np.dstack([x, y, 0 * x + 99]).astype(np.uint8))
    ds = pager.write(path, {"image": [encoded(ramps, quality=98, subsampling=0)] * 64})
    got = decoded(ds, pager.Images(48, crop="random", flip=True), decoding_device).astype(float)
    widths = (got[:, 0, :, -1] - got[:, 0, :, 0]).mean(axis=1) * 48 / 47
    heights = (got[:, 1, -1] - got[:, 1, 0]).mean(axis=1) * 48 / 47
    shares, ratios = np.abs(widths) * heights / 250 / 200, np.abs(widths) / heights
    assert 0.07 < shares.min() < 0.2 and 0.7 < shares.max() < 1.02
    assert 0.72 < ratios.min() < 0.85 and 1.2 < ratios.max() < 1.38
    assert 20 < (widths < 0).sum() < 44


def test_both_devices_crop_alike(album, decoding_device):
    images, options = pager.Images((30, 44), crop="random", flip=True), {"shuffle": True, "seed": 3}
    got, want = (decoded(album, images, each, **options) for each in (decoding_device, "cpu"))
    assert max(map(mean_difference, got, want)) < 2


@pytest.mark.gpu
def test_against_torchvision(path):
    transforms = pytest.importorskip("torchvision.transforms")
    files = [encoded(photo(*size), quality=90) for size in ((500, 375), (333, 500), (120, 90))]
    got = decoded(pager.write(path, {"image": files}), pager.Images(224), "cuda")
    for pixels, file in zip(got, files, strict=True):
        want = transforms.CenterCrop(224)(transforms.Resize(256)(rgb(file)))
        assert np.array_equal(want, centre(rgb(file), 224))
        assert mean_difference(pixels, planes(want)) < 2


@pytest.mark.parametrize("framework", [None, "torch", "jax"])
def test_dtypes_apply_afterwards(album, files, device, framework):
    pytest.importorskip(framework or "numpy")
    casts = {"image": "float16", "label": "int32"}
    got = decoded(album, pager.Images(14), device, framework=framework, dtypes=casts)
    assert got.dtype == np.float16 and np.array_equal(got, np.round(got))
    assert mean_difference(got, [planes(centre(rgb(file), 14)) for file in files]) < 1


def test_damaged_pictures_name_their_rows_and_the_pass_goes_on(path, files, decoding_device):
    sound = encoded(photo(200, 150))
    damaged = {
        2: (sound[: len(sound) // 2], "truncated"),
        5: (b"", "no format that Pillow knows"),
        9: (b"Bud1, as a .DS_Store starts", "no format that Pillow knows"),
        13: (declaring(sound, 60_000, 60_000), "more than 134,217,728 pixels"),
        17: (declaring(sound, 12_000, 12_000), "more than 134,217,728 pixels"),
        22: (files[9][:-200], "truncated"),
        25: (sound.replace(b"\xff\xc4\x00\x1f\x00\x00", b"\xff\xc4\x00\x1f\x00\xff"), "broken"),
        28: (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "no format that Pillow knows"),
    }
    stored = [damaged.get(row, [file])[0] for row, file in enumerate(files[:36])]
    ds = pager.write(path, {"image": stored, "y": np.arange(36)})
    loader = pager.Loader(ds, 4, decode={"image": pager.Images(14)}, device=decoding_device)
    batches = iter(loader)
    for row, (_, reason) in damaged.items():
        with pytest.raises(
            pager.DecodeError, match=f"row {row} of field 'image'.*{reason}"
        ) as caught:
            next(batches)
        assert caught.value.rows == [row] and str(path) in str(caught.value)
        batch = {name: to_host(value) for name, value in caught.value.batch.items()}
        for number, pixels in zip(batch["y"], batch["image"], strict=True):
            want = 0 if number == row else planes(centre(rgb(files[number]), 14))
            assert mean_difference(pixels, want) <= (number != row) * 2
    state = loader.state_dict()
    assert [to_host(batch["y"]).tolist() for batch in batches] == [[32, 33, 34, 35]]
    loader.load_state_dict(state)
    assert len(list(loader)) == 1


def test_a_shuffled_mix_names_the_dataset_and_all_rows(path, album):
    bad = pager.write(path, {"image": [b"?"] * 9}).subset([7, 8])
    blend = pager.mix({"good": album.select("image"), "bad": bad}, {"good": 3, "bad": 1})
    loader = pager.Loader(blend, 8, shuffle=True, decode={"image": pager.Images(8)}, device="cpu")
    with pytest.raises(pager.DecodeError, match=r"^dataset 'bad' of the mix.* 2 damaged") as caught:
        next(iter(loader))
    assert sorted(caught.value.rows) == [7, 8]


@pytest.mark.parametrize(
    ("decode", "error", "message"),
    [
        (pager.Images(8), TypeError, "decode takes a dict by field"),
        ({"photo": pager.Images(8)}, ValueError, "decode names 'photo', but the fields are"),
        ({"image": 224}, TypeError, "decode takes a pager.Images"),
        ({"path": pager.Images(8)}, ValueError, "needs a bytes field, and 'path' is text"),
    ],
)
def test_mistakes(album, decode, error, message):
    with pytest.raises(error, match=message):
        pager.Loader(album, 4, decode=decode)
