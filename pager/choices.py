"""The values and the options that public functions take, for type checkers and editors.

Each is also checked when the program runs. tests/project/test_types.py keeps the two alike.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

Shuffle = bool | Literal["full"]
Framework = Literal["numpy", "cupy", "torch", "jax"]
TransportName = Literal["auto", "staged", "direct", "mmap"]
PackMode = Literal["concat", "best_fit"]
WriteMode = Literal["create", "overwrite", "append"]
Compression = Literal["auto"]
Kind = Literal["text", "bytes", "ragged", "category"]
Format = Literal[
    "npy", "safetensors", "fvecs", "ivecs", "bvecs", "fbin", "f16bin", "ibin", "u8bin", "i8bin",
    "raw", "megatron", "llmc", "zarr", "parquet", "arrow", "csv", "jsonl", "libsvm", "npz", "hdf5",
    "xgboost", "images", "tar",
]  # fmt: skip


class SourceOptions(TypedDict, total=False):
    """docs/your-data.md says which format takes which."""

    format: Format | None
    fields: Any
    like: Any
    kinds: Mapping[str, Kind] | None
    max_categories: int | None
    fill: float | Mapping[str, float] | None
    mask_and_scale: bool | None
    text: str | int | Iterable[str | int] | None
    transpose: bool | None
    dtype: Any
    shape: int | Iterable[int] | None
    offset: int | str | None
    sep: str | None
    header: Any
    skiprows: int | None
    encoding: str | None
    decimal: str | None
    thousands: str | None
    date_format: Any
    quoting: bool | None
    skip_blank_lines: bool | None
    na_values: Any
    keep_default_na: bool | None
    n_features: int | None
    one_based: bool | None


class LayoutOptions(TypedDict, total=False):
    """Those options of a `Writer` that `convert` hands on."""

    mode: WriteMode
    page_bytes: int | str
    compression: Compression | None
    attrs: Mapping[str, Any] | None


class WriterOptions(LayoutOptions, total=False):
    storage_options: Mapping[str, Any] | None
    like: Any


class ConvertOptions(SourceOptions, LayoutOptions, total=False):
    pass
