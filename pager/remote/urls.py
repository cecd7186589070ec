"""URLs, and the requests that are made of them."""

import contextlib
import dataclasses
import errno
import functools
import itertools
import os
import re
import urllib.parse
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ..errors import warn
from ..formats.errors import cut_short_error
from ..formats.lazy import lazy
from .clients import S3, Client, Store
from .info import Info
from .retries import final_errno, retried, shown

if TYPE_CHECKING:
    from .disk_cache import DiskCache

_T = TypeVar("_T")
_URL = re.compile(r"(?:[a-z0-9+]+::)*([a-z][a-z0-9+]+)://")
_MISTYPED = re.compile(r"(s3a?|gs|gcs|az|abfs|hf|https?):/", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, eq=False)
class Url:
    """Every request is tried again until it fails for good, with an `OSError`."""

    _store: Store
    _own_path: str | None = None  # in the file system, unless it is the one that was given
    cache: "DiskCache | None" = None  # for its readers, and those of all under it
    _learnt: list[Info | str | None] = dataclasses.field(default_factory=list, init=False)

    def __str__(self) -> str:
        return self._shown

    @lazy
    def _shown(self) -> str:
        if self._own_path is None:
            return shown(self._store.text)
        system, root = self._client.system, self._client.root
        if self._own_path.startswith(f"{root}/"):
            return shown(self._store.text) + self._own_path[len(root) :]
        return shown(system.unstrip_protocol(self._own_path))

    __repr__ = __str__

    def __truediv__(self, name: str) -> Self:
        return dataclasses.replace(self, _own_path=f"{self._path}/{name}".rstrip("/"))

    @property
    def is_surely_a_file(self) -> bool:
        """A web server may answer for a folder with a page. Names without a dot are rare."""
        if self._store.is_web:
            return "?" in self._path
        return "." in self._path.rpartition("/")[2] and self.known_info is not None

    @property
    def in_full(self) -> str:
        """The URL with its query, which may hold a secret. It is for digests, not messages."""
        return f"{self} {self._path}"

    def afresh(self) -> Self:
        """Returns the same URL, without what this one has learnt about its object."""
        return dataclasses.replace(self)

    def with_cache(self, cache: "DiskCache | None") -> Self:
        twin = dataclasses.replace(self, cache=cache)
        vars(twin)["_learnt"] = self._learnt  # what either learns spares the other a request
        return twin

    @property
    def _client(self) -> Client:
        return self._store.client

    @property
    def _path(self) -> str:
        return self._client.root if self._own_path is None else self._own_path

    def _request(self, request: Callable[[Any, str], _T]) -> _T:
        client, path = self._client, self._path
        return retried(lambda: request(client.system, path), str(self), client.has_repeated)

    def _ask(self, method: str, **options: Any) -> Any:
        """Asks the store itself, not fsspec's memory. Returns None if the object is absent."""

        def request(system: Any, path: str) -> Any:
            self._client.forget_listings(path)
            return getattr(system, method)(path, **options)

        with contextlib.suppress(FileNotFoundError):
            return self._request(request)

    def info(self) -> Info | None:
        """Asks for the object's size, version and time. Returns None unless it is a file."""
        details = self._ask("info")
        return Info.of(details) if details and details.get("type") == "file" else None

    @property
    def _first_answer(self) -> Info | str | None:
        """The object's `Info` as it was when this was first asked for, or why it was refused."""
        if not self._learnt:
            try:
                self._learnt.append(self.info())
            except PermissionError as error:
                self._learnt.append(str(error.strerror))
        return self._learnt[0]

    @property
    def known_info(self) -> Info | None:
        """It is also None after a refusal, which is what a store that may not be listed answers
        for an absent key. Whoever needs the object calls `check_allowed`."""
        return answer if isinstance(answer := self._first_answer, Info) else None

    @property
    def is_refused(self) -> bool:
        return isinstance(self._first_answer, str)

    def check_allowed(self) -> None:
        if self.is_refused:
            raise PermissionError(errno.EACCES, self._first_answer, str(self))

    def children(self) -> dict[str, Info]:
        listed = ((each["name"].rstrip("/"), each) for each in self._ask("ls", detail=True) or ())
        plain = urllib.parse.unquote if self._store.is_web else str
        return {plain(n.rpartition("/")[2]): Info.of(d) for n, d in listed if n != self._path}

    def can_list(self, *marks: str) -> bool:
        """Whether its store lists it, with one of these names. A web server may send any page."""
        try:
            return not self.children().keys().isdisjoint(marks)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
                raise
            return False

    def all_files(self) -> dict[str, Info]:
        return {n: Info.of(each) for n, each in (self._ask("find", detail=True) or {}).items()}

    def exists(self) -> bool:
        return bool(self._ask("exists"))

    def matches(self) -> list[Self]:
        """Lists what this URL matches as a pattern, or the URL itself if it exists as written.

        Brackets mean a set of characters only where no name has them as they stand.
        """
        magic = r"[*]" if self._store.is_web else r"[*?[]"
        if not re.search(magic, self._path) or self.exists():
            return [self]
        folder, slash, name = self._path.rpartition("/")
        literal = folder.replace("[", "[[]") + slash
        spellings = dict.fromkeys([literal + name.replace("[", "[[]"), literal + name, self._path])
        patterns = (dataclasses.replace(self, _own_path=each) for each in spellings)
        found: Any = next(filter(None, (each._ask("glob", detail=True) for each in patterns)), {})
        matches = []
        for path, details in found.items():
            matches.append(url := dataclasses.replace(self, _own_path=path.rstrip("/")))
            if details.get("type") == "file" and details.get("size"):  # it spares a request
                url._learnt.append(Info.of(details))
        return matches

    def read(self, start: int, stop: int) -> bytes | memoryview:
        """Reads exactly these bytes. Raises `CorruptionError` if the object ends before them."""
        client, path, tries = self._client, self._path, itertools.count()

        def request() -> bytes | memoryview:
            try:
                native = client.native.read(path, start, stop) if next(tries) == 0 else None
                data = client.read_by_fsspec(path, start, stop) if native is None else native
            except Exception as error:
                if final_errno(error) == errno.EINVAL:  # perhaps the range lies beyond its end
                    self._check_reaches(stop)
                raise
            if len(data) != stop - start:
                self._check_reaches(stop)
                if len(data) > stop - start:
                    raise NotImplementedError("the server does not answer requests for ranges")
                raise ConnectionError(f"a reply has {len(data)} of {stop - start} bytes")
            return data

        if start >= stop:
            return b""
        return retried(request, str(self), client.has_repeated)

    def read_whole(self) -> bytes:
        return self._request(lambda system, path: bytes(system.cat_file(path)))

    def download(self, local_path: str) -> None:
        """Copies the object in one request, which needs neither ranges nor a length."""
        request = functools.partial(self._client.download, self._path, local_path)
        retried(request, str(self), self._client.has_repeated, is_long=True)

    def _check_reaches(self, stop: int) -> None:
        if (info := self.info()) and info.nbytes is not None and info.nbytes < stop:
            raise cut_short_error(str(self), stop)

    def write(self, data: bytes) -> None:
        self._request(lambda system, path: self._with_parent(system).pipe_file(path, data))

    def upload(self, local_path: str) -> None:
        def request() -> None:
            self._with_parent(client.system).put_file(local_path, self._path)

        client = self._client.for_uploading(os.path.getsize(local_path))
        retried(request, str(self), client.has_repeated, is_long=True)

    def _with_parent(self, system: Any) -> Any:
        """Makes the parent folder, except in object stores, which would make a bucket."""
        if not getattr(system, "async_impl", False):
            system.makedirs(self._path.rpartition("/")[0], exist_ok=True)
        return system

    def replace(self, data: bytes, old: Info | None) -> bool:
        """Writes an S3 object in one request, on condition that it is still as `old` has it.

        It returns False if it has changed, even if only through an earlier try of this call.
        """
        condition = {"IfMatch": old.version} if old else {"IfNoneMatch": "*"}
        try:
            self._request(lambda s, path: s.pipe_file(path, data, chunksize=1 << 30, **condition))
        except FileExistsError:
            return False
        except FileNotFoundError:
            if old is None:
                raise
            return False
        return True

    def refuses_stale_writes(self) -> bool:
        """Tests whether `replace` works in this store, on an empty object that stays empty."""
        try:
            stale = (None, Info(0, f'"{"0" * 32}"', 0))
            return self._store.kind is S3 and not any(self.replace(b"", old) for old in stale)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
            return False

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._request(lambda system, path: system.rm_file(path))


def parse_place(text: str, storage_options: Mapping[str, Any] | None) -> str | Url:
    """A local path, or a URL. No shell expands the ~ of a quoted pattern or of a program's path."""
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise TypeError(f"storage_options must be a dict, not a {type(storage_options).__name__}")
    if not _URL.match(text):
        if _MISTYPED.match(text):
            warn(
                f"{shown(text)} is taken for a local path. A URL has its protocol in lower case "
                "and then two slashes, of which pathlib drops one"
            )
        return os.path.expanduser(text)
    if text.startswith(("file://", "local://")):
        return text.partition("://")[2]
    return Url(Store(text, dict(storage_options or {})))
