"""A forked child inherits no lock that is held, whatever its parent's other threads are doing."""

import re

import numpy as np
import zarr
from support import ROOT, run_python, saved

import pager

FORKING = """
    import faulthandler, os, sys, threading, pager

    def in_a_child(work):
        if not (pid := os.fork()):
            faulthandler.dump_traceback_later(20, exit=True)
            work()
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0

    def hold(take):
        '''Have another thread take a lock, and stay.'''
        taken = threading.Event()
        work = lambda: (take(), taken.set(), threading.Event().wait())
        threading.Thread(target=work, daemon=True).start()
        taken.wait()
"""


def test_a_fork_while_another_thread_computes_an_attribute(ds, path):
    code = """
    ds, other = pager.open(sys.argv[1]), pager.open(sys.argv[1])
    real, inside = pager.dataset.exact_nbytes, threading.Event()
    pager.dataset.exact_nbytes = lambda _: (inside.set(), threading.Event().wait())
    threading.Thread(target=lambda: other.nbytes, daemon=True).start()
    inside.wait()
    pager.dataset.exact_nbytes = real
    in_a_child(lambda: ds.nbytes)
    """
    run_python(FORKING + code, path)


def test_no_module_uses_the_cached_property_that_locks():
    files = [*ROOT.glob("pager/**/*.py"), *ROOT.glob("formats/**/*.py")]
    uses = re.compile(r"@(functools\.)?cached_property")
    assert len(files) > 100 and [file for file in files if uses.search(file.read_text())] == []


def test_reading_imports_nothing(ds, path, tmp_path):
    """A module's lock is held while it is imported."""
    code = """
        import sys, pager
        for ds in map(pager.open, sys.argv[1:]):
            before = set(sys.modules)
            ds[[3, 1]], list(ds.pages(device="cpu"))
            for shuffle in (False, True, "full"):
                list(pager.Loader(ds, 999, shuffle=shuffle, device="cpu"))
            assert set(sys.modules) == before, set(sys.modules) - before
    """
    run_python(code, path, saved(tmp_path, np.arange(9)))


def test_the_locks_of_tqdm_and_zarr(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.arange(9))
    code = """
    import functools, tqdm, zarr
    group = zarr.create_array(zarr.storage.MemoryStore(), data=zarr.open(sys.argv[1])[:])
    hold(tqdm.tqdm.get_lock().th_lock.acquire)
    hold(zarr.core.sync._get_lock().acquire)
    for member in vars(zarr.codecs.ZstdCodec).values():
        if isinstance(member, functools.cached_property) and hasattr(member, "lock"):
            hold(member.lock.acquire)

    def read():
        ds = pager.open(zarr.open(group.store))
        assert len(list(pager.Loader(ds, 3, device="cpu", progress=True))) == 3

    in_a_child(read)
    os._exit(0)  # at exit, Zarr would wait for its lock
    """
    run_python(FORKING + code, tmp_path / "a.zarr")


def test_a_lazy_attribute_is_computed_once_and_keeps_its_docstring(ds, monkeypatch):
    nbytes = ds.nbytes
    monkeypatch.delattr(pager.dataset, "exact_nbytes")
    assert ds.nbytes == nbytes and pager.Dataset.nbytes.__doc__.startswith("The size")
