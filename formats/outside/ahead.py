"""Work that threads do ahead of its use."""

import collections
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_ahead(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Iterator[_Result]:
    """In order, with at most one result more than `threads` in the making or waiting."""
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
        pool.shutdown(cancel_futures=True)


def one_ahead(items: Iterator[_Item]) -> Generator[_Item, None, None]:
    """A thread makes each item while the one before is used. No item may be None."""
    with ThreadPoolExecutor(1, "pager-convert") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
