"""`PitchedMatrix` in every kind of memory."""

import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
from support import HAS_GPU, random_array, run_python, to_host, write_vecs

import pager
from pager import PitchedMatrix

PLACES = {
    "host": {"device": "cpu"},
    "pinned": {"device": "pinned"},
    "device": {"device": "cuda"},
    "managed": {"device": "cuda", "managed": True},
}
DTYPES = ["u1", "f2", "f4", "i8", "c16", "?", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
SHAPES = [(1, 1), (1, 70), (70, 1), (3, 32), (64, 64), (257, 129), (1000, 5), (0, 4), (4, 0)]
VALUES = random_array((37, 50), np.float32)


@pytest.fixture(
    params=[pytest.param(k, marks=[pytest.mark.gpu] * (k != "host")) for k in PLACES],
)
def kind(request):
    return request.param


def check(matrix, values):
    assert (matrix.shape, matrix.dtype, len(matrix)) == (values.shape, values.dtype, len(values))
    assert matrix.pitch == max(-(-values.shape[1] * values.itemsize // 128), 1) * 128
    if values.size:
        assert matrix.ptr % 128 == 0 and matrix.array.strides == (matrix.pitch, values.itemsize)
        shape = (len(values), matrix.pitch)
        ordinal = None if matrix.device == "cpu" else 0
        raw = pager.pitched._strided(matrix.ptr, shape, np.dtype("u1"), shape[1], matrix, ordinal)
        padded = np.zeros(shape, np.uint8)
        padded[:, : values[0].nbytes] = np.ascontiguousarray(values).view(np.uint8)
        assert np.array_equal(to_host(raw), padded)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_from_the_host(kind, dtype, monkeypatch):
    monkeypatch.setattr(pager.pitched, "_HOST_BYTES", 999)
    monkeypatch.setattr(pager.pitched, "_UPLOAD_BYTES", 999)
    for shape in SHAPES:
        values = random_array(shape, dtype)
        check(PitchedMatrix.from_array(values, **PLACES[kind]), values)
        check(PitchedMatrix.from_array(values, transpose=True, **PLACES[kind]), values.T)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_the_tiled_transpose(dtype):
    import cupy

    with cupy.cuda.using_allocator(None):  # so that compute-sanitizer sees the true bounds
        for shape in [*SHAPES[:7], (513, 191)]:
            values = random_array(shape, dtype)
            on_gpu = cupy.ndarray(shape, values.dtype, cupy.asarray(values.view(np.uint8)).data)
            for key in (np.s_[:], np.s_[::-2, ::3], np.s_[1:, 1:]):
                for transpose in (False, True):
                    want = values[key].T if transpose else values[key]
                    check(PitchedMatrix.from_array(on_gpu[key], transpose=transpose), want)
                    check(PitchedMatrix.from_array(on_gpu[key].T, transpose=not transpose), want)


def test_any_array_will_do(kind):
    import jax.numpy
    import torch

    tensor = torch.tensor(VALUES, device="cuda" if HAS_GPU else "cpu", requires_grad=True)
    others = VALUES.astype(">f4"), np.asfortranarray(VALUES), tensor, jax.numpy.asarray(VALUES)
    for array in (*others, PitchedMatrix.from_array(VALUES)):
        check(PitchedMatrix.from_array(array, transpose=True, **PLACES[kind]), VALUES.T)
    halves = torch.ones(2, 3, dtype=torch.bfloat16, device=tensor.device)
    check(PitchedMatrix.from_array(halves, **PLACES[kind]), np.ones((2, 3), ml_dtypes.bfloat16))
    check(PitchedMatrix.from_array([[1, 2], [3, 4]], **PLACES[kind]), np.array([[1, 2], [3, 4]]))


def test_rows_are_views_that_outlive_the_matrix(kind):
    matrix = PitchedMatrix.from_array(np.arange(12).reshape(3, 4), **PLACES[kind])
    assert matrix.kind == kind and kind in repr(matrix)
    row = matrix[-1]
    row += 1
    matrix[0, 1] = 7
    assert [each.tolist() for each in matrix] == [[0, 7, 2, 3], [4, 5, 6, 7], [9, 10, 11, 12]]
    with pytest.raises(IndexError):
        matrix[3]
    del matrix
    gc.collect()
    PitchedMatrix.from_array(np.zeros((3, 4), int), **PLACES[kind])
    assert row.tolist() == [9, 10, 11, 12]


@pytest.mark.parametrize(
    "target", ["cpu", *(pytest.param(d, marks=pytest.mark.gpu) for d in ("cuda", "pinned"))]
)
def test_to_copies_only_what_is_out_of_reach(kind, target):
    matrix = PitchedMatrix.from_array(VALUES, **PLACES[kind])
    moved = matrix.to(target)
    own_kind = {"cpu": "host", "cuda": "device", "pinned": "pinned"}[target]
    shared = kind in (own_kind, "pinned") or (kind == "managed" and target != "pinned")
    check(moved, VALUES)
    assert moved.kind == (kind if shared else own_kind)
    assert moved.device == ("cuda:0" if target == "cuda" else "cpu")
    assert isinstance(moved.array, np.ndarray) == (target != "cuda")
    moved[2, 3] = 5
    assert (matrix.to("cpu")[2, 3] == 5) == shared
    assert moved.to(target) is moved


def test_an_array_is_wrapped_if_its_rows_lie_right(kind):
    matrix = PitchedMatrix.from_array(VALUES, **PLACES[kind])
    part = PitchedMatrix(matrix[1::2, 32:])
    assert (part.ptr, part.pitch, part.kind) == (matrix.ptr + 256 + 128, 512, kind)
    assert to_host(part.to("cpu").array).tobytes() == VALUES[1::2, 32:].tobytes()
    for key in (np.s_[:, 1:], np.s_[:, ::2], np.s_[::-1]):
        with pytest.raises(ValueError, match="from_array makes a copy"):
            PitchedMatrix(matrix[key])


@pytest.mark.gpu
def test_memory_from_elsewhere_is_recognised():
    import cupy
    import cupyx
    import torch

    for array in (cupyx.zeros_pinned((8, 32), "f4"), torch.zeros(8, 32).pin_memory().numpy()):
        there = PitchedMatrix(array).to("cuda")
        there.array[...] = 3
        assert there.kind == "pinned" and (there.to("cpu").array == 3).all() and array[7, 31] == 3
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        managed = cupy.ones((8, 32), "f4")
    assert PitchedMatrix(managed).to("cpu").ptr == managed.data.ptr
    assert PitchedMatrix(cupy.ones((8, 32), "f4")).kind == "device"


@pytest.mark.parametrize(("name", "dtype"), [("a.fvecs", "f4"), ("a.IVECS", "i4"), ("a", "f4")])
def test_load_and_save(tmp_path, kind, name, dtype, monkeypatch):
    monkeypatch.setattr(pager.pitched, "_UPLOAD_BYTES", 999)
    values = random_array((301, 17), dtype)
    file = write_vecs(tmp_path / name, values)
    original, matrix = file.read_bytes(), PitchedMatrix.load(file, **PLACES[kind])
    check(matrix, values)
    check(PitchedMatrix.load(file, transpose=True, **PLACES[kind]), values.T)
    file.write_bytes(b"to be replaced")
    matrix.save(file)
    assert matrix.kind == kind and file.read_bytes() == original
    check(copy := pickle.loads(pickle.dumps(matrix)), values)
    assert (copy.kind, copy.device) == (kind, matrix.device) and copy.ptr != matrix.ptr


def test_sift_comes_back(shared, tmp_path, kind):
    file = shared / "corpus/vecs/siftsmall_query.fvecs"
    PitchedMatrix.load(file, **PLACES[kind]).save(tmp_path / "copy.fvecs")
    assert (tmp_path / "copy.fvecs").read_bytes() == file.read_bytes()


def test_bad_input(tmp_path):
    file = write_vecs(tmp_path / "a.fvecs", VALUES)
    before = file.read_bytes()
    with pytest.raises(pager.FormatError, match=r"would change 0\.1 in the matrix"):
        PitchedMatrix.from_array([[0.1]]).save(file)
    assert list(tmp_path.iterdir()) == [file] and file.read_bytes() == before
    file.write_bytes(before[:-1])
    with pytest.raises(pager.CorruptionError, match="cut short"):
        PitchedMatrix.load(file)
    for array in (np.zeros(3), np.zeros((1, 2, 3)), 7):
        with pytest.raises(ValueError, match="two dimensions"):
            PitchedMatrix.from_array(array)
    with pytest.raises(TypeError, match="dtype"):
        PitchedMatrix.from_array([["a"]])
    with pytest.raises(TypeError, match="use from_array"):
        PitchedMatrix([[1]])
    with pytest.raises(ValueError, match="device must be"):
        PitchedMatrix.from_array(VALUES).to("gpu")
    with pytest.raises(ValueError, match="both managed"):
        PitchedMatrix.from_array(VALUES, device="pinned", managed=True)


def test_without_a_gpu():
    code = """
    import pager
    assert pager.PitchedMatrix.from_array([[1.0]]).kind == "host"
    for options in {"device": "cuda"}, {"device": "pinned"}, {"managed": True}:
        try:
            pager.PitchedMatrix.from_array([[1.0]], **options)
        except pager.DeviceError as error:
            print(error)
    """
    assert run_python(code, CUDA_VISIBLE_DEVICES="").stdout.count("no GPU was found") == 3
