"""What kind of memory an address is."""

from typing import NamedTuple

from ..cuda import queries

_MEMORY_TYPE, _HOST_POINTER, _IS_MANAGED, _DEVICE_ORDINAL = 2, 4, 8, 9  # CUpointer_attribute
_KINDS = {1: "pinned", 2: "device"}  # by CUmemorytype


class Pointer(NamedTuple):
    kind: str  # "host", "pinned", "device" or "managed"
    ordinal: int | None = None  # the GPU that it was made for
    on_host: int = 0  # where the host finds it, if it can


def describe_pointer(ptr: int, nbytes: int) -> Pointer:
    """This does not start the driver: before that, all memory is the host's."""
    asked = _MEMORY_TYPE, _HOST_POINTER, _IS_MANAGED, _DEVICE_ORDINAL
    memory_type, on_host, is_managed, ordinal = queries.pointer_attributes(ptr, asked)
    if is_managed:
        return Pointer("managed", ordinal, ptr)
    kind = _KINDS.get(memory_type, "host")
    if kind == "pinned" and not queries.pointer_attributes(ptr + max(nbytes - 1, 0), asked)[0]:
        kind = "host"  # only its start is
    return Pointer(kind, None, ptr) if kind == "host" else Pointer(kind, ordinal, on_host)
