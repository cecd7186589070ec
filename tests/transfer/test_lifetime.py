"""Leaks, threads, forks, signals and exit."""

import contextlib
import gc
import os
import pathlib
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import (
    PAGE_ROWS,
    ROOT,
    assert_same,
    checked_order,
    joined,
    order_of,
    pump_threads,
    python_command,
    rows_of,
    run_python,
)

import pager
from pager.background import Task


def test_breaking_off_leaks_nothing_even_without_the_collector(ds, device, transport):
    def cycle():
        for shuffle in (False, True, "full"):
            for _ in pager.Loader(ds, 100, shuffle=shuffle, device=device, transport=transport):
                break
        for _ in ds.pages(device=device, transport=transport):
            break

    def usage():
        time.sleep(0.05)  # a joined thread lingers in /proc for a moment
        mapped_pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
        return pump_threads(), len(os.listdir("/proc/self/fd")), mapped_pages

    gc.collect()
    gc.disable()
    try:
        for _ in range(10):
            cycle()
        before = usage()
        for _ in range(25):
            cycle()
        after = usage()
    finally:
        gc.enable()
    assert after[:2] == before[:2]
    # Leaked arenas would take 9,000 pages. The C library adds heaps for threads, of 16,384 each.
    assert abs((after[2] - before[2] + 8192) % 16384 - 8192) < 2000 or device == "cuda"


@pytest.mark.filterwarnings("error:.*already mapped")
def test_readers_in_several_threads_share_a_dataset(ds, data, device, transport):
    def read(batch_size):
        return joined(pager.Loader(ds, batch_size, device=device, transport=transport))

    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(read, [50, 333, 1000, 5000]):
            assert_same(result, data)


def test_threads_that_share_one_pass_get_each_page_once(ds, device):
    pages = ds.pages(device=device)
    with ThreadPoolExecutor(4) as pool:
        starts = pool.map(lambda _: [int(page["y"][0]) for page in pages], range(4))
    assert sorted(start for some in starts for start in some) == list(range(0, 5000, PAGE_ROWS))


def test_ctrl_c_at_any_line_of_the_prefetcher_never_skips_or_spoils_a_page(ds, data, device):
    interrupted = True
    for nth in range(1, 10_000):
        pages, lines = ds.pages(device=device, memory="220KiB"), iter(range(nth - 1))
        next(pages)

        def trace(frame, event, argument, lines=lines):
            if not frame.f_code.co_filename.endswith(("prefetch.py", "streams.py", "arena.py")):
                return None
            if event == "line" and next(lines, None) is None:
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            next(pages)
            interrupted = False
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        if not interrupted:
            break
        assert_same(joined(pages), rows_of(data, slice(PAGE_ROWS, None)))
    assert nth > 30 and not interrupted


def test_ctrl_c_at_any_line_of_a_loader_leaves_it_able_to_go_on(mixed_ds, mixed):
    options = {"shuffle": True, "shuffle_bytes": "300KiB", "memory": "1200KiB", "device": "cpu"}
    ds, data = mixed_ds.select(["y", "tokens", "x"]), {n: mixed[n] for n in ("y", "tokens", "x")}
    expected = order_of(pager.Loader(ds, 1200, index="i", **options))
    watched = ("prefetch.py", "streams.py", "kept.py", "assemble.py", "batcher.py")
    for nth in range(1, 10_000, 2):
        loader, lines = pager.Loader(ds, 1200, index="i", **options), iter(range(nth))

        def trace(frame, event, argument, lines=lines):
            if (
                not frame.f_code.co_filename.endswith(watched)
                or frame.f_code.co_name == "_shut_down"
            ):
                return None
            if event == "line" and next(lines, None) is None:
                raise KeyboardInterrupt
            return trace

        batches, done = iter(loader), []
        done.append(next(batches))
        sys.settrace(trace)
        with contextlib.suppress(KeyboardInterrupt):
            done.append(next(batches))
        sys.settrace(None)
        loader.load_state_dict(loader.state_dict())
        assert checked_order([*done, *loader], data).tolist() == expected
        checked_order(loader, data)
        if len(done) == 2:
            break
    assert nth > 100


def test_closing_in_the_middle_of_a_batch_frees_nothing_under_it(path, device, monkeypatch):
    loader = pager.Loader(pager.write(path, np.arange(1 << 20)), 64, device=device, memory="64MiB")
    batches = iter(loader)
    next(batches)
    sink = loader._batchers.main._sink
    real = sink.empty
    monkeypatch.setattr(sink, "empty", lambda lengths: loader.close() or real(lengths))
    assert next(batches)["data"].tolist() == list(range(64, 128))
    with pytest.raises(ValueError, match="closed"):
        next(batches)


@pytest.mark.parametrize("waits", range(6))
def test_closing_during_the_wait_for_an_item_index(mixed_ds, monkeypatch, waits):
    def wait(task, real=Task.wait):
        if next(earlier, None) is None:
            loader.close()  # as a signal handler might
        return real(task)

    monkeypatch.setattr(pager.plan.assemble, "LONG_WINDOW_ROWS", 1)
    monkeypatch.setattr(Task, "wait", wait)
    earlier, options = iter(range(waits)), {"shuffle": True, "shuffle_bytes": "60KiB"}
    loader = pager.Loader(mixed_ds.select(["x", "tokens"]), 1, device="cpu", **options)
    with pytest.raises(ValueError, match="closed"):
        list(loader)


