"""A dataset under a URL, in a store without locks.

Commits replace the manifest on condition that it has not changed. Age stands in for locks: a writer
is dead, and a retired manifest has no readers, after the grace period.
"""

import contextlib
import errno
import itertools
import math
import random
import tempfile
import threading
import time
from typing import Any

from ..errors import CorruptionError, FormatError, PagerError, naming, warn
from ..forks import fork_safe
from ..formats.manifest import (
    MANIFEST_NAME,
    MAX_BYTES,
    FileEntry,
    Manifest,
    decode_manifest,
    encode_manifest,
)
from ..remote.info import Info
from ..remote.urls import Url
from ..sizes import GiB
from .home import GRACE_SECONDS, Home, marker_name, retired_name, writer_of
from .transaction import Change, Transaction

_unconditional = fork_safe(threading.Lock())  # at least this process takes turns


def _length(url: Url, info: Info) -> int:
    if info.nbytes is None:
        reason = "the server sends no length, and a dataset is read by requests for ranges"
        raise OSError(errno.ENOTSUP, reason, str(url))
    return info.nbytes


class _Upload:
    """A new object is made in a local file without a name, so that an upload can be repeated."""

    def __init__(self, url: Url) -> None:
        self._url, self._file = url, tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def write(self, data: Any) -> int:
        with naming(tempfile.gettempdir()):
            return self._file.write(data)

    def seal(self) -> None:
        with self._file:
            self._url.upload(f"/proc/self/fd/{self._file.fileno()}")

    def abandon(self) -> None:
        self._file.close()


class Bucket(Home):
    file_bytes = 1 * GiB

    def __init__(self, url: Url) -> None:
        self.url, self.path = url, str(url)

    def join(self, name: str) -> str:
        return str(self.url / name)

    def names(self) -> list[str]:
        return sorted(self.url.children())

    def size_of(self, name: str) -> int | None:
        url = self.url / name
        return _length(url, info) if (info := url.info()) else None

    def read_small(self, name: str) -> bytes | None:
        return self.read_versioned(name)[0]

    def read_versioned(self, name: str) -> tuple[bytes | None, Info | None]:
        """Reads a manifest, and an `Info` that is no newer than its bytes."""
        url, info = self.url / name, (self.url / name).info()
        while info:
            try:
                raw = bytes(url.read(0, min(_length(url, info), MAX_BYTES + 1)))
                if raw.endswith(b"\n") and raw.count(b"\n") == 2:  # whole, though perhaps newer
                    return raw, info
                problem = None
            except (CorruptionError, FileNotFoundError) as error:
                problem = error
            if (latest := url.info()) == info:
                if problem:
                    raise problem
                return raw, info
            info = latest
        return None, None

    def new_file(self, name: str) -> _Upload:
        return _Upload(self.url / name)

    def remove(self, name: str) -> None:
        (self.url / name).remove()


