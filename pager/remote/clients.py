"""The fsspec file system behind a URL, with what each protocol needs beyond fsspec's defaults."""

import gzip
import os
import shutil
import tempfile
from collections.abc import Mapping
from typing import IO, Any

from ..errors import FormatError
from . import REQUESTS, recipes
from .native import NativeReads, Recipe
from .retries import shown

_ALIASES = ("s3", "s3a"), ("gs", "gcs"), ("abfs", "az")
_IN_PARTS_BYTES = 100 << 20  # by s3fs's defaults


class Client:
    """It serves one process, since a file system cannot cross a fork."""

    protocols: tuple[str, ...] = ()
    remedy = ""  # if its package is missing

    def __init__(self, text: str, options: Mapping[str, Any]) -> None:
        import fsspec

        if "::" not in text and options.keys() <= set(fsspec.available_protocols()):
            protocol = text.partition("://")[0]
            names = protocol, *next((each for each in _ALIASES if protocol in each), ())
            options = next((options[name] for name in names if name in options), {})
        self._text, self._options = text, dict(options)
        self.system, root = self._connect(self._with_defaults(dict(options)))
        self.root: str = root.rstrip("/")
        self.native = NativeReads()

    def _connect(self, options: dict[str, Any]) -> Any:
        import fsspec

        try:
            return fsspec.core.url_to_fs(self._text, **options)
        except (ImportError, ValueError, TypeError) as error:
            problem = f"{error}{self.remedy * isinstance(error, ImportError)}"
            raise FormatError(f"{shown(self._text)} cannot be reached: {problem}") from None

    def has_repeated(self, error: Exception) -> bool:
        """Whether the file system has tried again by itself before it raised a server's error."""
        return False

    def for_uploading(self, nbytes: int) -> "Client":
        return self

    def download(self, path: str, local_path: str) -> None:
        self.system.get_file(path, local_path)

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        return options

    def forget_listings(self, path: str) -> None:
        """Have the next question about a path go to the store, and not to fsspec's memory."""
        self.system.invalidate_cache()

    def read_by_fsspec(self, path: str, start: int, stop: int) -> bytes:
        """Make one request for a range. The reply may be of another length."""
        if not self.native.wants_a_recipe():
            return self._read(path, start, stop)
        data, recipe = self._read_and_learn(path, start, stop)
        self.native.follow(recipe)
        return data

    def _read(self, path: str, start: int, stop: int) -> bytes:
        data: bytes = self.system.cat_file(path, start=start, end=stop)
        return data

    def _read_and_learn(self, path: str, start: int, stop: int) -> tuple[bytes, Recipe | None]:
        """Read, and say how the native client can make such requests, if it can."""
        return self._read(path, start, stop), None


class _Patient(Client):
    """Its file system repeats requests by itself."""

    def has_repeated(self, error: Exception) -> bool:
        return True


class S3(Client):
    protocols = ("s3", "s3a")
    remedy = "; install it with: pip install 'gpu-pager[s3]'"

    def __init__(self, text: str, options: Mapping[str, Any]) -> None:
        super().__init__(text, options)
        self.system.retries = 1  # which counts the first try

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        own = {"max_pool_connections": 2 * REQUESTS, "retries": {"total_max_attempts": 1}}
        config = own | (options.get("config_kwargs") or {})
        return options | {"config_kwargs": config, "use_listings_cache": False}

    def for_uploading(self, nbytes: int) -> Client:
        """A large file goes in parts, and only s3fs can repeat one part without the others."""
        return _Patient(self._text, self._options) if nbytes >= _IN_PARTS_BYTES else self

    def _read_and_learn(self, path: str, start: int, stop: int) -> tuple[bytes, Recipe | None]:
        with recipes.watching_s3(self.system, path) as routes:
            data = self._read(path, start, stop)
        return data, recipes.for_s3(self.system, routes[-1]) if routes else None


class Gcs(_Patient):
    protocols = ("gs", "gcs")

    def _read_and_learn(self, path: str, start: int, stop: int) -> tuple[bytes, Recipe | None]:
        return self._read(path, start, stop), recipes.for_gcs(self.system, path)