def test_a_writer_that_gets_no_thread_at_first_stores_each_page_once(path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    rows = np.arange(1 << 20).reshape(-1, 128)
    with pager.Writer(path, page_bytes="2MiB") as writer:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            writer.write(rows[:5000])
        writer.write(rows[5000:])
    assert np.array_equal(pager.open(path)[:]["data"], rows)


def test_a_real_ctrl_c_ends_the_program_promptly(ds, path, device, shuffle):
    code = f"""
        import signal, sys, pager
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have it ignored
        loader = pager.Loader(pager.open(sys.argv[1]), 64, shuffle={shuffle!r}, device="{device}")
        next(iter(loader))
        print(flush=True)
        while True:
            list(loader)
    """
    with subprocess.Popen(
        python_command(code, path),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=ROOT,
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGINT and errors.endswith(b"KeyboardInterrupt\n")


@pytest.mark.parametrize("fault", ["mapping[0]", "os.kill(os.getpid(), signal.SIGBUS)"])
def test_a_bus_error_that_is_not_ours_still_ends_the_process(ds, path, fault):
    code = f"""
        import mmap, os, signal, sys, tempfile, pager
        list(pager.Loader(pager.open(sys.argv[1]), 999, shuffle="full", device="cpu"))
        with tempfile.TemporaryFile() as file:
            file.truncate(4096)
            mapping = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
            {fault}
    """
    done = subprocess.run(python_command(code, path), cwd=ROOT, timeout=60)
    assert done.returncode == -signal.SIGBUS


def test_exit_with_everything_still_running(ds, path, device):
    code = """
        import sys, threading, pager
        ds = pager.open(sys.argv[1])
        pages = ds.pages(device=sys.argv[2], transport="mmap")
        page, batches = next(pages), iter(pager.Loader(ds, 10, device=sys.argv[2]))
        next(batches)
        running = threading.Event()
        def train():
            loader = pager.Loader(ds, 500, shuffle=True, device=sys.argv[2])
            while True:
                for _ in loader:
                    running.set()
        threading.Thread(target=train, daemon=True).start()
        running.wait()
    """
    assert run_python(code, path, device).stderr == ""


def test_a_forked_child_works_or_says_why_not_and_leaves_the_parent_whole(ds, path, device):
    code = """
        import os, sys, threading, numpy as np, pager, pytest
        ds, device = pager.open(sys.argv[1]), sys.argv[2]
        loader = pager.Loader(ds, 100, device=device)
        batches, pages = iter(loader), ds.pages(device=device)
        first, page = next(batches), next(pages)
        writer = pager.Writer(sys.argv[1] + "-more")
        writer.write(np.arange(5))
        ds._source.file(0).open().lock.acquire()  # as if another thread were mapping the file
        idle, taken = pager.Loader(ds, 999, device="cpu"), threading.Event()
        threading.Thread(target=lambda: idle._batchers.lock.acquire() and taken.set()).start()
        assert taken.wait(60)
        if child := os.fork():
            ds._source.file(0).open().lock.release()
        else:
            for use in (lambda: next(batches), lambda: next(pages), writer.commit):
                with pytest.raises(pager.PagerError, match="process"):
                    use()
            if device == "cuda":
                with pytest.raises(pager.DeviceError, match="spawn"):
                    ds.pages(device="cuda")
            own = ds.pages(device="cpu", transport="mmap")
            assert sum(page.rows for page in own) == len(ds[:]["y"]) == 5000
            assert len(list(pager.Loader(ds, 1000, shuffle="full", device="cpu"))) == 5
            assert len(list(idle)) == 6
            loader.close()
            del loader, batches, pages, page, writer
            os._exit(0) if device == "cuda" else sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        assert sum(int(batch["y"].sum()) for batch in [first, *batches]) == sum(range(5000))
        writer.close()
        assert len(pager.open(sys.argv[1] + "-more")) == 5
    """
    assert "Traceback" not in run_python(code, path, device).stderr


@pytest.mark.full
def test_importing_starts_no_cuda_and_imports_no_framework():
    code = """
        import sys, pager
        print(sorted({"cupy", "cuda", "torch", "jax"} & set(sys.modules)))
        print("libcuda" in open("/proc/self/maps").read())
    """
    assert run_python(code).stdout.split() == ["[]", "False"]


@pytest.mark.full
def test_the_collector_may_run_at_any_moment_of_importing_torch(path, device):
    """What it runs writes, reads and drops data, as another thread might too."""
    code = """
        import gc, sys, numpy as np, pager
        from pager import frameworks

        def use():
            ds = pager.write(sys.argv[1], np.arange(9), mode="overwrite")
            with pager.Loader(ds, 9, device=sys.argv[2]) as loader:
                assert len(next(iter(loader))["data"]) == 9

        def collecting(phase, _):
            assert not frameworks.torch_is_capturing() and not frameworks.process_group()
            torch = sys.modules.get("torch")
            names = {"Tensor", "cuda", "distributed"} & vars(torch).keys() if torch else None
            if names is not None and (stage := len(names)) not in stages:
                stages.add(stage)
                use()

        use()
        stages = set()
        gc.callbacks.append(collecting)
        import torch
        gc.callbacks.remove(collecting)
        print(sorted(stages))
    """
    done = run_python(code, path, device)
    assert done.stdout.startswith("[0, 1, ") and "Traceback" not in done.stderr


@pytest.mark.parametrize("closed", [False, True])
def test_pages_outlive_their_reader_and_their_dataset(path, data, device, closed):
    pages = pager.write(path, data, page_bytes="64KiB").pages(device=device)
    page = next(pages)
    if closed:
        pages.close()
        assert list(pages) == []
    del pages
    gc.collect()
    assert_same(page, rows_of(data, slice(PAGE_ROWS)))
