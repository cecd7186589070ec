"""Reading one remote object: by ranges, or into a local file."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..errors import PagerError, naming
from ..formats.errors import not_found_error
from ..formats.outside.ahead import map_ahead
from ..formats.outside.arrays import changed_error
from ..sizes import MiB
from .urls import Url

_RANGE_BYTES, _RANGES = 8 * MiB, 8


@dataclasses.dataclass(frozen=True, eq=False)
class RemoteObject:
    url: Url
    nbytes: int
    version: object  # with the URL, this stands for its contents
    may_change: bool = False  # then `version` is that of its `Info`

    def read_into(self, start: int, out: NDArray[np.uint8]) -> None:
        if self.url.cache and len(out):
            self.url.cache.read(self._key, self.nbytes, start, out, self._fetch)
        else:
            out[:] = np.frombuffer(self._fetch(start, start + len(out)), np.uint8)

    def read(self, start: int, nbytes: int) -> bytes:
        if not self.url.cache:
            return self._fetch(start, start + nbytes)
        self.read_into(start, out := np.empty(nbytes, np.uint8))
        return out.tobytes()

    def _fetch(self, start: int, stop: int) -> bytes:
        """Reads a range, and checks the version, so that no two versions are ever mixed."""
        data = self.url.read(start, stop)
        if self.may_change and (self.url.cache or len(data) < self.nbytes):
            info = self.url.info()
            if info is None or info.version != self.version:
                raise changed_error(str(self.url))
        return data

    def forget(self, offset: int | None = None) -> None:
        """Drops from the cache what was fetched at this offset, as it has proved wrong."""
        if self.url.cache:
            self.url.cache.forget(self._key, self.nbytes, offset)

    @property
    def _key(self) -> object:
        return str(self.url), self.version


@contextlib.contextmanager
def downloaded(url: Url) -> Iterator[str]:
    """Yields the path of a local copy with the same name. Errors name the URL."""
    if (info := url.info()) is None:
        raise not_found_error(str(url))

    def fetch(start: int) -> bytes:
        return url.read(start, min(start + _RANGE_BYTES, info.nbytes))

    with tempfile.TemporaryDirectory(prefix="pager-") as folder:
        path = os.path.join(folder, str(url).rpartition("/")[2])
        with naming(path), open(path, "xb") as file:
            file.writelines(map_ahead(fetch, range(0, info.nbytes, _RANGE_BYTES), _RANGES))
        if url.info() != info:
            raise PagerError(f"{url}: it changed while it was read; try again")
        try:
            yield path
        except (PagerError, ValueError) as error:
            if len(error.args) == 1:
                error.args = (str(error).replace(path, str(url)),)
            raise
