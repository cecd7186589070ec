"""Groups of arrays, as in Zarr and HDF5, and what AnnData and `to_zarr` make of them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DTYPES
from ..errors import FormatError
from ..schema import STRING_KINDS
from .arrays import Array
from .contents import Contents, Member, problem_of
from .members import (
    ArrayMember,
    ListMember,
    Offsets,
    array_members,
    array_problem,
    check_piece,
    element_bytes,
    size_problem,
)
from .sparse import sparse_member

OWN = "gpu-pager"  # the attribute that holds what Zarr has no words for
KIND = "pager_kind"  # has an exported field's kind, where its type would not tell
MAX_DEPTH = 64
_OBSERVATIONS = ("X", "raw/X", "raw.X"), ("layers/", "obs/", "obsm/", "obsp/")
_ENCODING = ("encoding-type", "encoding-version", "h5sparse_format", "h5sparse_shape", OWN)
RESERVED_ATTRS = (*_ENCODING, "shape", "_index")


@dataclasses.dataclass
class Node:
    """An array, a group, or a problem."""

    path: str
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)
    array: Array | None = None
    load: Callable[[], NDArray[Any]] | None = None  # all of the array
    children: dict[str, "Node"] = dataclasses.field(default_factory=dict)
    problem: str | None = None
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # keywords of its `Member`

    def find(self, name: str) -> "Node | None":
        first, _, rest = name.partition("/")
        child = self.children.get(first)
        return child.find(rest) if child and rest else child

    def texts(self, name: str, member: str | None = None) -> tuple[str, ...] | None:
        """The values of a small array below, or of a member of its records."""
        node = self.find(name)
        node = node and node.children.get("values", node)  # a nullable array
        if not (node and node.array and node.load and len(node.array.shape) == 1):
            return None
        if problem := size_problem(node.array):
            raise FormatError(f"{node.path}: {problem}")
        size = element_bytes(node.array.dtype, as_text=True)
        check_piece(node.array.shape[0] * size, "its labels", node.path)
        values = (node.load()[member] if member else node.load()).tolist()
        return tuple(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values)

    @property
    def own(self) -> dict[str, Any]:
        own = self.attrs.get(OWN)
        return own if isinstance(own, dict) else {}


def _is_anndata(root: Node) -> bool:
    def is_table(node: Node | None) -> bool:
        return bool(node and ("_index" in node.attrs or (node.array and node.array.dtype.names)))

    tables = is_table(root.find("obs")) and is_table(root.find("var"))
    return tables or root.attrs.get("encoding-type") == "anndata"


def tree_contents(root: Node, is_zarr: bool) -> Contents:
    """Makes members of a tree.

    Those of Zarr are files of their own, so they are read in place, and damage to one spares the
    others.
    """
    members, in_place = _members("", root, root, is_zarr), is_zarr
    if isinstance(order := root.own.get("fields"), list):
        members = {name: members[name] for name in order if name in members} | members
    attrs = {} if root.array else _meant(root)
    if isinstance(paths := root.own.get("paths"), dict):  # `to_zarr` has laid it out for AnnData
        members = {name: members[str(path)] for name, path in paths.items() if str(path) in members}
    elif _is_anndata(root):
        _annotate(root, members)
        in_place = False
    return Contents(root.path, members, attrs, in_place)


def _meant(node: Node) -> dict[str, Any]:
    """The attributes that are about the data rather than its encoding."""
    if isinstance(own := node.own.get("attrs"), dict):
        return own
    return {k: v for k, v in node.attrs.items() if k not in _ENCODING}


def _members(name: str, node: Node, parent: Node, is_zarr: bool) -> dict[str, Member]:
    if node.array and node.array.dtype.names:
        return array_members(name, node.array, attrs=_meant(node), **node.notes)
    if member := _member(name, node, parent):
        return {name or "data": member}
    members: dict[str, Member] = {}
    for key, child in node.children.items():
        if key != "__categories":
            inner = f"{name}/{key}" if name else key
            try:
                members |= _members(inner, child, node, is_zarr)
            except (FormatError, TypeError) as error:
                if not is_zarr:
                    raise
                members[inner] = Member(problem=problem_of(error))
    return members


def _member(name: str, node: Node, parent: Node) -> Member | None:
    """The member that a node makes, or None if it is a group of several."""
    if node.problem:
        return Member(problem=node.problem)
    attrs, own = _meant(node), node.own
    categories = None if own.get("categories") is None else tuple(map(str, own["categories"]))
    if node.array:
        if "categories" in attrs and "_index" in parent.attrs:  # as AnnData 0.7 has it
            categories = parent.texts(f"__categories/{name.rpartition('/')[2]}")
            del attrs["categories"]
        notes, kind = node.notes, node.attrs.get(KIND)
        if kind in STRING_KINDS and node.array.dtype.kind in "OT" and len(node.array.shape) == 1:
            notes = notes | {"string_kind": kind}
            if not isinstance(own.get("attrs"), dict):
                attrs = {key: value for key, value in attrs.items() if key != KIND}
        array = _as_exported(node.array, own)
        return ArrayMember.of(array, attrs=attrs, categories=categories, **notes)
    encoding = str(node.attrs.get("encoding-type", node.attrs.get("h5sparse_format", "")))
    parts = {key: child.array for key, child in node.children.items() if child.array}
    parts |= {key: _as_exported(parts[key], own) for key in parts.keys() & {"data", "values"}}
    if encoding.removesuffix("_matrix") in ("csr", "csc"):
        shape = node.attrs.get("shape", node.attrs.get("h5sparse_shape"))
        attrs = {key: value for key, value in attrs.items() if own.get("attrs") or key != "shape"}
        return sparse_member(node.path, encoding[:3], shape, parts, attrs=attrs)
    if encoding == "categorical" and "codes" in parts and "categories" in node.children:
        return ArrayMember.of(parts["codes"], attrs=attrs, categories=node.texts("categories"))
    if encoding.startswith("nullable-") and {"values", "mask"} <= parts.keys():
        return ArrayMember.of(parts["values"], parts["mask"], attrs=attrs)
    if encoding == "ragged" and _is_ragged(parts):
        values, offsets = parts["values"], parts["offsets"]
        if problem := size_problem(offsets):
            return Member(problem=problem)
        return ListMember(
            rows=offsets.shape[0] - 1,
            offsets=Offsets(offsets, values.shape[0]),
            values=values,
            attrs=attrs,
            categories=categories,
            ragged=True,
        )
    if encoding not in ("", "dict", "dataframe", "anndata", "raw") and name:
        return Member(problem=f"its encoding, {encoding!r}, is not supported")
    return None


def _is_ragged(parts: dict[str, Array]) -> bool:
    if not {"values", "offsets"} <= parts.keys() or array_problem(parts["values"]):
        return False
    offsets = parts["offsets"]
    return offsets.dtype.kind in "iu" and len(offsets.shape) == 1 and offsets.shape[0] > 0


def _as_exported(array: Array, own: dict[str, Any]) -> Array:
    """The array with the dtype that it had before `to_zarr`, which stores bfloat16 and float8 as
    integers.
    """
    dtype = DTYPES.get(str(own.get("dtype")))
    if dtype is None or array.dtype != np.dtype(f"<u{min(dtype.itemsize, 2)}"):
        return array
    return dataclasses.replace(array, dtype=dtype)


def _annotate(root: Node, members: dict[str, Member]) -> None:
    """Gives the members the defaults, variable names and categories that AnnData's layout means."""
    variables = _index(root, "var")
    raw_variables = _index(root, "raw/var") or _index(root, "raw.var")
    for name, member in members.items():
        member.by_default = name in _OBSERVATIONS[0] or name.startswith(_OBSERVATIONS[1])
        names = variables if name == "X" or name.startswith("layers/") else None
        if names := raw_variables if name in _OBSERVATIONS[0][1:] else names:
            member.attrs = member.attrs | {"var_names": list(names)}
        table, _, column = name.partition("/")
        is_codes = member.array and member.array.dtype.kind in "iu"
        if is_codes and table in ("obs", "var") and root.children[table].array:  # before 0.7
            member.categories = root.texts(f"uns/{column}_categories")


def _index(root: Node, name: str) -> tuple[str, ...] | None:
    table = root.find(name)
    if table and table.array and table.array.dtype.names:
        return root.texts(name, table.array.dtype.names[0])
    return table.texts(str(table.attrs.get("_index"))) if table else None
