"""Which files of a folder count: those of a Parquet table, or of a Hugging Face dataset."""

import collections
import contextlib
import itertools
import json
import os
import re
from typing import Any

from ..errors import FormatError
from ..formats.outside import format_by_name, parquet
from ..formats.outside.image_tree import has_a_pictures_name
from ..remote.urls import Url
from .datasets import is_plain_folder
from .places import Place, name_of, names_in, start_of, visible_files, within
from .strays import logged_table, tables_around

_SAMPLE = 2000  # of a folder's files decide the advice
_STATE_BYTES = 64 << 20
_NO_DATA = (".md", ".json", ".yaml", ".yml", ".py", ".log", ".pdf", ".html")


def folder_files(folder: Place) -> list[Place]:
    """The files that make a folder's rows, in order.

    Where no convention tells them, an error says what to name.
    """
    if table := logged_table(folder):
        raise FormatError(str(table))
    if (saved := _saved_by_hugging_face(folder)) is not None:
        return [within(folder, name) for name in saved]
    listing, names = visible_files(folder), list[str]()
    for name in listing:
        names.append(name)
        if not _is_parquet(within(folder, name)):
            raise _advice(folder, [*names, *itertools.islice(listing, _SAMPLE)])
    if not names:
        raise _advice(folder, names)
    files = [within(folder, name) for name in sorted(names)]  # which is pyarrow's order
    for table in tables_around(files):
        raise FormatError(str(table))
    return files


def is_read_whole(folder: Place) -> bool:
    """Whether a new file anywhere within the folder would count as one of its files."""
    is_unlisted = is_plain_folder(folder) and _saved_by_hugging_face(folder) is None
    return is_unlisted and bool(folder_files(folder))  # which refuses a folder that is no source


def _is_parquet(file: Place) -> bool:
    """Whether a file is Parquet, by its extension or else its start.

    Hive gives its files no extension.
    """
    if named := format_by_name(str(file)):
        return named == "parquet"
    is_file = isinstance(file, Url) or os.path.isfile(file)
    return is_file and start_of(file, len(parquet.MAGIC)) == parquet.MAGIC


def _saved_by_hugging_face(folder: Place) -> list[str] | None:
    """The files that `save_to_disk` has listed. Its cache files lie beside them."""
    names = names_in(folder)
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if "dataset_dict.json" in names:
            splits = _document(folder, "dataset_dict.json")["splits"]
            raise FormatError(
                f"{folder}: this is a folder of Hugging Face's splits {splits}; name one of them, "
                f"as in {within(folder, splits[0])}"
            )
        if "state.json" in names:
            listed = _document(folder, "state.json")["_data_files"]
            if not listed:
                raise FormatError(
                    f"{folder}: Hugging Face saves no data file for a dataset without rows, so "
                    "nothing tells its fields"
                )
            return [name_of(each["filename"]) for each in listed]
    return None


def _document(folder: Place, name: str) -> Any:
    return json.loads(start_of(within(folder, name), _STATE_BYTES))


def _suffix(name: str) -> str:
    found = re.search(r"(\.row\.page|\.\w+(\.gz|\.bz2|\.xz)?)$", name)
    return found[0] if found else ""


def _advice(folder: Place, names: list[str]) -> FormatError:
    """Suggests a pattern for the most common kind of file, where possible one that is read."""
    start = f"{folder}: this is a folder"
    if not names:
        return FormatError(f"{start}, and holds no files but hidden ones")
    tops = dict.fromkeys(name.partition("/")[0] for name in names if "/" in name)
    for table in filter(None, (logged_table(within(folder, top)) for top in list(tops)[:8])):
        return FormatError(f"{start}, in which {table}")
    pictures = list(filter(has_a_pictures_name, names))
    if 2 * len(pictures) >= len(names) or (pictures and not any(map(format_by_name, names))):
        how = "open it" if any("/" in name for name in pictures) else "open the folder above"
        return FormatError(
            f"{start} of pictures; {how} with format='images', which takes a folder with a folder "
            "for each class"
        )
    counts = collections.Counter(map(_suffix, names))
    suffix = max(
        counts, key=lambda s: (bool(format_by_name(f"a{s}")), s not in _NO_DATA, counts[s])
    )
    chosen = [name for name in names if _suffix(name) == suffix]
    depths = {name.count("/") for name in chosen}
    if not suffix and (len(counts) > 1 or len(depths) > 1):  # a pattern would match the others
        return FormatError(f"{start}; name its files, as in {within(folder, chosen[0])}")
    pattern = "**/*" if len(depths) > 1 else "*/" * min(depths) + "*"
    return FormatError(f"{start}; name its files, as in {within(folder, pattern + suffix)}")


def files_in(item: Any) -> list[Any]:
    """The files of a folder that is neither a dataset nor Zarr. Any other source is its own."""
    return folder_files(item) if is_plain_folder(item) else [item]
