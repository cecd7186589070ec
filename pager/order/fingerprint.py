"""What a saved state knows of the data, so that it is not loaded onto other data."""

import hashlib
import json
from collections.abc import Callable

import numpy as np

from ..formats.schema import Schema
from .view import View


def fingerprint(fields: Schema, signature: Callable[[str], object], view: View) -> str:
    """Digest the fields, the `signature` of each one's values, and the choice of rows."""
    digest = hashlib.blake2b(digest_size=16)
    for name in sorted(fields):
        field, values = fields[name], signature(name)
        digest.update(ascii((name, field.kind, field.dtype.name, field.shape, values)).encode())
        if view.along:
            digest.update(json.dumps([view.along.levels, view.along.tensors.get(name)]).encode())
        if line := view.line:
            digest.update(
                json.dumps([line.shape, line.members]).encode() + line.fills.get(name, b"")
            )
    lengths = tuple(length for length, _ in view.axes)
    digest.update(repr((view.step, view.span, lengths, len(view.firsts))).encode())
    for array in (view.edges, view.firsts, view.pieces):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
