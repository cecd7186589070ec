"""From files to batches of fields, while a recipe learns their types."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Generator, Iterator
from typing import Any

from ..formats.outside.ahead import ahead
from ..formats.outside.contents import Cells, Request
from ..formats.outside.megatron import tokens_of
from ..formats.schema import Field
from ..remote.urls import Url
from ..sizes import MiB
from ..sources.computed import HostReader
from .datasets import open_source
from .options import Options
from .recipe import Recipe

_BATCH_BYTES = 16 * MiB
_EARLY = 0.1  # a hasty pass that fails within this share ends at once
_ANY_WIDTH = (1 << 31) - 1, 1 << 60  # the most that each dtype of sparse indices takes

Observed = tuple[str, dict[str, list[Cells]], float]  # the path, the cells, and the share done


def size_of(item: Any) -> int:
    """The weight of an item in a progress bar."""
    if isinstance(item, Url):
        return (item.known_info and item.known_info.nbytes) or 1
    return max(os.path.getsize(tokens_of(item) or item), 1) if isinstance(item, str) else 1


def observe(
    files: list[Any], options: Options, recipe: Recipe, scratch: str | None, threads: int
) -> Generator[Observed, None, None]:
    sizes, before = list(map(size_of, files)), 0
    total = sum(sizes)
    for item, size in zip(files, sizes, strict=True):
        contents, reader = open_source(item, options, scratch), HostReader(scratch_folder=scratch)
        with contents.resources, contextlib.closing(reader):
            recipe.meet(contents)
            request = Request(recipe.members(), recipe.texts(), reader, _BATCH_BYTES, threads)
            request.is_picked, request.spelled_out = bool(options.fields), recipe.spelled_out()
            request.strings = recipe.strings()
            request.most_rows = recipe.most_rows(_BATCH_BYTES)
            batches: Any = contents.batches(request)
            with contextlib.closing(batches if contents.stream else ahead(batches)) as batches:
                for cells, done in batches:
                    recipe.check_for_late_members(contents)
                    observed = recipe.observe(cells, contents.path)
                    request.names = recipe.members()
                    yield contents.path, observed, (before + done * size) / total
        recipe.doubts |= dict.fromkeys(contents.doubts)
        before += size


def as_written(recipe: Recipe) -> dict[str, Field]:
    """The fields as the writer gets them.

    A sparse one whose width only its entries tell gets that at the commit.
    """
    fields = recipe.layout()
    for name, output in recipe.outputs.items():
        if fields[name].kind == "sparse" and output.columns[0].inferred and not output.target:
            width = next(most for most in _ANY_WIDTH if fields[name].shape[0] <= most)
            fields[name] = dataclasses.replace(fields[name], shape=(width,))
    return fields


def with_rows(batches: Iterator[Observed]) -> Iterator[Observed]:
    """Yields the batches that have rows.

    If none has, it yields the last one, which still gives the fields.
    """
    any_rows = False
    for batch in batches:
        if next(iter(batch[1].values()))[0].rows:
            any_rows = True
            yield batch
    if not any_rows:
        yield batch


def write_while_it_fits(
    batches: Iterator[Observed],
    recipe: Recipe,
    write: Callable[[dict[str, Any]], None],
    report: Callable[[float], None],
    hasty: bool,
) -> bool:
    """Writes the batches.

    Returns False if the types changed on the way, so that what was written must be dropped.
    """
    layout, stale = None, False
    for path, observed, done in with_rows(batches):
        now = as_written(recipe)
        layout = layout or now
        stale = stale or now != layout or recipe.misread
        if stale and hasty and done < _EARLY:
            break
        if not stale:
            write({n: recipe.outputs[n].render(observed[n], f, path) for n, f in now.items()})
        report(done)
    return not (stale or as_written(recipe) != layout or recipe.misread)
