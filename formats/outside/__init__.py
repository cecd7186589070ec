"""The table of outside formats, and which of them a file is in."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import FormatError
from ..manifest import MANIFEST_NAME
from . import (
    arrow,
    bigann,
    csv,
    hdf5,
    images,
    jsonl,
    libsvm,
    llmc,
    megatron,
    npy,
    npz,
    parquet,
    raw,
    rowpage,
    safetensors,
    unsupported,
    vecs,
    zarr,
)
from .contents import Contents
from .csv.layout import NO_SEPARATOR, find_layout
from .partitions import PartitionValue
from .text import Text

FORMATS: dict[str, Callable[..., Contents]] = {
    "npy": npy.open_npy,
    "safetensors": safetensors.open_safetensors,
    **{name: functools.partial(vecs.open_vecs, dtype) for name, dtype in vecs.DTYPES.items()},
    **{name: functools.partial(bigann.open_bigann, dtype) for name, dtype in bigann.DTYPES.items()},
    "raw": raw.open_raw,
    "megatron": megatron.open_megatron,
    "llmc": llmc.open_llmc,
    "zarr": zarr.open_zarr,
    "parquet": parquet.open_parquet,
    "arrow": arrow.open_arrow,
    "csv": csv.open_csv,
    "jsonl": jsonl.open_jsonl,
    "libsvm": libsvm.open_libsvm,
    "npz": npz.open_npz,
    "hdf5": hdf5.open_hdf5,
    "xgboost": rowpage.open_row_page,
    "images": images.open_images,
}
FOLDER_FORMATS = ("zarr", "images")  # a folder in one of these is one source, not many files
_OTHER_NAMES = {
    **dict.fromkeys(["tsv", "tab"], "csv"),
    **dict.fromkeys(["h5", "h5ad", "hdf", "he5"], "hdf5"),
    **dict.fromkeys(["feather", "ipc", "arrows"], "arrow"),
    **dict.fromkeys(["svm", "svmlight"], "libsvm"),
    **dict.fromkeys(["pq", "parq"], "parquet"),
    "row.page": "xgboost",
    "idx": "megatron",
    "ndjson": "jsonl",
}
_UNMARKED = {**vecs.DTYPES, **bigann.DTYPES}  # only the name tells these apart
_MARKED = ("npy", "npz", "parquet", "arrow", "hdf5")  # their first bytes tell these
_HEAD_BYTES = 4096


@functools.cache
def options_of(format: str) -> frozenset[str]:
    parameters = inspect.signature(FORMATS[format]).parameters.values()
    return frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)


def _extension(path: str) -> str:
    name = re.sub(r"\.(gz|bz2|xz)$", "", os.path.basename(path).lower())
    return "row.page" if name.endswith(".row.page") else os.path.splitext(name)[1][1:]


def format_by_name(path: str) -> str | None:
    """The format that the file's extension stands for, if any."""
    extension = "jsonl" if jsonl.has_the_name(path) else _extension(path)
    return _OTHER_NAMES.get(extension, extension if extension in FORMATS else None)


def _by_magic(path: str, head: bytes) -> str | None:
    if head.startswith(npy.MAGIC):
        return "npy"
    if any(head.startswith(hdf5.MAGIC, at) for at in (0, 512, 1024, 2048)):
        return "hdf5"
    if head.startswith(arrow.FILE_MAGIC + bytes(2)):
        return "arrow"
    if head.startswith(parquet.MAGIC) and not re.match(rb"[ -~\t]*[\r\n][ -~\s]*$", head[:64]):
        return "parquet"
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return "npz" if zarr.zipped_root(path) is None else "zarr"
    return None


def _text_format(path: str, named: str | None, options: dict[str, Any]) -> str | None:
    """The format of a file of text, or None.

    Under an extension that promises no table, the text must look like one.
    """
    try:
        sample = csv.read_sample(Text(path, options.get("encoding")))
    except FormatError:
        if named in ("csv", "libsvm"):
            raise
        return None
    if b"\0" in sample or (
        named is None and re.match(rb'%%MatrixMarket|\s*[\[{]\s*["{\[]', sample)
    ):
        return None
    for format in ("csv", "libsvm"):
        if options.keys() & options_of(format) - {"encoding"}:
            return format
    if libsvm.looks_like_libsvm(sample):
        return "libsvm"
    if named in ("csv", "libsvm") or not sample.strip():
        return None
    layout = find_layout(path, sample, header=False)
    rows = [row for row in sample[layout.start :].splitlines()[:50] if row.strip()]
    rows = [row for row in rows[len(rows) > 1 :] if not row.startswith(b"# ")]
    if layout.sep == NO_SEPARATOR:
        is_table = all(re.fullmatch(rb"\s*([-+0-9.,eE]+|NA|nan)\s*", row, re.I) for row in rows)
    else:
        is_table = 10 * sum(layout.sep.encode() in row for row in rows) >= 9 * len(rows)
    return "csv" if rows and is_table else None


