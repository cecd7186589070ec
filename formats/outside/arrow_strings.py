"""Arrow's strings as cells, with no table of them. Import this only if pyarrow exists."""

from typing import Any

import numpy as np
import pyarrow as pa

from .contents import Cells

_is = pa.types
_TEXT_TYPES = (_is.is_string, _is.is_large_string, _is.is_string_view)
_BYTES_TYPES = (_is.is_binary, _is.is_large_binary, _is.is_binary_view, _is.is_fixed_size_binary)


def string_kind_of(arrow_type: Any) -> str | None:
    """Gives "text" or "bytes" if each value of the type is one string."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return string_kind_of(arrow_type.storage_type)
    if _is.is_dictionary(arrow_type):
        return string_kind_of(arrow_type.value_type)
    if any(test(arrow_type) for test in _TEXT_TYPES):
        return "text"
    return "bytes" if any(test(arrow_type) for test in _BYTES_TYPES) else None


def is_embedded_file(arrow_type: Any) -> bool:
    """Whether it is the struct in which Hugging Face keeps a picture, a sound or another file."""
    if not _is.is_struct(arrow_type):
        return False
    kinds = [(inner.name, string_kind_of(inner.type)) for inner in arrow_type]
    return sorted(kinds, key=str) == [("bytes", "bytes"), ("path", "text")]


def parts_of_files(array: Any) -> tuple[Any, Any]:
    """The bytes and the paths in an array of embedded files."""
    parts = dict(zip((inner.name for inner in array.type), array.flatten(), strict=True))
    return parts["bytes"], parts["path"]


def as_binary(array: Any) -> Any:
    """An array of strings of any type as one of `large_binary`."""
    if isinstance(array.type, pa.BaseExtensionType):
        return as_binary(array.storage)
    if _is.is_dictionary(array.type):
        return as_binary(array.dictionary).take(array.indices)
    return array.cast(pa.large_binary())


def arrow_strings(array: Any) -> Cells:
    """The cells of an array of strings. They share its memory where they can."""
    plain, absent = as_binary(array), None
    if plain.null_count:  # a missing value may have bytes of its own
        absent, plain = plain.is_null().to_numpy(zero_copy_only=False), plain.fill_null(b"")
    _, bounds, data = plain.buffers()
    offsets = np.zeros(1, np.int64)
    if len(plain):
        offsets = np.frombuffer(bounds, np.int64, plain.offset + len(plain) + 1)[plain.offset :]
    values = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    kind = string_kind_of(array.type)
    return Cells(values, offsets=offsets - offsets[0], absent=absent, string_kind=kind)


def file_cells(array: Any) -> Cells | str:
    """The bytes of embedded files. A path is never followed, as it could name any file."""
    contents, paths = parts_of_files(array)
    if contents.null_count and len(outside := paths.filter(contents.is_null()).drop_null()):
        return (
            f"it has only the path of {outside[0].as_py()!r:.200}, and not its bytes; load it with "
            "Hugging Face's datasets, and give that Dataset to pager.convert"
        )
    return arrow_strings(contents)
