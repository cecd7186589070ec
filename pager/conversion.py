"""Converting files of other formats into a dataset.

The type of a field can depend on its very last row. So the first batch is taken to tell the types,
and only if a later one proves that wrong are the files read a second time.
"""

import contextlib
import dataclasses
import os
from collections.abc import Generator, Iterator
from typing import Any

from . import linux
from .dataset import Dataset, dataset_of, read_snapshot
from .formats.outside.ahead import one_ahead
from .formats.outside.contents import Cells, Request
from .formats.schema import Field
from .progress import progress_bar
from .sizes import MiB
from .sources.datasets import open_source
from .sources.options import Options
from .sources.paths import expand, listed
from .sources.recipe import Recipe
from .transfer.forms import HostReader
from .writer import Writer

_BATCH_BYTES = 16 * MiB
_WRITER_OPTIONS: tuple[str, ...] = ("mode", "page_bytes", "compression", "attrs")
_EARLY = 0.1  # a first pass that fails within this share starts anew at once
_ANY_WIDTH = (1 << 31) - 1, 1 << 60  # the most that each dtype of sparse indices takes

Observed = tuple[str, dict[str, list[Cells]], float]  # the path, the cells, and the share done


class _Again(Exception):
    """Drops what has been written."""


def _size(item: Any) -> int:
    return os.path.getsize(item) if isinstance(item, str) else 1


def _observe(
    files: list[Any], options: Options, recipe: Recipe, scratch: str
) -> Generator[Observed, None, None]:
    sizes, before = [max(_size(item), 1) for item in files], 0
    total = sum(sizes)
    for item, size in zip(files, sizes, strict=True):
        contents, reader = open_source(item, options), HostReader(scratch_folder=scratch)
        with contents.resources, contextlib.closing(reader):
            recipe.meet(contents)
            threads = linux.helper_threads()
            request = Request(recipe.members(), recipe.texts(), reader, _BATCH_BYTES, threads)
            batches: Any = contents.batches(request)
            with contextlib.closing(batches if contents.stream else one_ahead(batches)) as batches:
                for cells, done in batches:
                    observed = recipe.observe(cells, contents.path)
                    request.names = recipe.members()
                    yield contents.path, observed, (before + done * size) / total
        recipe.doubts |= dict.fromkeys(contents.doubts)
        before += size


def _as_written(recipe: Recipe) -> dict[str, Field]:
    """A sparse field whose width only its entries tell gets that at the commit."""
    fields = recipe.layout()
    for name, output in recipe.outputs.items():
        if fields[name].kind == "sparse" and output.columns[0].inferred and not output.target:
            width = next(most for most in _ANY_WIDTH if fields[name].shape[0] <= most)
            fields[name] = dataclasses.replace(fields[name], shape=(width,))
    return fields


def _with_rows(batches: Iterator[Observed]) -> Iterator[Observed]:
    """If none has rows, the last one, which still gives the fields."""
    any_rows = False
    for batch in batches:
        if next(iter(batch[1].values()))[0].rows:
            any_rows = True
            yield batch
    if not any_rows:
        yield batch


def _write(
    writer: Writer, batches: Generator[Observed, None, None], recipe: Recipe, hasty: bool
) -> Generator[float, None, None]:
    layout, stale = None, False
    for path, observed, done in _with_rows(batches):
        now = _as_written(recipe)
        layout = layout or now
        stale = stale or now != layout or recipe.misread
        if stale and hasty and done < _EARLY:
            break
        if not stale:
            outputs = recipe.outputs
            writer.write({n: outputs[n].render(observed[n], f, path) for n, f in now.items()})
        yield done
    stale = stale or _as_written(recipe) != layout or recipe.misread
    if stale:
        raise _Again


def convert_items(
    items: list[Any],
    options: Options,
    progress: bool | None,
    writer_options: dict[str, Any],
    path: str | os.PathLike[str],
) -> Dataset:
    files, recipe, inherited = expand(items), None, None
    total, hasty = sum(map(_size, files)), True
    while True:
        with (
            contextlib.suppress(_Again),
            Writer(path, **writer_options) as writer,
            progress_bar(progress, "convert", total) as advance,
        ):
            if recipe is None or writer._fields != inherited:
                recipe = Recipe(options, inherited := writer._fields)
            recipe.start_pass()
            shown, folder = 0, writer._folder.path
            with contextlib.closing(_observe(files, options, recipe, folder)) as batches:
                for done in _write(writer, batches, recipe, hasty):
                    advance(int(done * total) - shown)
                    shown = int(done * total)
            writer._describe(recipe.finish(stacklevel=3), recipe.attrs)
            break
        hasty = False
    return dataset_of(read_snapshot(folder))


def convert(
    source: Any, path: str | os.PathLike[str], *, progress: bool | None = None, **options: Any
) -> Dataset:
    """Stream any source that `open` takes into the dataset at `path`, in one commit.

    The options are those of the source and those of `Writer`. `progress=None` shows a bar on a
    terminal.
    """
    for_writer = {name: options.pop(name) for name in _WRITER_OPTIONS if name in options}
    return convert_items(listed(source), Options.of(options), progress, for_writer, path)
