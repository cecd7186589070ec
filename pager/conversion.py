"""Converting files of other formats into a dataset.

The type of a field can depend on its very last row. So the first batch is taken to tell the types,
and only if a later one proves that wrong are the files read a second time.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, Unpack

from . import linux
from .choices import ConvertOptions, LayoutOptions
from .dataset import Dataset, dataset_of
from .ingest.inventory import Inventory
from .ingest.objects import ForeignObject
from .ingest.options import Options
from .ingest.parts import parts_of
from .ingest.paths import listed
from .ingest.recipe import Recipe
from .ingest.revision import Revision
from .ingest.shards import convert_shards
from .ingest.stream import observe, size_of, write_while_it_fits
from .progress import Advance, progress_bar
from .remote.urls import parse_place
from .sources.snapshot import read_snapshot
from .writer import Writer


class _Again(Exception):
    """Ends a pass whose types proved wrong, which drops what it has written."""


def _in_shares(advance: Advance, total: int) -> Callable[[float], None]:
    shown = 0

    def report(done: float) -> None:
        nonlocal shown
        advance(int(done * total) - shown)
        shown = int(done * total)

    return report


def convert_items(
    items: list[Any],
    options: Options,
    progress: bool | None,
    writer_options: dict[str, Any],
    path: str | os.PathLike[str],
    executor: Executor | None = None,
) -> Dataset:
    inventory = Inventory(items)
    target = parse_place(os.fsdecode(path), writer_options.get("storage_options"))
    inventory.check_apart_from(target, options)
    files, options = inventory.open_folders(options)
    inventory.warn_of_strays()
    objects = [item for item in files if isinstance(item, ForeignObject)]
    if not all(each.can_travel for each in objects):
        executor = None
    if executor is not None:
        files = [part for item in files for part in parts_of(item, options)]
    with contextlib.ExitStack() as resources:
        for each in objects:
            resources.push(functools.partial(_close, each))
        while True:
            try:
                return _convert_files(files, options, progress, writer_options, path, executor)
            except Revision as revision:
                options = revision.applied_to(options)


def _close(item: ForeignObject, kind: object, error: BaseException | None, trace: object) -> None:
    item.close(error)


def _check_not_used_up(files: list[Any], writer: Writer) -> None:
    for item in files if writer._transaction.replaces_rows() else ():
        if isinstance(item, ForeignObject) and item.may_be_used_up:
            raise ValueError(
                f"{writer._home.path} was kept, as {item} gave no batch; it may be a stream that "
                "is used up. To empty the dataset, convert a table of no rows"
            )


def _convert_files(
    files: list[Any],
    options: Options,
    progress: bool | None,
    writer_options: dict[str, Any],
    path: str | os.PathLike[str],
    executor: Executor | None,
) -> Dataset:
    recipe, inherited = None, None
    total, hasty = sum(map(size_of, files)), True
    while True:
        with (
            contextlib.suppress(_Again),
            Writer(path, **writer_options) as writer,
            progress_bar(progress, "convert", total) as advance,
        ):
            if recipe is None or writer._fields != inherited:
                inherited = writer._fields
                attrs = read_snapshot(writer._home).attrs if inherited else None
                recipe = Recipe(options, inherited, attrs)
            recipe.start_pass()
            home, report = writer._home, _in_shares(advance, total)
            if executor is not None:
                convert_shards(files, options, recipe, writer, executor, report)
            else:
                batches = observe(files, options, recipe, home.scratch, linux.helper_threads())
                with contextlib.closing(batches):
                    if not write_while_it_fits(batches, recipe, writer._write, report, hasty):
                        raise _Again
            _check_not_used_up(files, writer)
            fields = recipe.finish()
            writer._describe(fields, recipe.attrs, recipe.labels)
            break
        hasty = False
    return dataset_of(read_snapshot(home))


def convert(
    source: Any,
    path: str | os.PathLike[str],
    *,
    progress: bool | None = None,
    executor: Executor | None = None,
    storage_options: dict[str, Any] | None = None,
    **options: Unpack[ConvertOptions],
) -> Dataset:
    """Stream any source that `open` takes into the dataset at `path`, in one commit.

    The source may also be a `Dataset` of this library or of Hugging Face's, anything with
    `__arrow_c_stream__`, or an object with `__len__` and `__getitem__` whose rows are dicts or
    tuples. The options are those of the source and those of `Writer`. With an `executor`, each file
    or run of an object's rows is a task of its own, and the rows stay in the same order.
    `progress=None` shows a bar on a terminal.
    """
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {executor!r:.60}")
    executor = getattr(executor, "get_executor", lambda: executor)()  # a Dask client's
    given: dict[str, Any] = dict(options)
    for_writer = {name: given.pop(name) for name in given.keys() & LayoutOptions.__annotations__}
    for_writer["storage_options"] = storage_options
    items = listed(source, storage_options)
    return convert_items(items, Options.of(given), progress, for_writer, path, executor)
