"""Work that threads do ahead of its use."""

import collections
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_ahead(
    work: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int,
    ended: Event | None = None,
) -> Iterator[_Result]:
    """Yields `work` of each item, in order.

    At most one result more than `threads` is in the making or waiting. `ended` is set before
    the last wait for them, so that work whose result is no longer wanted can give up.
    """
    pending: collections.deque[Future[_Result]] = collections.deque()
    pool = ThreadPoolExecutor(threads, "pager-convert")
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if ended:
            ended.set()
        pool.shutdown(cancel_futures=True)


def ahead(items: Iterator[_Item], count: int = 1) -> Generator[_Item, None, None]:
    """A thread makes so many items while the one before is used. No item may be None."""
    pool = ThreadPoolExecutor(1, "pager-convert")
    try:
        coming = collections.deque(pool.submit(next, items, None) for _ in range(count))
        while (item := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
