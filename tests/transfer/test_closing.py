"""A signal handler may close a reader between any two lines, and then the reader ends cleanly."""

import sys
import threading

import pytest
from lazy_device import eventually, stand_in
from pictures import encoded, photo
from support import ROOT, pump_threads, ragged_sample, vectors_of

import pager

pytestmark = pytest.mark.full

ROWS = 24


def batches(ds, **options):
    loader = pager.Loader(ds, 4, shuffle=True, shuffle_bytes=1, **{"device": "cpu"} | options)
    return loader, iter(loader).__next__


def pages(ds):
    reader = ds.pages(device="cpu")
    return reader, reader.__next__


def lookups(ds):
    lookup = pager.Lookup(ds, device="cpu")
    return lookup, lambda: lookup[[7, 3, 20]]


def pictures(ds):
    return batches(ds.select("image"), device="cuda", decode={"image": pager.Images(4)})


def bytes_of(batch):
    values = (batch[name] for name in batch)
    return [v if isinstance(v, list) else [a.tobytes() for a in vectors_of(v)] for v in values]


def close_at_each_line(start, watched, earlier):
    """Close a new reader at each line that a step passes in these files, after `earlier` steps."""
    threads, watched = pump_threads(), tuple(str(ROOT / "pager" / name) for name in watched)
    reader, step = start()
    want, seen = [bytes_of(step()) for _ in range(earlier + 1)][-1], set()
    reader.close()

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(watched) or len(seen) > before:
            return None
        if event == "line" and (frame.f_code, frame.f_lineno) not in seen:
            seen.add((frame.f_code, frame.f_lineno))
            reader.close()
        return trace

    while True:
        (reader, step), before = start(), len(seen)
        for _ in range(earlier):
            step()
        sys.settrace(trace)
        try:
            got = step()
        except (ValueError, StopIteration) as error:
            assert has_ended(reader, error)
        else:
            assert bytes_of(got) == want
        finally:
            sys.settrace(None)
        if len(seen) == before:
            reader.close()
            return len(seen)
        eventually(lambda: pump_threads() <= threads, 5)
        eventually(lambda: not any("-decode" in each.name for each in threading.enumerate()), 5)


def has_ended(reader, error):
    return (
        isinstance(reader, pager.Pages) if type(error) is StopIteration else "closed" in str(error)
    )


@pytest.fixture
def small(path):
    files = [encoded(photo(16, 16, row)) for row in range(ROWS)]
    data = {"tokens": ragged_sample(ROWS, longest=9), "image": files}
    return pager.write(path, data, page_bytes=1)


@pytest.mark.parametrize("earlier", [0, 1], ids=["starting", "running"])
@pytest.mark.parametrize("kind", [batches, pages, lookups])
def test_a_reader_gives_the_right_rows_or_says_that_it_is_closed(small, kind, earlier):
    watched = ("transfer/prefetch.py", "transfer/streams.py", "loader/", "lookup/", "pages.py")
    assert close_at_each_line(lambda: kind(small), watched, earlier) > 50


def test_so_does_one_that_decodes_pictures(small, monkeypatch, driver):
    pytest.importorskip("nvidia")
    stand_in(monkeypatch, driver)
    watched = ("loader/joint.py", "loader/pictures.py", "images/", "background.py")
    assert close_at_each_line(lambda: pictures(small), watched, 1) > 50
