"""Pages: views in the arena, with no copy after the transfer."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Self

from . import linux
from .devices import open_device
from .plan.budget import Means
from .plan.checks import check_band_fits, check_slot_fits
from .plan.columns import Columns
from .plan.pages import PagePlanner
from .plan.route import choose_page_route
from .plan.selection import Selection
from .sizes import parse_size
from .stats import Stats
from .transfer.prefetch import Prefetcher
from .transfer.transport import Transport
from .values import join_vectors


class Page(Mapping[str, Any]):
    """Field names to arrays that hold `rows` rows from row `start`, ready on every stream.

    The memory is not reused while an array, or anything made from it by slicing or DLPack, is
    referenced, nor before the kernels queued by then have finished. `Dataset.pages` makes them.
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
        return f"<Page of {self.rows} rows from row {self.start}: {', '.join(map(repr, self))}>"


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
        self._fields, self._row, self._stop = selection.viewed_fields, 0, selection.view.rows
        self._device, self._stats = open_device(device), Stats()
        check_band_fits(selection)
        history, nbytes = selection.source.history, selection.nbytes()
        carrier = Transport(transport, self._device, history, self._stop, nbytes)
        means = Means(limit, self._device.prefetch_bytes, linux.decoding_threads())
        route = choose_page_route(selection, selection.compression, means)
        note = f", and a loop needs {2 * route.block_bytes}, as it holds one while taking the next"
        check_slot_fits(limit, route.block_bytes, "page", note)
        self._vectors = [(c.name, c.shape, c.dtype) for c in Columns(selection.viewed_fields)]
        plan = PagePlanner(selection, route, carrier, verify).plan(limit)
        self._prefetcher = Prefetcher([plan], self._device, self._stats, verify=verify)

    @property
    def stats(self) -> Stats:
        return dataclasses.replace(self._stats)

    def __next__(self) -> Page:
        self._prefetcher.check_process()
        with self._prefetcher.lock:
            if self._row >= self._stop:
                self.close()
                raise StopIteration
            block, lease = self._prefetcher.take(None, self._row)
            lease.slot.exposed = True
            ptr, view = lease.slot.memory.ptr, self._device.view
            vectors: dict[str, list[Any]] = {name: [] for name in self._fields}
            for (name, shape, dtype), at, count in zip(self._vectors, *block.contents, strict=True):
                vectors[name].append(view(ptr + at, (count, *shape), dtype, lease))
            views = {n: join_vectors(f.kind, f.shape, vectors[n]) for n, f in self._fields.items()}
            page = Page(views, block.start, block.rows)
            self._stats.rows += block.rows
            self._row += block.rows
            return page

    def close(self) -> None:
        """Stop reading, as happens at the end or when this is dropped. Pages stay valid."""
        self._stop = 0
        self._prefetcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
