"""One suite for all resources."""

import copy
import gc
import io
import weakref

import numpy as np
import pytest
from support import random_array, to_host

import pager
from pager import memory
from pager.cuda import queries
from pager.formats import AlignedReadStream, AlignedWriteStream, read_vec, write_vec

CONTENTS = random_array((20_000,), np.uint8)


def on_gpu(*names):
    return [pytest.param(name, marks=pytest.mark.gpu) for name in names]


def deny(monkeypatch, number):
    """Make the GPU say that it lacks a feature."""
    real = queries.attribute
    monkeypatch.setattr(queries, "attribute", lambda n, *a: 0 if n == number else real(n, *a))


@pytest.fixture(
    params=[
        "Malloc",
        *on_gpu("CudaMalloc", "CudaPinned", "CudaManaged", "CudaGrowOnly", "CudaGrowOnly-plain"),
    ]
)
def resizable(request, monkeypatch):
    name, _, plain = request.param.partition("-")
    if plain:
        deny(monkeypatch, queries.VIRTUAL_MEMORY)
    return getattr(memory, f"{name}Resource")


@pytest.fixture(params=["Mmap", *on_gpu("CudaMmap", "CudaMmap-unregistered")])
def mapped(request, monkeypatch):
    name, _, unregistered = request.param.partition("-")
    if unregistered:
        deny(monkeypatch, queries.READ_ONLY_REGISTER)
    return getattr(memory, f"{name}Resource")


@pytest.fixture
def file(tmp_path):
    CONTENTS.tofile(tmp_path / "file")
    return tmp_path / "file"


def filled(kind, **options):
    resource = kind(CONTENTS.nbytes, **options)
    view = resource.view(np.uint8)
    if isinstance(view, np.ndarray):
        view[:] = CONTENTS
    else:
        view.set(CONTENTS)
    return resource


def contents(view):
    return to_host(view.copy()).tobytes()  # on a GPU, copy() makes a kernel read it


def test_views(resizable):
    resource = filled(resizable)
    assert resource.nbytes == 20_000 and resource.ptr % 256 == 0
    assert contents(resource.view(np.int32, 8, 5)) == CONTENTS[8:28].tobytes()
    assert resource.view(np.int64, 19_984).shape == (2,)
    assert resource.view(np.int64, 20_000).shape == (0,)
    for offset, count in [(0, 2501), (20_008, None), (20_008, 0), (-8, 1), (0, -1)]:
        with pytest.raises(ValueError, match=r"offset|count"):
            resource.view(np.int64, offset, count)
    with pytest.raises(TypeError):
        resource.view(object)
    with pytest.raises(TypeError, match="copied"):
        copy.copy(resource)


def test_resizing_keeps_the_contents_and_every_view(resizable):
    resource, views = filled(resizable), []
    for nbytes in (5_000_000, 20_000, 30_000_000, 100):
        views.append(resource.view(np.uint8, 0, 20_000))
        resource.resize(nbytes)
        assert resource.view(np.uint8).size == resource.nbytes == nbytes
        assert contents(resource.view(np.uint8)[:20_000]) == CONTENTS[:nbytes].tobytes()
    resource.clear()
    assert resource.nbytes == resource.view(np.uint8).size == 0
    resource.resize("1MiB")
    resource.view(np.uint8)[:] = 0
    assert all(contents(view) == CONTENTS.tobytes() for view in views)


def test_a_view_keeps_the_resource_alive_and_nothing_else_does(resizable):
    resource = filled(resizable)
    alive, view = weakref.ref(resource), resource.view(np.uint8)[10:]
    del resource
    gc.collect()
    assert alive() is not None and contents(view) == CONTENTS[10:].tobytes()
    del view
    assert alive() is None


@pytest.mark.whole_gpu
def test_sizes_that_cannot_be_had(resizable, monkeypatch):
    assert resizable(0).view(np.float32).size == 0
    with pytest.raises(ValueError, match="nbytes"):
        resizable(-1)
    resource, nbytes = filled(resizable), 1 << 58
    if resizable is memory.CudaManagedResource:  # were its guard broken, that could hang the card
        monkeypatch.setattr(memory.managed, "free_bytes", lambda context: 1 << 20)
        nbytes = 2 << 20
    with pytest.raises((MemoryError, pager.DeviceError), match="cannot"):
        resource.resize(nbytes)
    assert contents(resource.view(np.uint8)) == CONTENTS.tobytes()


@pytest.mark.parametrize("offset", [0, 1, 4095, 4096, 4099, 20_000])
def test_mappings_take_any_offset(mapped, file, offset):
    for length in (None, 0, min(5000, 20_000 - offset)):
        view = mapped(file, offset, length).view(np.uint8)
        gc.collect()
        assert contents(view) == CONTENTS[offset:][:length].tobytes()


