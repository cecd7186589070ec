"""Several passes over one loader at once read their rows about once each, within `memory`."""

import itertools
import threading

import pytest
from support import checked_order, order_of, pump_threads

import pager


def loader_of(ds, **options):
    return pager.Loader(ds, 50, index="i", shuffle_bytes="100KiB", **options)


@pytest.mark.parametrize("memory", [None, 1 << 20])
@pytest.mark.parametrize("count", [2, 3])
def test_each_pass_has_its_own_epoch_and_reads_it_once(ds, data, device, shuffle, memory, count):
    options = {"shuffle": shuffle, "device": device, "memory": memory}
    loader, alone = loader_of(ds, **options), loader_of(ds, **options)
    passes = zip(*zip(*[loader] * count, strict=True), strict=True)
    assert [checked_order(p, data).tolist() for p in passes] == [
        order_of(alone) for _ in range(count)
    ]
    one_by_one = loader_of(ds, shuffle=shuffle, device=device)
    assert len(order_of(one_by_one)) == len(ds)
    assert loader.stats.bytes_read < 2 * count * one_by_one.stats.bytes_read
    assert memory is None or loader.stats.arena_bytes <= memory


def test_a_second_reader_lasts_only_as_long_as_its_pass(ds):
    before = pump_threads()
    with loader_of(ds, device="cpu") as loader:
        older, newer = iter(loader), iter(loader)
        next(older), next(newer)
        one, arena_bytes = pump_threads() - before, loader.stats.arena_bytes
        next(older)
        assert pump_threads() - before == 2 * one and loader.stats.arena_bytes > arena_bytes
        del older
        assert pump_threads() - before == one
        older, newest = newer, iter(loader)
        next(newest), next(older)
    assert pump_threads() == before
    for late in (older, newest):
        with pytest.raises(ValueError, match="closed"):
            next(late)


def test_a_later_pass_alone_has_all_memory_again(ds):
    loader = loader_of(ds, device="cpu", memory=3 * ds.nbytes // 2)
    assert len(list(zip(loader, loader, strict=True))) == 100
    list(loader)
    before = loader.stats.bytes_read
    assert len(list(loader)) == 100 and loader.stats.bytes_read == before


def test_memory_that_cannot_be_divided_gives_a_warning_and_the_right_rows(ds, data):
    loader = loader_of(ds, device="cpu", memory="100KiB")
    with pytest.warns(RuntimeWarning, match="2 passes.*Raise memory") as caught:
        pairs = list(zip(loader, loader, strict=True))
    assert [w.filename for w in caught] == [__file__] and loader.stats.arena_bytes <= 100 << 10
    assert sorted(checked_order(itertools.chain(*pairs), data)) == sorted([*range(5000)] * 2)


@pytest.mark.parametrize("memory", [None, 1 << 20])
def test_passes_in_threads(ds, data, memory):
    loader, orders = loader_of(ds, device="cpu", shuffle=True, memory=memory), []

    def read():
        orders.extend(sorted(checked_order(loader, data)) for _ in range(3))

    threads = [threading.Thread(target=read) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert orders == [list(range(5000))] * 9
