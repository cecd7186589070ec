"""Reading one remote object that does not change: by ranges, or into a local file."""

import contextlib
import dataclasses
import errno
import os
import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..errors import PagerError, naming
from ..formats.outside.ahead import map_ahead
from ..sizes import MiB
from .urls import Url

_RANGE_BYTES, _RANGES = 8 * MiB, 8


@dataclasses.dataclass(frozen=True, eq=False)
class RemoteObject:
    url: Url
    nbytes: int
    version: object  # with the URL, this stands for its contents

    def read_into(self, start: int, out: NDArray[np.uint8]) -> None:
        if self.url.cache and len(out):
            self.url.cache.read(self._key, self.nbytes, start, out, self.url.read)
        else:
            out[:] = np.frombuffer(self.url.read(start, start + len(out)), np.uint8)

    def read(self, start: int, nbytes: int) -> bytes:
        if not self.url.cache:
            return self.url.read(start, start + nbytes)
        self.read_into(start, out := np.empty(nbytes, np.uint8))
        return out.tobytes()

    def forget(self, offset: int | None = None) -> None:
        """What was fetched there has proved wrong."""
        if self.url.cache:
            self.url.cache.forget(self._key, self.nbytes, offset)

    @property
    def _key(self) -> object:
        return str(self.url), self.version


@contextlib.contextmanager
def downloaded(url: Url) -> Iterator[str]:
    """The path of a copy with the same name, which no crash leaves behind. Errors name the URL."""
    if (info := url.info()) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(url))

    def fetch(start: int) -> bytes:
        return url.read(start, min(start + _RANGE_BYTES, info.nbytes))

    with tempfile.TemporaryFile() as file, tempfile.TemporaryDirectory() as folder:
        with naming(tempfile.gettempdir()):
            file.writelines(map_ahead(fetch, range(0, info.nbytes, _RANGE_BYTES), _RANGES))
            file.flush()
        if url.info() != info:
            raise PagerError(f"{url}: it changed while it was read; try again")
        path = os.path.join(folder, str(url).rpartition("/")[2])
        os.symlink(f"/proc/self/fd/{file.fileno()}", path)
        try:
            yield path
        except (PagerError, ValueError) as error:
            if len(error.args) == 1:
                error.args = (str(error).replace(path, str(url)),)
            raise
