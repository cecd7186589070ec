"""Pages: views in the arena, with no copy after the transfer."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, Self

from . import linux
from .devices import Device, open_device
from .devices.cpu import CpuDevice
from .formats.brief import brief, listed
from .plan.budget import Means
from .plan.checks import check_band_fits, check_slot_fits
from .plan.columns import Columns
from .plan.host_fields import as_ragged, strings_of
from .plan.pages import PagePlanner
from .plan.route import choose_page_route
from .plan.selection import Selection
from .sizes import parse_size
from .stats import Stats, joined_stats
from .transfer.closing import Closing
from .transfer.files import History
from .transfer.prefetch import Prefetcher
from .transfer.transport import Transport
from .values import Ragged, join_vectors


class Page(Mapping[str, Any]):
    """Field names to arrays that hold `rows` rows from row `start`, ready on every stream.

    The memory is not reused while an array, or anything made from it by slicing or DLPack, is
    referenced, nor before the kernels queued by then have finished. Text and bytes are lists on
    the host. `Dataset.pages` makes them.
    """

    __slots__ = ("_views", "rows", "start")

    def __init__(self, views: dict[str, Any], start: int, rows: int) -> None:
        self._views, self.start, self.rows = views, start, rows

    def __getitem__(self, name: str) -> Any:
        return self._views[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)

    def __repr__(self) -> str:
        names = listed(map(brief, self), len(self))
        return f"<Page of {self.rows} rows from row {self.start}: {names}>"


class _Reader:
    """Brings the rows of some fields to one device, a block at a time."""

    def __init__(
        self,
        selection: Selection,
        device: Device,
        history: History,
        *,
        limit: int | None,
        transport: str,
        verify: bool,
        beside: Selection | None = None,
    ) -> None:
        self._device, self.stats = device, Stats()
        self._fields = as_ragged(selection.viewed_fields)
        carrier = Transport(transport, device, history, selection.view.rows, selection.nbytes())
        means = Means(limit, device.prefetch_bytes, linux.decoding_threads())
        route = choose_page_route(selection, selection.compression, means)
        note = f", and a loop needs {2 * route.block_bytes}, as it holds one while taking the next"
        check_slot_fits(limit, route.block_bytes, "page", note)
        self._vectors = [(c.name, c.shape, c.dtype) for c in Columns(self._fields)]
        plan = PagePlanner(selection, route, carrier, verify, beside).plan(limit)
        self.prefetcher = Prefetcher([plan], device, self.stats, verify=verify)

    def take(self, row: int) -> Page:
        """Return the block that starts at `row`. Its text and bytes are still ragged bytes."""
        block, lease = self.prefetcher.take(None, row)
        lease.slot.exposed = True
        ptr, view = lease.slot.memory.ptr, self._device.view
        vectors: dict[str, list[Any]] = {name: [] for name in self._fields}
        for (name, shape, dtype), at, count in zip(self._vectors, *block.contents, strict=True):
            vectors[name].append(view(ptr + at, (count, *shape), dtype, lease))
        views = {n: join_vectors(f.kind, f.shape, vectors[n]) for n, f in self._fields.items()}
        return Page(views, block.start, block.rows)


class _StringReader:
    """Gives any rows of text and bytes fields, out of blocks that may end elsewhere."""

    def __init__(self, selection: Selection, reader: _Reader) -> None:
        self._selection, self.reader = selection, reader
        self._held: Page | None = None

    def block_at(self, row: int) -> Page:
        if self._held is None or not 0 <= row - self._held.start < self._held.rows:
            self._held = None  # so that its slot can be filled again
            with self.reader.prefetcher.lock:
                self._held = self.reader.take(row)
        return self._held

    def between(self, start: int, stop: int) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {name: [] for name in self._selection.fields}
        while start < stop:
            block = self.block_at(start)
            rows = range(start, min(stop, block.start + block.rows))
            for name, stored in block.items():
                offsets = stored.offsets[start - block.start :][: len(rows) + 1]
                strings = strings_of(self._selection, name, Ragged(stored.values, offsets), rows)
                columns[name] += strings
            start = rows.stop
        return columns

    def close(self) -> None:
        self.reader.prefetcher.close()
        self._held = None


class Pages(Iterator[Page]):
    """One pass, as from `Dataset.pages`. After an error, `next` tries the same page again."""

    def __init__(
        self,
        selection: Selection,
        *,
        device: str,
        memory: int | str | None,
        transport: str,
        verify: bool,
    ) -> None:
        limit = None if memory is None else parse_size(memory, "memory")
        self._names, self._row, self._stop = list(selection.fields), 0, selection.view.rows
        self._path, self._rows = selection.source.path, selection.view.rows
        opened, history = open_device(device), selection.source.history
        check_band_fits(selection)
        arrays, strings = selection.parted()
        reader = functools.partial(_Reader, transport=transport, verify=verify)
        self._closing = Closing()
        self._strings: _StringReader | None = None
        if strings:
            own = History(history.rows_read) if arrays else history  # so that rows count once
            self._strings = _StringReader(strings, reader(strings, CpuDevice(), own, limit=None))
        # The blocks of this reader make the pages.
        self._main = (
            self._strings.reader
            if self._strings and arrays is None
            else reader(arrays or selection, opened, history, limit=limit, beside=strings)
        )

    def __repr__(self) -> str:
        return f"<Pages of {self._path!r}: {self._row:,} of {self._rows:,} rows taken>"

    @property
    def stats(self) -> Stats:
        if self._strings and self._strings.reader is not self._main:
            return joined_stats(self._main.stats, self._strings.reader.stats)
        return joined_stats(self._main.stats)

    def __next__(self) -> Page:
        self._main.prefetcher.check_process()
        with self._main.prefetcher.lock:
            return self._closing.use(self._next_page)

    def _next_page(self) -> Page:
        if self._row >= self._stop:
            self.close()
            raise StopIteration
        page = self._with_strings(self._strings) if self._strings else self._main.take(self._row)
        self._main.stats.rows += page.rows
        self._row += page.rows
        return page

    def _with_strings(self, strings: _StringReader) -> Page:
        is_alone = strings.reader is self._main
        block = strings.block_at(self._row) if is_alone else self._main.take(self._row)
        try:
            values = {**block, **strings.between(block.start, block.start + block.rows)}
            return Page({name: values[name] for name in self._names}, block.start, block.rows)
        finally:
            del block  # or the traceback of an error would hold its slot

    def close(self) -> None:
        """Stop reading, as happens at the end or when this is dropped. Pages stay valid."""
        self._stop = 0
        self._closing.close(self._close_readers)

    def _close_readers(self) -> None:
        self._main.prefetcher.close()
        if self._strings:
            self._strings.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
