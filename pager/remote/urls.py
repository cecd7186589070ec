"""URLs, and the requests that are made of them."""

import contextlib
import dataclasses
import datetime
import errno
import math
import os
import re
import urllib.parse
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from ..errors import FormatError
from ..formats.errors import cut_short_error
from ..formats.lazy import lazy
from . import REQUESTS
from .retries import retried

if TYPE_CHECKING:
    from .disk_cache import DiskCache

_T = TypeVar("_T")
_URL = re.compile(r"(?:[a-z0-9+]+::)*([a-z][a-z0-9+]+)://")
_S3 = ("s3", "s3a")
_TIMES = ("LastModified", "mtime", "last_modified", "updated", "created")
_VERSIONS = ("ETag", "etag", "generation", "Last-Modified")


class Info(NamedTuple):
    nbytes: int
    version: str  # changes with its contents
    modified: float  # by the store's clock; infinite if it does not say

    @classmethod
    def of(cls, details: Mapping[str, Any]) -> Self:
        time = next((details[key] for key in _TIMES if details.get(key)), None)
        with contextlib.suppress(ValueError):
            time = datetime.datetime.fromisoformat(time) if isinstance(time, str) else time
        time = time.timestamp() if isinstance(time, datetime.datetime) else time
        version = next((details[key] for key in _VERSIONS if details.get(key)), time)
        modified = float(time) if isinstance(time, int | float) else math.inf
        return cls(details.get("size") or 0, str(version), modified)


class _Store:
    """What all URLs under one that was given share."""

    def __init__(self, text: str, options: Mapping[str, Any]) -> None:
        self.text, self.options = text, options
        self.is_web = text.startswith(("http://", "https://"))
        self.is_s3 = text.partition("://")[0] in _S3 and "::" not in text
        self._opened: dict[int, tuple[Any, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, (self.text, self.options)

    def open(self) -> tuple[Any, str]:
        """Returns the file system, which cannot cross a fork, and the path in it."""
        if (opened := self._opened.get(os.getpid())) is None:
            opened = self._opened[os.getpid()] = self._connect()
        return opened

    def _connect(self) -> tuple[Any, str]:
        import fsspec

        options = dict(self.options)
        if "::" not in self.text and options.keys() <= set(fsspec.available_protocols()):
            protocols = _S3 if self.is_s3 else (self.text.partition("://")[0],)
            options = dict(next((options[name] for name in protocols if name in options), {}))
        if self.is_s3:
            pool = {"max_pool_connections": 2 * REQUESTS}
            options["config_kwargs"] = pool | (options.get("config_kwargs") or {})
            options["use_listings_cache"] = False
        try:
            system, path = fsspec.core.url_to_fs(self.text, **options)
        except (ImportError, ValueError, TypeError) as error:
            lacks_s3fs = self.is_s3 and isinstance(error, ImportError)
            remedy = "; install it with: pip install 'gpu-pager[s3]'" * lacks_s3fs
            raise FormatError(f"{_shown(self.text)} cannot be reached: {error}{remedy}") from None
        return system, path.rstrip("/")


def _shown(text: str) -> str:
    """Returns a URL without its password or signature, for messages."""
    text = re.sub(r"(://[^/:@]*):[^/@]*@", r"\1@", text)
    return (text.partition("?")[0] if text.startswith("http") else text).rstrip("/")


@dataclasses.dataclass(frozen=True, eq=False)
class Url:
    """Every request is tried again until it fails for good, with an `OSError`."""

    _store: _Store
    _own_path: str | None = None  # in the file system, unless it is the one that was given
    cache: "DiskCache | None" = None  # for its readers, and those of all under it

    def __str__(self) -> str:
        if self._own_path is None:
            return _shown(self._store.text)
        system, root = self._store.open()
        if self._own_path.startswith(f"{root}/"):
            return _shown(self._store.text) + self._own_path[len(root) :]
        return _shown(system.unstrip_protocol(self._own_path))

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
        return dataclasses.replace(self, cache=cache)

    @property
    def _path(self) -> str:
        return self._store.open()[1] if self._own_path is None else self._own_path

    def _request(self, request: Callable[[Any, str], _T]) -> _T:
        system, path = self._store.open()[0], self._path
        return retried(lambda: request(system, path), str(self))

    def _ask(self, method: str, **options: Any) -> Any:
        """Asks the store itself, not fsspec's memory. Returns None if the object is absent."""
        self._store.open()[0].invalidate_cache()
        with contextlib.suppress(FileNotFoundError):
            return self._request(lambda system, path: getattr(system, method)(path, **options))

    def info(self) -> Info | None:
        """Asks for the object's size, version and time. Returns None unless it is a file."""
        details = self._ask("info")
        return Info.of(details) if details and details.get("type") == "file" else None

    @lazy
    def known_info(self) -> Info | None:
        """The object's `Info`, as it was when this was first asked for."""
        return self.info()

    def children(self) -> dict[str, Info]:
        listed = ((each["name"].rstrip("/"), each) for each in self._ask("ls", detail=True) or ())
        plain = urllib.parse.unquote if self._store.is_web else str
        return {plain(n.rpartition("/")[2]): Info.of(d) for n, d in listed if n != self._path}

    def all_files(self) -> dict[str, Info]:
        return {n: Info.of(each) for n, each in (self._ask("find", detail=True) or {}).items()}

    def matches(self) -> list[Self]:
        """Lists what this URL matches as a pattern, or the URL itself if it exists as written."""
        magic = r"[*]" if self._store.is_web else r"[*?[]"
        if not re.search(magic, self._path) or self._ask("exists"):
            return [self]
        matches = []
        for path, details in (self._ask("glob", detail=True) or {}).items():
            matches.append(url := dataclasses.replace(self, _own_path=path.rstrip("/")))
            if details.get("type") == "file" and details.get("size"):  # it spares a request
                vars(url)["known_info"] = Info.of(details)
        return matches

    def read(self, start: int, stop: int) -> bytes:
        """Reads exactly these bytes. Raises `CorruptionError` if the object ends before them."""

        def request(system: Any, path: str) -> bytes:
            try:
                data: bytes = system.cat_file(path, start=start, end=stop)
            except Exception as error:
                if (
                    getattr(error, "errno", 0) != errno.EINVAL
                    and getattr(error, "status", 0) != 416
                ):
                    raise
                self._check_reaches(stop)
                raise
            if len(data) != stop - start:
                self._check_reaches(stop)
                if len(data) > stop - start:
                    raise NotImplementedError("the server does not answer requests for ranges")
                raise ConnectionError(f"a reply has {len(data)} of {stop - start} bytes")
            return data

        return self._request(request) if start < stop else b""

    def _check_reaches(self, stop: int) -> None:
        if (info := self.info()) and info.nbytes < stop:
            raise cut_short_error(str(self), stop)

    def write(self, data: bytes) -> None:
        self._request(lambda system, path: self._with_parent(system).pipe_file(path, data))

    def upload(self, local_path: str) -> None:
        self._request(lambda system, path: self._with_parent(system).put_file(local_path, path))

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
            return self._store.is_s3 and not any(self.replace(b"", old) for old in stale)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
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
        return os.path.expanduser(text)
    if text.startswith(("file://", "local://")):
        return text.partition("://")[2]
    return Url(_Store(text, dict(storage_options or {})))
