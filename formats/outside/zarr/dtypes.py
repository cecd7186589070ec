"""Teaches zarr the names under which TensorStore and zarrs store bfloat16 and float8."""

import dataclasses
import functools
from typing import Any, ClassVar, Self

import numpy as np
from zarr.core.dtype import ZDType, data_type_registry
from zarr.core.dtype.common import HasEndianness, HasItemSize

try:
    from zarr.errors import DataTypeValidationError
except ImportError:  # where zarr 3.1 has it
    from zarr.core.dtype.common import DataTypeValidationError

from ...dtypes import DTYPES, ML_FLOATS


@dataclasses.dataclass(frozen=True, kw_only=True)
class _SmallFloat(ZDType, HasItemSize):  # type: ignore[misc]
    _zarr_v3_name: ClassVar[str]

    @classmethod
    def _named(cls, name: object) -> Self:
        if not isinstance(name, str) or name != cls._zarr_v3_name:
            raise DataTypeValidationError(f"{name!r} is not {cls._zarr_v3_name}")
        return cls()

    @classmethod
    def from_native_dtype(cls, dtype: Any) -> Self:
        return cls._named(dtype.name)

    @classmethod
    def _from_json_v2(cls, data: Any) -> Self:
        return cls._named(data.get("name") if isinstance(data, dict) else data)

    @classmethod
    def _from_json_v3(cls, data: Any) -> Self:
        return cls._named(data)

    @property
    def item_size(self) -> int:
        return self.to_native_dtype().itemsize

    def to_native_dtype(self) -> np.dtype[Any]:
        return DTYPES[self._zarr_v3_name]

    def to_json(self, zarr_format: int) -> Any:
        name = self._zarr_v3_name
        return name if zarr_format == 3 else {"name": name, "object_codec_id": None}

    def _check_scalar(self, data: object) -> bool:
        return isinstance(data, int | float | np.generic)

    def cast_scalar(self, data: Any) -> Any:
        return self.to_native_dtype().type(float(data))

    def default_scalar(self) -> Any:
        return self.cast_scalar(0)

    def from_json_scalar(self, data: Any, *, zarr_format: int) -> Any:
        if isinstance(data, str) and data.startswith("0x"):
            return np.array(int(data, 16), f"u{self.item_size}").view(self.to_native_dtype())[()]
        return self.cast_scalar(data)

    def to_json_scalar(self, data: Any, *, zarr_format: int) -> Any:
        spellings = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
        return spellings.get(str(float(data)), float(data))


@functools.cache
def register_dtypes() -> None:
    """Adds bfloat16 and float8 to zarr's dtypes.

    Names that zarr knows already, as from a plug-in, are left to it.
    """
    data_type_registry._lazy_load()
    for name in ML_FLOATS:
        if name not in data_type_registry.contents:
            dtype = DTYPES[name]
            members = {"_zarr_v3_name": name, "dtype_cls": type(dtype), "__module__": __name__}
            bases = (_SmallFloat, HasEndianness) if dtype.itemsize > 1 else (_SmallFloat,)
            made: Any = dataclasses.dataclass(frozen=True, kw_only=True)(type(name, bases, members))
            globals()[name] = made  # where pickle looks for it
            data_type_registry.register(name, made)
