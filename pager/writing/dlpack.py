"""Imports any DLPack array as a NumPy or CuPy array, without copying.

NumPy refuses to import bfloat16 and float8, and CuPy float8. So the export, which is ours to
consume, is relabelled as integers on the way, and the result is viewed as what it was.
"""

import ctypes
from typing import Any

import numpy as np

from ..cuda.context import get_context
from ..formats.dtypes import DTYPES

_ON_GPU = (2, 13)  # kDLCUDA, kDLCUDAManaged
_UINT = 1
_RELABELLED = {
    4: "bfloat16",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 32 + 20}  # of DLTensor.dtype.code

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelling:
    dtype: np.dtype[Any] | None = None

    def __init__(self, array: Any) -> None:
        self._array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, /, **options: Any) -> Any:
        capsule = self._array.__dlpack__(**options)
        name = _capsule_name(capsule)
        code = ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _CODE_OFFSETS[name])
        if code.value in _RELABELLED:
            self.dtype, code.value = DTYPES[_RELABELLED[code.value]], _UINT
        return capsule


def gpu_of(array: Any) -> int | None:
    kind, ordinal = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (0, 0)
    return int(ordinal) if kind in _ON_GPU else None


def from_dlpack(array: Any) -> Any:
    if hasattr(array, "resolve_conj"):  # torch would refuse it, or leave out a lazy negation
        array = array.detach().resolve_conj().resolve_neg()
    export = _Relabelling(array)
    if (ordinal := gpu_of(array)) is not None:
        get_context(ordinal)  # says what to install
        import cupy

        with cupy.cuda.Device(ordinal):
            imported = cupy.from_dlpack(export)
    else:
        imported = np.from_dlpack(export)
    return imported if export.dtype is None else imported.view(export.dtype)
