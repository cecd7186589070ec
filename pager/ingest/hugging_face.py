"""The `Dataset` objects of Hugging Face's library `datasets`, which is never imported here."""

import functools
import os
from collections.abc import Iterator
from typing import Any

from ..errors import FormatError
from ..formats.outside.contents import Contents
from ..frameworks import imported

_NAME = "the Hugging Face Dataset"
_CELLS = 1 << 15  # are asked for at a time; after a shuffle, each is an Arrow array of its own
_LEAST_ROWS = 64


def _is_a(value: object, class_name: str) -> bool:
    is_the_library = imported("datasets", "arrow_dataset")  # many projects have such a module too
    return bool(is_the_library) and isinstance(value, imported("datasets", class_name) or ())


def is_hugging_face(value: Any) -> bool:
    """Whether it is a `Dataset` that can be converted. The library's other kinds raise."""
    if _is_a(value, "DatasetDict") or _is_a(value, "IterableDatasetDict"):
        splits = list(map(str, value))
        raise TypeError(
            f"a {type(value).__name__} holds the splits {splits}; give one of them to "
            f"pager.convert, as in source[{next(iter(splits), 'train')!r}]"
        )
    if _is_a(value, "IterableDataset"):
        raise TypeError(
            "an IterableDataset is no source; load it without streaming=True, or give its "
            "batches to pager.write, as in source.iter(1000)"
        )
    if not _is_a(value, "Dataset"):
        return False
    if value.format["type"] == "custom":
        raise TypeError(
            f"{_NAME} has a transform, which pager.convert does not run; apply it with .map(...), "
            "or give source.with_format(None) for the rows as they are stored"
        )
    return True


def _with_the_files(table: Any, column: str) -> Any:
    """Reads the files of a column that has only their paths, as the library does to decode them."""
    import pyarrow as pa

    from ..formats.outside.arrow_strings import parts_of_files

    contents, paths = parts_of_files(table[column].combine_chunks())
    if not contents.null_count:
        return table
    files = contents.to_pylist()
    for row, path in enumerate(paths.to_pylist()):
        if files[row] is None and path is not None:
            if not os.path.isfile(path):
                raise FormatError(
                    f"{_NAME}: {column!r} names {path!r}, which is no local file; save_to_disk "
                    "embeds the files that it can fetch"
                )
            with open(path, "rb") as file:
                files[row] = file.read()
    whole = pa.StructArray.from_arrays(
        [pa.array(files, pa.large_binary()), paths], ["bytes", "path"]
    )
    return table.set_column(table.column_names.index(column), column, whole)


def open_hugging_face(dataset: Any) -> Contents:
    """Gives the rows in the object's order, with the types that they are stored in.

    Columns that its format hides are members only for `fields`.
    """
    from ..formats.outside.arrow_tables import open_tables

    def tables(columns: list[str], names: list[str]) -> Iterator[tuple[Any, float]]:
        stored = dataset.with_format("arrow").select_columns(columns)
        of_files = [name for name in names if name in columns and contents.members[name].replaces]
        rows, step = len(stored), max(0 if of_files else _CELLS // len(columns), _LEAST_ROWS)
        for start in range(0, rows, step):
            stop = min(start + step, rows)
            yield functools.reduce(_with_the_files, of_files, stored[start:stop]), stop / rows

    contents = open_tables(_NAME, dataset.features.arrow_schema, tables)
    if not dataset.format["output_all_columns"]:
        shown = set(dataset.format["columns"])
        structs = tuple(f"{column}/" for column in shown)
        for name, member in contents.members.items():
            if name not in shown and not name.startswith(structs):
                member.by_default, member.why_not = False, None
    return contents