class BucketTransaction(Transaction):
    home: Bucket

    def __init__(self, bucket: Bucket, mode: str) -> None:
        super().__init__(bucket, mode)
        self._marker = bucket.url / marker_name(self.writer_id)
        self._committed = self._in_doubt = self._lapsed = False
        if bucket.url.info():
            raise self._refusal("it is a file")
        children, self._base = bucket.url.children(), bucket.read_manifest()
        if foreign := [] if self._base else self._sort_out(children, None, 0)[1]:
            self._base = bucket.read_manifest()  # they may be those of a first commit just now
        self._check_base()
        self._check_foreign(foreign)
        self._seen_alive = time.time()
        self._marker.write(b"")
        self._is_conditional = self._marker.refuses_stale_writes()
        with contextlib.suppress(OSError, FormatError):  # as where it may not delete
            self._sweep(leaving=False)

    def _sort_out(
        self, children: dict[str, Info], manifest: Manifest | None, now: float, dead: str = ""
    ) -> tuple[list[str], list[str]]:
        fresh = {name for name, info in children.items() if now - info.modified < GRACE_SECONDS}
        alive = set(map(writer_of, fresh)) - {dead}
        return self.home.sort_out(children, manifest, alive.__contains__, lambda n, _: n in fresh)

    def _sweep(self, leaving: bool) -> None:
        """Files are listed before the manifest is read, and retired manifests after that. So a
        commit in between makes nothing seem debris."""
        children, manifest = self.home.url.children(), self.home.read_manifest()
        if manifest and children.keys() - {MANIFEST_NAME, *(e.name for e in manifest.files)}:
            later = self.home.url.children().items()
            children |= {name: info for name, info in later if name.endswith(".retired")}
        own = children.get(marker_name(self.writer_id))
        now = own.modified if own and own.modified < math.inf else 0  # by the store's clock
        debris, _ = self._sort_out(children, manifest, now, self.writer_id * leaving)
        if leaving and not manifest:  # it accounts for any upload that is still on its way
            debris = [name for name in debris if name != marker_name(self.writer_id)]
        for name in sorted(debris, key=lambda name: name.endswith(".writing")):
            self.home.remove(name)

    def show_life(self, at_once: bool = False) -> None:
        now = time.time()
        if at_once or not 0 <= now - self._seen_alive < GRACE_SECONDS / 100:
            self._marker.write(b"1" * self._committed)
            if time.time() - self._seen_alive > GRACE_SECONDS / 2:
                self._lapsed |= self._has_uploads()
            self._seen_alive = now

    def _has_uploads(self) -> bool:
        """Tells whether this writer has uploaded files that no commit lists yet."""
        manifest = self.home.read_manifest()
        names = {name for name in self.home.names() if name.startswith(f"{self.writer_id}-")}
        return bool(names - {entry.name for entry in (manifest.files if manifest else ())})

    def _publish(self, change: Change, files: list[FileEntry]) -> None:
        self.show_life(at_once=True)
        if self._lapsed:
            raise PagerError(
                f"{self.home.path}: this writer was idle for over {GRACE_SECONDS / 7200:g} hours, "
                "so others may be removing its uncommitted files; nothing was committed"
            )
        names = [entry.name for entry in files]
        if len(names) > 4 or not self._is_conditional:
            self._check_present(names, (children := set(self.home.names())).__contains__)
            self._warn_of_others(children)
        else:
            self._check_present(names, lambda name: self.home.size_of(name) is not None)
        with contextlib.nullcontext() if self._is_conditional else _unconditional:
            self._swap(change, files)
        if not self._committed:
            self._committed = True
            with contextlib.suppress(OSError):  # the commit stands
                self.show_life(at_once=True)

    def _warn_of_others(self, names: set[str]) -> None:
        markers = {name for name in names if name.endswith(".writing")}
        if not self._is_conditional and markers - {marker_name(self.writer_id)}:
            warn(
                f"{self.home.path}: this store has no conditional writes, and another writer is at "
                "work here or has died; if two commit at once, one commit is lost"
            )

    def _swap(self, change: Change, files: list[FileEntry]) -> None:
        url, tried = self.home.url / MANIFEST_NAME, None
        for attempt in itertools.count():
            raw, info = self.home.read_versioned(MANIFEST_NAME)
            current = None if raw is None else decode_manifest(raw, str(url))
            if tried and current and (current == tried or set(files[:1]) & set(current.files)):
                break  # it was only the reply that was lost
            self._in_doubt = False
            if (tried := change(current)) is None:
                break
            if current and self._mode == "overwrite":
                (self.home.url / retired_name(self.writer_id)).write(encode_manifest(current))
            raw, self._in_doubt = encode_manifest(tried), True
            if not self._is_conditional:
                url.write(raw)
            if not self._is_conditional or url.replace(raw, info):
                break
            time.sleep(random.uniform(0, min(0.02 * 2 ** min(attempt, 9), 2)))
        self._in_doubt = False

    def leave(self) -> None:
        if not self._in_doubt:  # or the manifest that lists its files may yet arrive
            with contextlib.suppress(OSError, FormatError):
                self._sweep(leaving=True)
