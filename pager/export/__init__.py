"""Getting rows back out, exactly: as Zarr, Parquet, `.npy`, or `.fvecs` and its kin."""

import os

from ..formats.outside import vecs
from ..plan.selection import Selection
from .flat import to_flat_file
from .parquet import to_parquet
from .target import PathLike, extension
from .zarr_group import to_zarr

FORMATS = ("zarr", "npy", *vecs.DTYPES, "parquet")


def export(
    selection: Selection, path: PathLike, format: str | None = None, progress: bool | None = None
) -> None:
    """Writes the rows to `path`, by default in the format that its extension names."""
    format = format or extension(path)
    if format not in FORMATS:
        raise ValueError(f"{os.fsdecode(path)}: end it in .{', .'.join(FORMATS)}, or give --to")
    if format == "zarr":
        to_zarr(selection, path, progress)
    elif format == "parquet":
        to_parquet(selection, path, progress)
    else:
        to_flat_file(selection, path, format, progress)