class Azure(_Patient):
    protocols = ("abfs", "az")

    def _read_and_learn(self, path: str, start: int, stop: int) -> tuple[bytes, Recipe | None]:
        return self._read(path, start, stop), recipes.for_azure(self.system, path)


class Hub(Client):
    protocols = ("hf",)

    def has_repeated(self, error: Exception) -> bool:
        """It repeats listings and reads, but no other calls."""
        return "/tree/" in str(error) or "/api/" not in str(error)

    def forget_listings(self, path: str) -> None:
        """It may remember that the repository exists, which costs a call to find out."""
        self.system.invalidate_cache(path)
        self.system.dircache.clear()

    def _read(self, path: str, start: int, stop: int) -> bytes:
        """By default, each request would ask for 5 MiB more."""
        data: bytes = self.system.cat_file(path, start=start, end=stop, cache_type="none")
        return data


class Web(Client):
    protocols = ("http", "https")

    def download(self, path: str, local_path: str) -> None:
        """Without a length, only gzip's own end shows that all has come. aiohttp ignores that."""
        from fsspec.asyn import sync

        with open(local_path, "wb") as file, tempfile.TemporaryFile() as zipped:
            sync(self.system.loop, self._download, path, file, zipped)
            zipped.seek(0)
            shutil.copyfileobj(gzip.GzipFile(fileobj=zipped, mode="rb"), file)

    async def _download(self, path: str, plain: IO[bytes], zipped: IO[bytes]) -> None:
        """By default, aiohttp would end it after five minutes, however well it went."""
        import aiohttp

        seconds, given = recipes.WEB_SECONDS, self.system.kwargs | self.system.client_kwargs
        default = aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds)
        options = {"timeout": given.get("timeout", default), "auto_decompress": False}
        async with await self._ask(path, {"Accept-Encoding": "gzip"}, **options) as reply:
            reply.raise_for_status()
            encoding = reply.headers.get("Content-Encoding", "").lower()
            if encoding in ("deflate", "br", "zstd"):
                raise NotImplementedError(f"the server compresses with {encoding}, and not gzip")
            async for data in reply.content.iter_any():
                (zipped if encoding == "gzip" else plain).write(data)
            if encoding == "gzip" and not zipped.tell():
                raise ConnectionError("a compressed reply is empty")

    async def _ask(self, path: str, headers: dict[str, str], **more: Any) -> Any:
        options, session = dict(self.system.kwargs), await self.system.set_session()
        options["headers"] = dict(options.get("headers") or {}) | headers
        return await session.get(self.system.encode_url(path), **options | more)

    def _read(self, path: str, start: int, stop: int) -> bytes:
        from fsspec.asyn import sync

        data: bytes = sync(self.system.loop, self._get, path, start, stop)
        return data

    async def _get(self, path: str, start: int, stop: int) -> bytes:
        """fsspec would take all of a file into memory from a server that ignores the range."""
        ours = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        async with await self._ask(path, ours) as reply:
            reply.raise_for_status()
            is_plain = reply.headers.get("Content-Encoding", "") in ("", "identity")
            stated = reply.headers.get("Content-Range", f"bytes {start}-")
            is_range = is_plain and stated.startswith(f"bytes {start}-")
            if not (is_range if reply.status == 206 else start == 0):
                raise NotImplementedError("the server does not answer requests for ranges")
            data = bytearray()
            while len(data) < stop - start and (more := await reply.content.readany()):
                data += more
            return bytes(data if reply.status == 206 else data[:stop])

    def _read_and_learn(self, path: str, start: int, stop: int) -> tuple[bytes, Recipe | None]:
        return self._read(path, start, stop), recipes.for_web(self.system, path)


class Store:
    """What all URLs under one that was given share."""

    def __init__(self, text: str, options: Mapping[str, Any]) -> None:
        self.text, self.options = text, options
        protocol = "" if "::" in text else text.partition("://")[0]
        self.kind = next((c for c in (S3, Gcs, Azure, Hub, Web) if protocol in c.protocols), Client)
        self.is_web = text.startswith(("http://", "https://"))
        self._clients: dict[int, Client] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.text, self.options)

    @property
    def client(self) -> Client:
        if (client := self._clients.get(pid := os.getpid())) is None:
            client = self._clients.setdefault(pid, self.kind(self.text, self.options))
        return client