def test_mappings_refuse_what_the_file_lacks(mapped, file):
    for offset, length in [(0, 20_001), (20_001, None), (-1, 1)]:
        with pytest.raises(ValueError, match="offset"):
            mapped(file, offset, length)
    with pytest.raises(FileNotFoundError, match="absent"):
        mapped(file.parent / "absent", 0, 1)


def test_vectors_are_read_from_a_mapping_past_4_gib(mapped, tmp_path):
    vectors = io.BytesIO()
    write_vec(AlignedWriteStream(vectors), np.arange(9.0))
    with open(tmp_path / "sparse", "wb") as file:
        file.seek(2**32 + 8)
        file.write(vectors.getvalue())
    stream = AlignedReadStream(mapped(tmp_path / "sparse", 2**32 + 8, None))
    assert to_host(read_vec(stream, np.float64)).tolist() == list(range(9))


def test_a_host_mapping_is_read_only(file):
    with pytest.raises(ValueError, match="read-only"):
        memory.MmapResource(file).view(np.uint8)[0] = 1


@pytest.mark.gpu
def test_a_view_that_would_fault_the_gpu_is_refused(file):
    with pytest.raises(ValueError, match="multiple of 4"):
        memory.CudaMmapResource(file, 3, 100).view(np.float32)


@pytest.mark.gpu
@pytest.mark.parametrize(("virtual", "capacity"), [(True, None), (True, "99MB"), (False, "99MB")])
def test_a_grow_only_resource_never_moves(monkeypatch, virtual, capacity):
    if not virtual:
        deny(monkeypatch, queries.VIRTUAL_MEMORY)
    resource = filled(memory.CudaGrowOnlyResource, capacity=capacity)
    ptr, early = resource.ptr, resource.view(np.uint8)
    for nbytes in (3_000_000, 0, 99_000_000):
        resource.resize(nbytes)
        assert resource.ptr == ptr
    assert contents(early) == CONTENTS.tobytes()
    resource.view(np.uint8)[:] = 1
    assert int(early.sum()) == 20_000 and int(resource.view(np.uint8).sum()) == 99_000_000
    if capacity:
        with pytest.raises(ValueError, match="capacity"):
            resource.resize(99_000_001)


@pytest.mark.gpu
@pytest.mark.whole_gpu
def test_managed_memory_beyond_what_is_free_is_refused(monkeypatch):
    """The limit is lowered, so that a broken guard could not hang the card."""
    import cupy

    free = memory.managed.free_bytes(pager.cuda.context.get_context())
    assert abs(free - cupy.cuda.runtime.memGetInfo()[0]) < 1 << 30
    monkeypatch.setattr(memory.managed, "free_bytes", lambda context: 1 << 20)
    with pytest.raises(pager.DeviceError, match=r"2\.0 MiB of managed .* has 1\.0 MiB free"):
        memory.CudaManagedResource("2MiB")


def test_a_vector_keeps_its_contents_and_its_views(resizable):
    vector, views, places = memory.ReallocVector("i4", resizable()), [], set()
    for start in range(0, 50_000, 100):
        vector.extend(np.arange(start, start + 100, dtype=np.int32).reshape(10, 10))
        views.append(vector.view())
        places.add(vector._resource.nbytes)
    assert len(places) <= 10 and (len(vector), vector.nbytes) == (50_000, 200_000)
    vector.extend(vector.view()[:2])
    vector.extend([7])
    vector.extend(np.int8([]))
    assert vector.view()[-4:].tolist() == [49_999, 0, 1, 7]
    vector.resize(50_001)
    vector.resize(900_000)
    assert int(vector.view()[50_000:].max()) == 0 and int(vector.view()[49_999]) == 49_999
    with pytest.raises(TypeError, match="cannot take int64"):
        vector.extend(np.arange(3))
    vector.clear()
    vector.resize(3)
    assert vector.view().tolist() == [0, 0, 0]
    del vector
    gc.collect()
    assert all(np.array_equal(to_host(view), np.arange(len(view))) for view in views[::37])


def test_a_vector_takes_host_memory_and_arrays_of_any_device(device):
    vector = memory.ReallocVector(np.float64)
    vector.extend(pager.tad((3, 2), 1).offsets_on(device).astype("f4"))
    assert isinstance(vector.view(), np.ndarray) and vector.view().tolist() == [0, 2, 4]
    with pytest.raises(TypeError, match="resized"):
        memory.ReallocVector("u1", bytearray())
    with pytest.raises(ValueError, match="size"):
        vector.resize(-1)
