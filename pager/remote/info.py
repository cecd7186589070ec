"""What a store says about an object, whichever words it uses."""

import contextlib
import datetime
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

_TIMES = ("LastModified", "mtime", "last_modified", "updated", "created")
_VERSIONS = (
    *("ETag", "etag", "generation", "Last-Modified", "Content-MD5", "Digest"),
    *("blob_id", "xet_hash"),  # Hugging Face's repositories and buckets
    *("modify", "modificationTime"),  # FTP and WebHDFS
)


class Info(NamedTuple):
    nbytes: int | None  # a web server may not say
    version: str | None  # changes with its contents, if the store gives one
    modified: float  # by the store's clock; infinite if it does not say

    @classmethod
    def of(cls, details: Mapping[str, Any]) -> Self:
        time = next((details[key] for key in _TIMES if details.get(key)), None)
        with contextlib.suppress(ValueError):
            time = datetime.datetime.fromisoformat(time) if isinstance(time, str) else time
        time = time.timestamp() if isinstance(time, datetime.datetime) else time
        version = next((details[key] for key in _VERSIONS if details.get(key)), time)
        modified = float(time) if isinstance(time, int | float) else math.inf
        return cls(details.get("size"), None if version is None else str(version), modified)
