"""Reading one remote object: by ranges, or into a local file."""

import contextlib
import dataclasses
import errno
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ..errors import PagerError, naming
from ..formats.errors import not_found_error
from ..formats.outside.ahead import map_ahead
from ..formats.outside.arrays import changed_error
from ..sizes import MiB
from .info import Info
from .retries import giving_up_at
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

    def read(self, start: int, nbytes: int) -> NDArray[np.uint8]:
        if not self.url.cache:
            return np.frombuffer(self._fetch(start, start + nbytes), np.uint8)
        self.read_into(start, out := np.empty(nbytes, np.uint8))
        return out

    def _fetch(self, start: int, stop: int) -> bytes | memoryview:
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


def doubt_of_a_cache(url: Url, infos: Iterable[Info]) -> str | None:
    """Return a warning if a cache has no way to tell that one of these objects has changed."""
    for info in (info for info in infos if info.version is None):
        change = "that it has changed" if info.nbytes is None else "a change that keeps its size"
        return (
            f"{url}: its store gives no version, such as an ETag or a time, so cache= cannot tell "
            f"{change}. If it changes, delete the cache or use another folder"
        )
    return None


def _copy(url: Url, nbytes: int | None, path: str) -> None:
    """Fetch several ranges at a time, or all in one request from a server that has no ranges."""
    if nbytes is not None:
        starts, ended = range(0, nbytes, _RANGE_BYTES), threading.Event()
        read = giving_up_at(ended)(lambda pair: url.read(*pair))
        try:
            with open(path, "wb") as file:
                ranges = ((start, min(start + _RANGE_BYTES, nbytes)) for start in starts)
                return file.writelines(map_ahead(read, ranges, _RANGES, ended))
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
    url.download(path)
    if nbytes not in (None, found := os.path.getsize(path)):
        raise PagerError(f"{url}: it came with {found} of its {nbytes} bytes; try again")


def _copy_one_version(url: Url, path: str) -> None:
    """What is known of it may be from a listing or from long ago, so it gets a second chance."""
    info = url.known_info or url.info()
    for is_last in (False, True):
        if info is None:
            raise not_found_error(str(url))
        try:
            _copy(url, info.nbytes, path)
        except PagerError:
            if (latest := url.info()) == info or is_last:
                raise
        else:
            if (latest := url.info()) and latest[:2] == info[:2]:
                return
        info = latest
    raise PagerError(f"{url}: it changed while it was read; try again")


@contextlib.contextmanager
def downloaded(url: Url) -> Iterator[str]:
    """Yields the path of a local copy with the same name. Errors name the URL."""
    with tempfile.TemporaryDirectory(prefix="pager-") as folder:
        path = os.path.join(folder, str(url).rpartition("/")[2])
        with naming(path):
            _copy_one_version(url, path)
        try:
            yield path
        except (PagerError, ValueError) as error:
            if len(error.args) == 1:
                error.args = (str(error).replace(path, str(url)),)
            raise
