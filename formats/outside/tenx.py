"""The count matrices that 10x Genomics' Cell Ranger writes into HDF5."""

from .contents import Member
from .sparse import sparse_member
from .tree import Node

_PARTS = ("data", "indices", "indptr", "shape", "barcodes")


def _counts(group: Node) -> Member | None:
    """The counts that a group holds, or None.

    They are genes by cells in CSC, which is cells by genes in CSR.
    """
    parts = {name: child.array for name, child in group.children.items() if child.array}
    if not parts.keys() >= set(_PARTS) or parts["shape"].shape != (2,):
        return None
    for name in _PARTS:
        if problem := group.children[name].problem:
            return Member(problem=problem)
    load = group.children["shape"].load
    assert load
    genes = group.texts("features/name") or group.texts("gene_names")
    attrs = {"var_names": list(genes)} if genes else {}
    return sparse_member(group.path, "csr", load().tolist()[::-1], parts, attrs=attrs)


def add_counts(root: Node, members: dict[str, Member]) -> None:
    """Where the file has such a matrix, the default members become it and its barcodes.

    Version 3 has the group "matrix", and version 2 a group for each genome.
    """
    found = {name: each for name, group in root.children.items() if (each := _counts(group))}
    if not found or "X" in members:
        return
    for name, member in members.items():
        member.by_default = name == f"{next(iter(found))}/barcodes"
    others = dict(members)
    members.clear()
    members |= {"X" if len(found) == 1 else f"{name}/X": each for name, each in found.items()}
    members |= others
