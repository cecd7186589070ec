"""nvImageCodec as this package declares it, and the choice of the files that it gets."""

import importlib.util
import pathlib
import re
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import centre, encoded, mean_difference, odd_files, photo, planes, rgb
from support import ROOT, to_host

import pager
from pager.images import codec, workers

JPEG = encoded(photo(30, 20))


def plain_sizes(files):
    offsets = np.cumsum([0, *map(len, files)])
    values = pager.Ragged(np.frombuffer(b"".join(files), np.uint8).copy(), offsets)
    pictures = codec.plain_jpegs(values, pager.Images(8), np.zeros(len(files), np.uint64))
    return {
        row: (width, height) for row, width, height in pictures[["row", "width", "height"]].tolist()
    }


def test_only_plain_jpegs_go_to_the_gpu():
    files = odd_files()
    plain = [(row, file) for row, (name, file) in enumerate(files.items()) if "not" not in name]
    assert plain_sizes(list(files.values())) == {row: rgb(file).size for row, file in plain}


def test_no_part_of_a_jpeg_is_plain():
    assert plain_sizes([JPEG[:stop] for stop in range(len(JPEG) + 1)]) == {len(JPEG): (30, 20)}


@given(
    st.lists(st.tuples(st.integers(2, 640), st.integers(0, 255)), max_size=4), st.integers(2, 700)
)
def test_any_header_is_read_within_its_bounds(changes, stop):
    file = bytearray(JPEG)
    for at, byte in changes:
        file[at] = byte
    for width, height in plain_sizes([bytes(file[:stop]) + b"\xff\xd9"]).values():
        assert height.to_bytes(2) + width.to_bytes(2) in file


def test_the_declarations_are_those_of_its_own_header(tmp_path):
    pytest.importorskip("nvidia")
    include = pathlib.Path(importlib.util.find_spec("nvidia.nvimgcodec").origin).parent / "include"
    ours = (ROOT / "pager/native/nvimgcodec.h").read_text()
    claims = [f"NV_{name} == (int)NVIMGCODEC_{name}" for name in re.findall(r"NV_(\w+) =", ours)]
    for body, name in re.findall(r"struct {\n    NvHead head;([^}]*)} Nv(\w+);", ours):
        claims.append(f"sizeof(Nv{name}) == sizeof(nvimgcodec{name}_t)")
        for member in re.findall(r"(\w+)(?:\[\d+\])?[,;]", body):
            claims.append(f"offsetof(Nv{name}, {member}) == offsetof(nvimgcodec{name}_t, {member})")
    assert len(claims) > 60
    (tmp_path / "cuda_runtime_api.h").write_text("#include <stddef.h>\ntypedef void *cudaStream_t;")
    lines = [f'#include "{include}/nvimgcodec.h"', ours.replace("#pragma once", "")]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    (tmp_path / "claims.c").write_text("\n".join(lines))
    command = ["gcc", "-fsyntax-only", f"-I{tmp_path}", tmp_path / "claims.c"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_plain_jpegs_need_no_worker(path, decoding_device, monkeypatch):
    """Or the other tests could pass on a GPU that refused every picture."""
    sent, send = [], workers.Worker.send
    monkeypatch.setattr(
        workers.Worker, "send", lambda w, task: sent.extend(task.rows) or send(w, task)
    )
    files = [file for name, file in odd_files().items() if "not" not in name]
    ds = pager.write(path, {"image": files})
    list(pager.Loader(ds, 50, decode={"image": pager.Images(8)}, device=decoding_device))
    assert len(sent) == len(files) * (decoding_device == "cpu")


def test_without_it_pillow_decodes_with_a_warning(album, files, pinning, monkeypatch):
    monkeypatch.setattr(codec, "backend_of", lambda device: importlib.import_module("no_codec"))
    loader = pager.Loader(album, 8, decode={"image": pager.Images(14)}, device="cuda")
    with pytest.warns(RuntimeWarning, match=r"Pillow decodes all.*gpu-pager\[images-cuda13\]"):
        got = np.concatenate([to_host(batch["image"]) for batch in loader])
    assert mean_difference(got, [planes(centre(rgb(file), 14)) for file in files]) < 0.4


@pytest.mark.parametrize("staging_bytes", [64 << 20, 8000, 1, "refused"])
def test_files_that_are_not_staged_give_the_same_pixels(
    album, files, pinning, monkeypatch, staging_bytes
):
    pytest.importorskip("nvidia")
    sizes, run, allocate = [], codec.Codec._run, codec._Room.allocate

    def refuse(nbytes):
        raise pager.DeviceError("cannot pin")

    def without_pinned_memory(device, nbytes):
        return allocate(SimpleNamespace(allocate=device.allocate, allocate_pinned=refuse), nbytes)

    def counting(self, job, fence, kept_alive):
        run(self, job, fence, kept_alive)
        places, lengths = kept_alive[0]["jpeg"] - job.staging, kept_alive[0]["jpeg_bytes"]
        sizes.extend(lengths * ((places >= 0) & (places + lengths <= job.staging_bytes)))

    monkeypatch.setattr(codec.Codec, "_run", counting)
    if staging_bytes == "refused":
        monkeypatch.setattr(codec._Room, "allocate", without_pinned_memory)
    else:
        monkeypatch.setattr(codec, "STAGING_BYTES", staging_bytes)
    loader = pager.Loader(album, 25, decode={"image": pager.Images(14)}, device="cuda")
    got = np.concatenate([to_host(batch["image"]) for batch in loader])
    for pixels, file in zip(got, files, strict=True):
        assert mean_difference(pixels, planes(centre(rgb(file), 14))) < 2
    assert len(sizes) == 45
    assert (any(sizes), all(sizes)) == (
        staging_bytes in (64 << 20, 8000),
        staging_bytes == 64 << 20,
    )
