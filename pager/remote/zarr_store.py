"""A read-only Zarr store under a URL, with this project's retries and cache."""

import asyncio
import contextvars
import functools
import os
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

from zarr.abc.store import Store

from ..errors import FormatError, warn
from ..formats.lazy import lazy
from ..formats.outside.arrays import changed_error
from ..formats.outside.zarr import METADATA
from . import REQUESTS
from .info import Info
from .objects import RemoteObject, doubt_of_a_cache
from .urls import Url
from .zarr_layouts import Layouts

_KNOWN_OBJECTS = 1 << 18
_NOT_LISTED = (
    "the store does not list this group's members. Put them in its metadata with "
    "zarr.consolidate_metadata, or open one array by its own URL"
)


@functools.cache
def _threads(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS, "pager-fetch")


def _is_metadata(key: str) -> bool:
    return key.rpartition("/")[2].startswith((".z", "zarr.json"))


def _bounds(request: Any, size: int) -> tuple[int, int]:
    if hasattr(request, "suffix"):
        return max(size - request.suffix, 0), size
    start = getattr(request, "start", getattr(request, "offset", 0))
    return min(start, size), min(getattr(request, "end", size), size)


class UrlStore(Store):  # type: ignore[misc]
    """This store asks once for the size and the version of each object."""

    supports_writes = supports_deletes = supports_partial_writes = False

    def __init__(self, url: Url) -> None:
        super().__init__(read_only=True)
        self._url = url.with_cache(url.cache and url.cache.for_source(str(url)))
        self._layouts = Layouts(self._url)
        self._check_once = functools.lru_cache(_KNOWN_OBJECTS)(self._check)
        self._info = functools.lru_cache(_KNOWN_OBJECTS)(self._ask)

    def __reduce__(self) -> tuple[Any, ...]:
        return UrlStore, (self._url,), {"_layouts": self._layouts}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UrlStore) and str(self) == str(other)

    def __str__(self) -> str:
        return str(self._url)

    @lazy
    def supports_listing(self) -> bool:
        """A static web server has no listings, and a bucket may refuse them."""
        return self._url.can_list(*METADATA)

    @lazy
    def _refuses_absent_keys(self) -> bool:
        return (self._url / ".absent").is_refused

    def _ask(self, key: str) -> Info | None:
        url = self._url / key
        info = url.known_info
        # Where an absent key is refused, metadata may be absent. A chunk must not be taken for it,
        # since its rows would become fill values.
        if url.is_refused and not (_is_metadata(key) and self._refuses_absent_keys):
            url.check_allowed()
        if info is None and not _is_metadata(key):
            self._check(key)
        return info

    def _check(self, key: str) -> None:
        self._layouts.check(key)

    def _object(self, key: str) -> RemoteObject | None:
        if (info := self._info(key)) is None or info.nbytes is None:
            return None
        if _is_metadata(key):
            return RemoteObject((self._url / key).with_cache(None), info.nbytes, info.version)
        return RemoteObject(self._url / key, info.nbytes, info.version, may_change=True)

    def _get(self, key: str, request: Any) -> bytes | None:
        if (info := self._info(key)) is None:
            return None
        data = self._read(key, request)
        if _is_metadata(key):
            self._layouts.note(key, info, data)
        elif info.nbytes and (self._url.cache or len(data) < info.nbytes):
            self._check_once(key)  # since such a read makes sure that the object has not changed
        else:
            self._check(key)
        return data

    def _read(self, key: str, request: Any) -> bytes:
        try:
            if remote := self._object(key):
                start, stop = _bounds(request, remote.nbytes)
                return remote.read(start, max(stop - start, 0)).tobytes()
            whole = (self._url / key).read_whole()  # its server sends no length
        except FileNotFoundError:
            raise changed_error(str(self._url / key)) from None
        return whole[slice(*_bounds(request, len(whole)))]

    def warn_of_a_blind_cache(self) -> None:
        if self._url.cache and (doubt := doubt_of_a_cache(self._url, self._layouts.infos)):
            warn(doubt)

    def forget(self, key: str) -> None:
        """Drops from the cache a chunk that does not decode, as it may have come spoilt."""
        if remote := self._object(key):
            remote.forget()

    async def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        loop = asyncio.get_running_loop()
        run = contextvars.copy_context().run
        return await loop.run_in_executor(_threads(os.getpid()), run, function, *arguments)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await self._call(self._get, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> list[Any]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await self._call(self._info, key) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        url = self._url / prefix
        try:
            names = await self._call(url.children)
        except PermissionError as error:
            raise PermissionError(error.errno, _NOT_LISTED, str(url)) from error
        if not names:
            raise FormatError(f"{url}: {_NOT_LISTED}")
        for name in names:
            yield name

    def _unused(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError("this store serves only gpu-pager's reading")

    set = delete = set_partial_values = list_prefix = list = _unused
