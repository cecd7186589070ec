"""Tells whether the arrays of a remote Zarr store are still those that were opened.

A removed array's chunks would count as absent, and a new one's might mean something else.
"""

import contextlib
import dataclasses
import json
import threading
import time
from typing import Any

from ..forks import fork_safe
from ..formats.outside.arrays import changed_error
from ..formats.outside.zarr import METADATA
from .info import Info
from .urls import Url

_CONSOLIDATED = ".zmetadata"  # in version 2, where it is read in place of the arrays' own metadata


@dataclasses.dataclass
class _Document:
    key: str
    info: Info  # when it was last found to state the same layouts
    text: bytes
    checked: float = 0.0  # when the last check that passed began


def _still_holds(old: Any, new: Any) -> bool:
    """Attributes may have changed, and rows and members may have been added."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return bool(old == new)
    return all(
        own[1:] == new[key][1:]
        if key == "shape" and isinstance(own, list)
        else _still_holds(own, new[key])
        for key, own in old.items()
        if key.rpartition("/")[2] not in ("attributes", ".zattrs")
    )


class Layouts:
    def __init__(self, url: Url, documents: dict[str, _Document] | None = None) -> None:
        self._url, self._documents = url, documents or {}  # by the folder that each describes
        self._turn = fork_safe(threading.Lock())

    def __reduce__(self) -> tuple[Any, ...]:
        unchecked = {at: dataclasses.replace(d, checked=0.0) for at, d in self._documents.items()}
        return Layouts, (self._url, unchecked)

    @property
    def infos(self) -> list[Info]:
        return [document.info for document in list(self._documents.values())]

    def note(self, key: str, info: Info, text: bytes) -> None:
        """Take in a file of metadata that is being opened."""
        folder, _, name = key.rpartition("/")
        if name == _CONSOLIDATED or (name in METADATA and folder not in self._documents):
            self._documents[folder] = _Document(key, info, text)

    def check(self, key: str) -> None:
        """Raise if the array of a chunk, which has just been read or found absent, has changed.

        One request serves all the threads that were waiting when it began.
        """
        asked = time.monotonic()
        while key and (key := key.rpartition("/")[0]) not in self._documents:
            pass
        if (known := self._documents.get(key)) is None:
            return
        with self._turn:
            if known.checked > asked:
                return
            began, url = time.monotonic(), self._url / known.key
            info = url.info()
            if info is None or (info != known.info and not self._states_the_same(known, url)):
                raise changed_error(str(self._url / key))
            known.info, known.checked = info, began

    def _states_the_same(self, known: _Document, url: Url) -> bool:
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            return _still_holds(json.loads(known.text), json.loads(url.read_whole()))
        return False
