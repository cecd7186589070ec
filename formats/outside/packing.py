"""The CF conventions' attributes that mark missing values and scale the others, as in NetCDF."""

import base64
import contextlib
import dataclasses
import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import is_float
from ..errors import SchemaError
from ..schema import SCALING
from .changes import Change, change_members
from .contents import Cells, Contents, Member

MARKS = ("_FillValue", "missing_value")
_UNSIGNED = "_Unsigned"


def numbers_in(value: Any) -> list[int | float] | None:
    """The numbers that an attribute holds, or None if it holds anything else."""
    numbers: list[int | float] = []
    for item in value if isinstance(value, list) else [value]:
        number = _parsed(item) if isinstance(item, str) else item
        if not isinstance(number, int | float):
            return None
        numbers.append(number)
    return numbers


def _parsed(text: str) -> int | float | None:
    """The number that a text spells, if any.

    xarray writes the _FillValue of floats into Zarr 3 as a float64 in base64.
    """
    for parse in (int, float):
        with contextlib.suppress(ValueError):
            return parse(text)
    with contextlib.suppress(ValueError, struct.error):
        return float(struct.unpack("<d", base64.b64decode(text, validate=True))[0])
    return None


@dataclasses.dataclass(frozen=True)
class _Packing:
    place: str  # the file and the member, for messages
    marks: tuple[int | float, ...]
    scale: float
    offset: float
    unsigned: bool

    def __call__(self, cells: Cells) -> Cells:
        stored = cells.values
        if cells.labels is not None or not (stored.dtype.kind in "iu" or is_float(stored.dtype)):
            return cells
        if cells.indices is not None and (self.offset or 0 in self.marks):
            raise SchemaError(f"{self.place} is sparse, and mask_and_scale would change its zeros")
        missing = self._marked(stored)
        if self.unsigned and stored.dtype.kind == "i":
            stored = stored.astype(f"u{stored.itemsize}")
            missing |= self._marked(stored)
        if cells.missing is not None:
            missing |= cells.missing
        is_scaled = (self.scale, self.offset) != (1, 0)
        keeps_dtype = is_float(stored.dtype) and not is_scaled
        values = stored.astype(stored.dtype.newbyteorder("=") if keeps_dtype else np.float64)
        if is_scaled:
            values *= self.scale
            values += self.offset
        elif stored.dtype.kind in "iu":
            self._check_exact(stored[(np.abs(values) >= 2**53) & ~missing])
        values[missing] = np.nan
        return dataclasses.replace(cells, values=values, missing=missing if missing.any() else None)

    def _marked(self, stored: NDArray[Any]) -> NDArray[np.bool_]:
        """Tells which values are marks.

        They are compared in the array's dtype, in which 1e20 may be another number.
        """
        found = np.zeros(stored.shape, bool)
        for mark in self.marks:
            if is_float(stored.dtype):
                with np.errstate(over="ignore"):
                    rounded = np.array(float(mark)).astype(stored.dtype)
                found |= (stored == rounded) & (np.isfinite(rounded) == math.isfinite(mark))
            elif math.isfinite(mark) and mark == int(mark):
                found |= stored == int(mark)
        return found

    def _check_exact(self, large: NDArray[Any]) -> None:
        for number in large.tolist():
            if float(number) != number:
                raise SchemaError(
                    f"{self.place} has {number}, which mask_and_scale would round to a float64; "
                    "leave it out with fields=, or do without that option"
                )


def _stated(member: Member) -> dict[str, Any]:
    """The attributes of the member that say how it is packed."""
    if member.problem or member.is_text or member.categories is not None:
        return {}
    attrs = member.attrs
    if member.fill_value is not None:
        attrs = {MARKS[0]: member.fill_value} | attrs
    stated = {key: attrs[key] for key in SCALING if key in attrs}
    stated |= {key: attrs[key] for key in MARKS if numbers_in(attrs.get(key))}
    is_unsigned = str(attrs.get(_UNSIGNED)).lower() == "true"
    return stated | ({_UNSIGNED: "true"} if is_unsigned else {})


def _packing(place: str, stated: dict[str, Any]) -> _Packing | None:
    """The packing that the attributes state, or None unless scale and offset are scalars."""
    scale = numbers_in(stated.get("scale_factor", 1)) or []
    offset = numbers_in(stated.get("add_offset", 0)) or []
    if len(scale) != 1 or len(offset) != 1:
        return None
    marks = tuple(mark for key in MARKS for mark in numbers_in(stated.get(key)) or ())
    return _Packing(place, marks, scale[0], offset[0], _UNSIGNED in stated)


def packing_doubt(member: Member) -> str | None:
    """What to warn of if the member's values are left as they are stored.

    A mark of NaN misleads nobody.
    """
    stated, shown = _stated(member), []
    for key, value in stated.items():
        numbers = numbers_in(value)
        if key not in MARKS or any(number == number for number in numbers or ()):
            shown.append(f"{key}={numbers[0] if numbers and len(numbers) == 1 else value}")
    if not shown:
        return None
    remedy = "with mask_and_scale=True" if _packing("", stated) else "yourself"
    given = " and ".join(shown)
    return f"has {given:.200}; its values come as they are stored, so apply that {remedy}"


def unpack(contents: Contents) -> None:
    """Make each member that has such attributes give floats, and drop the attributes."""
    changes: dict[str, Change] = {}
    for name, member in contents.members.items():
        stated = _stated(member)
        if stated and (packing := _packing(f"{contents.path}: {name!r}", stated)):
            member.attrs = {key: value for key, value in member.attrs.items() if key not in stated}
            member.fill_value, member.is_unpacked, changes[name] = None, True, packing
    change_members(contents, changes)
