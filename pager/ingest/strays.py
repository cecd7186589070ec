"""Files that lie among a table's own without being part of it."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..formats.outside import format_by_name
from ..remote.urls import Url
from .places import Place, is_hidden, name_of, names_in, parent_of, start_of, within

_REMOTE_FOLDERS = 8  # are looked into for a log, as each takes several requests
_COMMIT_BYTES = 64 << 20
_UNFINISHED = re.compile(r"\.(crc|tmp|temp|inprogress|incomplete|partial|crdownload|_COPYING_)$")
_ASIDE = re.compile(r"\..*[^.].*|_temporary|_tmp.*|_impala_insert_staging|__MACOSX")
_HUGGING_FACE_CACHE = re.compile(r"cache-[0-9a-f]{8,}.*\.arrow")


class LoggedTable(NamedTuple):
    """A table whose log tells which of the files in its folder count."""

    folder: Place
    kind: str
    remedy: str

    def __str__(self) -> str:
        return (
            f"{self.folder} is {self.kind}, which also keeps the files of rows that were deleted "
            f"or replaced; {self.remedy}"
        )


def logged_table(folder: Place) -> LoggedTable | None:
    if names_in(within(folder, "_delta_log")):
        files = f"deltalake.DeltaTable({str(folder)!r}).file_uris()"
        remedy = (
            f"list its current files with {files}, or, if it has deletion vectors, save its "
            "current rows as Parquet"
        )
        return LoggedTable(folder, "a Delta table", remedy)
    if any(".metadata.json" in name for name in names_in(within(folder, "metadata"))):
        remedy = "save pyiceberg's table.scan().to_arrow() as Parquet, and convert that"
        return LoggedTable(folder, "an Iceberg table", remedy)
    for log, kind in ((".hoodie", "a Hudi table"), ("_spark_metadata", "a Spark stream's table")):
        if names_in(within(folder, log)):
            return LoggedTable(folder, kind, "save its current rows as Parquet, and convert that")
    return None


def _folders_above(files: Iterable[Place]) -> Iterator[Place]:
    """Each folder that holds one of the files, at any depth, once."""
    seen = set[str]()
    for file in files:
        folder = parent_of(file)
        while folder is not None and str(folder) not in seen:
            seen.add(str(folder))
            yield folder
            folder = parent_of(folder)


def tables_around(files: list[Place]) -> list[LoggedTable]:
    """The tables with a log in whose folders any of these files lie."""
    is_remote = isinstance(files[0], Url)
    formats = ("parquet",) if is_remote else ("parquet", None)
    folders = list(_folders_above(file for file in files if format_by_name(str(file)) in formats))
    if is_remote:
        folders = [folder for folder in folders if "=" not in name_of(folder)][:_REMOTE_FOLDERS]
    return list(filter(None, map(logged_table, folders)))


def _uncommitted(files: list[Place]) -> Iterator[Place]:
    """Yields the files that Databricks has replaced or never committed, as its notes beside them
    tell.
    """
    jobs: dict[str, list[tuple[str, Place]]] = {}
    for file in files:
        if job := re.search(r"-tid-([0-9]+)-", name_of(file)):
            jobs.setdefault(str(parent_of(file)), []).append((job[1], file))
    for written in jobs.values():
        if (folder := parent_of(written[0][1])) is None:
            continue
        names, replaced = set(names_in(folder)), set[str]()
        for name in (name for name in names if name.startswith("_committed_")):
            note = start_of(within(folder, name), _COMMIT_BYTES).decode(errors="replace")
            replaced.update(re.findall(r'"([^"]+)"', note.partition('"removed"')[2]))
        for number, file in written:
            has_failed = f"_started_{number}" in names and f"_committed_{number}" not in names
            if has_failed or name_of(file) in replaced:
                yield file


def _is_leftover(file: Place, spelled: set[str]) -> bool:
    """Whether a file is hidden or unfinished.

    `spelled` are the names in the source's own path, which the user has asked for.
    """
    names = [name for name in str(file).split("/") if name not in spelled]
    is_aside = is_hidden if format_by_name(str(file)) == "parquet" else _ASIDE.fullmatch
    return any(map(is_aside, names)) or any(map(_UNFINISHED.search, names[-1:]))


def stray_doubts(source: Place, files: list[Place]) -> Iterator[str]:
    """What to warn of, about the files that a pattern or a folder has brought in."""
    for table in tables_around(files):
        yield f"{source} reads files whatever their table's log says: {table}"
    spelled = set(str(source).split("/"))
    cached = [file for file in files if _HUGGING_FACE_CACHE.fullmatch(name_of(file))]
    kinds = {
        "hidden or unfinished files, as a failed job or a tool leaves them": [
            file for file in files if _is_leftover(file, spelled)
        ],
        "files that Databricks has replaced or never committed": list(_uncommitted(files)),
        "Hugging Face's cache files, which hold the results of map, filter or shuffle": cached,
    }
    for what, found in kinds.items():
        if found:
            yield (
                f"{source} brings in {what}: {found[0]}"
                + f" and {len(found) - 1} more" * (len(found) > 1)
                + ". To leave those out, give a narrower pattern or a list of files"
            )