def _detect(path: str, options: dict[str, Any]) -> str:
    if os.path.isdir(path):
        return "zarr"
    with open(path, "rb") as file:
        head, size = file.read(_HEAD_BYTES), os.fstat(file.fileno()).st_size
    named = format_by_name(path)
    unsupported.check_not_a_pointer(path, head)
    if found := _by_magic(path, head):
        return found
    if safetensors.is_safetensors(head) and head[4:8] == bytes(4) and named not in _UNMARKED:
        return "safetensors"
    if named and named in (*_UNMARKED, "xgboost"):
        return named
    if options.keys() & options_of("raw"):
        return "raw"
    if head.startswith(megatron.MAGIC):
        return "megatron"
    if head.startswith(llmc.MAGICS):
        return "llmc"
    if not options and path.endswith(".bin"):
        megatron.check_not_tokens(path)
    if arrow.is_stream(head):
        return "arrow"
    if named == "jsonl" and options.keys() <= options_of("jsonl"):
        return named
    if not options:  # else the caller knows it for text, whatever it starts with
        unsupported.check_start(path, head)
    if found := _text_format(path, named, options):
        return found
    unsupported.check_start(path, head)
    unsupported.check_name(path)
    if named:
        return named
    folder = os.path.dirname(path)
    if any(os.path.exists(os.path.join(folder, name)) for name in (MANIFEST_NAME, *zarr.METADATA)):
        raise FormatError(
            f"{path}: the format is unknown. If it is a part of {folder}, open that folder; "
            "if not, name the format with format="
        )
    hint = "; it may be big-ann ground truth, which is ibin" * bigann.is_ground_truth(head, size)
    if _extension(path) == "json":
        hint = "; if each of its lines is one object, it is jsonl"
    raise FormatError(
        f"{path}: the format is unknown{hint}. If it is one of {', '.join(FORMATS)}, name it with "
        "format=. Raw binary needs dtype=, and perhaps shape= and offset="
    )


def is_slow_to_open(source: Any, format: str | None, options: dict[str, Any]) -> bool:
    """Whether opening would read all of the file, which then has to be converted."""
    if not (isinstance(source, str) and os.path.isfile(source)):
        return False
    if format is None:
        return jsonl.has_the_name(source) and _detect(source, options) == "jsonl"
    return _OTHER_NAMES.get(format, format) == "jsonl"


def open_outside(
    source: Any,
    format: str | None,
    options: dict[str, Any],
    partition: Mapping[str, PartitionValue] | None = None,
) -> Contents:
    """Open a file in the named format, or in the one that its content or its name shows.

    `source` may also be an open Zarr array or group. `partition` counts only for Parquet.
    """
    if zarr.is_zarr_object(source):
        format = "zarr"
    elif format is None:
        format = _detect(source, options)
    elif (format := _OTHER_NAMES.get(format, format)) not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    elif format in _MARKED and os.path.isfile(source):
        with open(source, "rb") as file:
            head = file.read(_HEAD_BYTES)
        if not (_by_magic(source, head) or arrow.is_stream(head)):
            unsupported.check_not_a_pointer(source, head)
            unsupported.check_start(source, head)
    if (
        format in _UNMARKED
        and "dtype" in options
        and np.dtype(options["dtype"]) == _UNMARKED[format]
    ):
        options = {name: value for name, value in options.items() if name != "dtype"}
    if unused := sorted(options.keys() - options_of(format)):
        raise ValueError(
            f"{source}: {unused[0]}= is no option of the format {format!r}; if the file has "
            "another, name it with format="
        )
    if format == "parquet":
        return parquet.open_parquet(source, partition, **options)
    return FORMATS[format](source, **options)
