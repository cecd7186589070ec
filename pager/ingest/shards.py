"""Converting shards side by side, to the result of converting them in turn.

Each task starts from what the first rows have shown, writes files under the id of the one writer,
and returns what it has learnt. Those whose types or codes turn out not to be the final ones are run
again. A task can be lost or repeated at any point, as its files have names of their own.
"""

import concurrent.futures
import contextlib
import pickle
import secrets
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from ..errors import PagerError
from ..formats.manifest import FileEntry, Total
from ..formats.schema import Field, check_fits
from ..store.home import Home, marker_name
from ..writer import Writer
from ..writing.datafiles import DataFiles
from ..writing.filler import PageFiller
from ..writing.intake import take_batch
from .options import Options
from .recipe import Recipe
from .revision import Revision
from .stream import as_written, observe, size_of, with_rows, write_while_it_fits

_THREADS = 2  # of a task
_POLL_SECONDS = 60


class _Task(NamedTuple):
    home: Home
    writer: str
    page_bytes: int
    compress: bool
    options: Options
    recipe: bytes  # pickled, so that each has a copy even in a thread


class _Shard(NamedTuple):
    recipe: Recipe
    layout: dict[str, Field] | None  # None if it changed on the way
    files: list[FileEntry]
    totals: tuple[Total, ...]


class _TaskFailed(Exception):
    """A task has raised an error, which is the argument."""


class _ShardWriter:
    def __init__(self, task: _Task) -> None:
        self._task, self._stem = task, f"{task.writer}-{secrets.randbelow(10**24):024d}"
        self.files = DataFiles(task.home, self._stem, task.compress)
        self.filler: PageFiller | None = None

    def write(self, batch: dict[str, Any]) -> None:
        taken = take_batch(batch)
        self.filler = self.filler or PageFiller(taken.fields, self._task.page_bytes, self.files)
        self.filler.add(taken)

    def close(self) -> None:
        if self.filler:
            self.filler.stop()
        self.files.abandon()
        if not _is_wanted(self._task):  # without a marker they would seem a damaged dataset's
            for name in (name for name in self._task.home.names() if name.startswith(self._stem)):
                self._task.home.remove(name)


def _is_wanted(task: _Task) -> bool:
    return task.home.size_of(marker_name(task.writer)) is not None


def _convert_shard(task: _Task, item: Any, number: int) -> _Shard:
    """Converts one file, as a task.

    `number` keeps an executor that merges equal calls from doing so.
    """
    recipe, writer = pickle.loads(task.recipe), _ShardWriter(task)  # as the caller has just made it
    if not _is_wanted(task):
        raise PagerError(
            f"{task.home.path}: the conversion has ended, or this worker does not share that folder"
        )
    batches = observe([item], task.options, recipe, task.home.scratch, _THREADS)
    with contextlib.closing(writer), contextlib.closing(batches):
        if not write_while_it_fits(batches, recipe, writer.write, lambda _: None, hasty=False):
            return _Shard(recipe, None, [], ())
        if writer.filler:
            writer.filler.flush()
        return _Shard(recipe, as_written(recipe), *writer.files.finish())


def _results(
    executor: concurrent.futures.Executor, task: _Task, items: dict[int, Any], writer: Writer
) -> Generator[tuple[int, _Shard], None, None]:
    """Runs a task for each item, and yields the results in order.

    After an error, this waits for the tasks that have started.
    """
    futures: dict[int, concurrent.futures.Future[_Shard]] = {}
    try:
        for number, item in items.items():
            futures[number] = executor.submit(_convert_shard, task, item, number)
        for number in items:
            while not concurrent.futures.wait([futures[number]], _POLL_SECONDS).done:
                writer._transaction.show_life()
            writer._transaction.show_life()
            try:
                shard = futures.pop(number).result()
            except Revision:
                raise
            except PagerError as error:
                raise _TaskFailed(error) from None
            yield number, shard
    except BaseException as error:
        started = [future for future in futures.values() if not future.cancel()]
        if not isinstance(error, KeyboardInterrupt):
            concurrent.futures.wait(started)
        raise


def convert_shards(
    files: list[Any],
    options: Options,
    recipe: Recipe,
    writer: Writer,
    executor: concurrent.futures.Executor,
    report: Callable[[float], None],
) -> None:
    """Converts each file in a task.

    This leaves all rows with the writer, and their types in the recipe.
    """
    with contextlib.closing(observe(files, options, recipe, writer._home.scratch, 1)) as batches:
        next(with_rows(batches))
    settings = writer._home, writer._transaction.writer_id, writer._page_bytes, writer._compress
    sizes, shards = list(map(size_of, files)), dict[int, _Shard]()
    total = sum(sizes)
    while left := {number: item for number, item in enumerate(files) if number not in shards}:
        task, done = _Task(*settings, options, pickle.dumps(recipe)), sum(sizes[n] for n in shards)
        taken = 0
        try:
            with contextlib.closing(_results(executor, task, left, writer)) as results:
                for number, shard in results:
                    recipe.absorb(shard.recipe)
                    shards[number], done, taken = shard, done + sizes[number], taken + 1
                    report(done / total)
        except _TaskFailed as failure:
            if not taken:  # or it may do better with what the tasks before it have learnt
                raise failure.args[0] from None
        layout, misread = as_written(recipe), recipe.misread
        for number, shard in list(shards.items()):
            if misread or shard.layout != layout or not recipe.has_the_codes_of(shard.recipe):
                for entry in shards.pop(number).files:
                    writer._home.remove(entry.name)
        if misread:
            recipe.start_pass()
    if writer._fields:
        check_fits(as_written(recipe), writer._fields, "the batch", writer._home.path)
    for _, shard in sorted(shards.items()):
        writer._files.adopt(shard.files, shard.totals)
