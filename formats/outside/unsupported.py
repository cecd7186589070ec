"""Formats that are known but not read, so that an error can name one and say what to do."""

import os
import re
from collections.abc import Collection

from ..errors import FormatError

_TO_PARQUET = "save its table as Parquet"
_TO_WRITE = "load it with {}, and give its arrays to pager.write"
_UNPACK = "unpack it first"
_TO_IMAGES = (
    "put pictures into a folder for each class, and open the one above with format='images'"
)
_MATRIX_MARKET = "a Matrix Market file", "give what scipy.io.mmread makes of it to pager.write"
_BY_START: dict[bytes, tuple[str, str]] = {
    rb"CDF[\x01\x02\x05]": (
        "a NetCDF 3 file",
        "make it NetCDF 4, with `nccopy -k nc4` or xarray's to_netcdf(..., format='NETCDF4')",
    ),
    rb"\x0e\x03\x13\x01": ("an HDF4 file", "make it HDF5, with h4toh5"),
    rb"MATLAB 5\.0 MAT-file": (
        "a MATLAB file of version 5 to 7",
        f"save it with -v7.3, or {_TO_WRITE.format('scipy.io.loadmat')}",
    ),
    rb"GRIB...[\x01\x02]": ("a GRIB file", "open it with xarray and cfgrib, and save it as Zarr"),
    rb"SIMPLE  = {20,}[TF]": ("a FITS file", _TO_WRITE.format("astropy.io.fits")),
    rb"%%MatrixMarket": _MATRIX_MARKET,
    rb"ORC[\0-\x08\x0b\x0c\x0e-\x1f]": ("an ORC file", _TO_PARQUET),
    rb"Obj\x01": ("an Avro file", _TO_PARQUET),
    rb"PARE[^\n]{0,16}[\0-\x08\x15]": ("an encrypted Parquet file", "save a copy without a key"),
    rb"FEA1\0": ("a Feather file of version 1", "save it again with pyarrow.feather"),
    rb"SQLite format 3\0": ("an SQLite database", _TO_PARQUET),
    rb".{8}DUCK.\0": ("a DuckDB database", _TO_PARQUET),
    rb"\xd0\xcf\x11\xe0\xa1\xb1": ("an Office file, such as an Excel workbook", "save it as CSV"),
    rb"<stata_dta>": ("a Stata file", _TO_PARQUET),
    rb"\$FL[23]@\(#\)": ("an SPSS file", _TO_PARQUET),
    rb"\x80[\x02-\x05][\x95\x8acX}\](]": ("a pickle", _TO_WRITE.format("the program that made it")),
    rb"GGUF[\x01-\x03]\0": ("a GGUF file", "save its tensors as safetensors"),
    rb"TNTIDX\0\0": (
        "an index in the early layout of fairseq and Megatron",
        "make it again with Megatron's preprocess_data.py, or open its .bin file with dtype=",
    ),
    rb"\x89PNG\r\n": ("a single PNG image", _TO_IMAGES),
    rb"\xff\xd8\xff": ("a single JPEG image", _TO_IMAGES),
    rb"II[*+]\0|MM\0[*+]": ("a TIFF image", _TO_WRITE.format("tifffile")),
    rb"RIFF....WAVE": ("a WAV file", _TO_WRITE.format("scipy.io.wavfile")),
    rb"\x28\xb5\x2f\xfd": ("a file compressed with zstd", _UNPACK),
    rb"\x04\x22\x4d\x18": ("a file compressed with LZ4", _UNPACK),
    rb"7z\xbc\xaf\x27\x1c": ("a 7-Zip archive", _UNPACK),
    rb".{257}ustar(\x0000|  \0)": ("a tar archive", _UNPACK),
}
_BY_NAME = {
    r"\.(tar\.(gz|bz2|xz)|tgz)$": ("a tar archive", _UNPACK),
    r"\.(npy|npz|parquet|arrow|nc|h5|h5ad)\.(gz|bz2|xz)$": (
        "a compressed file that holds no CSV or LIBSVM",
        _UNPACK,
    ),
    r"\.mtx(\.gz)?$": _MATRIX_MARKET,
    r"\.tfrecords?\b": ("a TFRecord file", _TO_WRITE.format("TensorFlow")),
    r"\.(rds|rdata|rda)$": ("a file of R", _TO_PARQUET),
    r"\.sas7bdat$": ("a SAS file", _TO_PARQUET),
    r"\.orc$": ("an ORC file", _TO_PARQUET),
}
_BY_ZIP_ENTRY = {
    r"xl/workbook\.(xml|bin)": ("an Excel workbook", "save it as CSV"),
    r"META-INF/manifest\.xml": ("an OpenDocument file", "save it as CSV"),
    r"[^/]*/data\.pkl": ("a file of torch.save", "save its tensors as safetensors"),
}


def _error(path: str, what: str, remedy: str) -> FormatError:
    return FormatError(f"{path}: it is {what}, which is not supported; {remedy}")


def check_not_a_pointer(path: str, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs.github.com/spec/"):
        raise FormatError(
            f"{path}: it is a Git LFS pointer, and not the file; fetch that with `git lfs pull`"
        )


def check_start(path: str, head: bytes) -> None:
    """Raise if the file's first bytes are those of a format that is not supported."""
    for pattern, known in _BY_START.items():
        if re.match(pattern, head, re.DOTALL):
            raise _error(path, *known)


def check_name(path: str) -> None:
    """Raise if the file's name is that of a format that is not supported."""
    for pattern, known in _BY_NAME.items():
        if re.search(pattern, os.path.basename(path), re.IGNORECASE):
            raise _error(path, *known)


def check_zip_entries(path: str, names: Collection[str]) -> None:
    """Raise if a zip file is the container of a format that is not supported."""
    for pattern, known in _BY_ZIP_ENTRY.items():
        if any(re.fullmatch(pattern, name) for name in names):
            raise _error(path, *known)
