"""The thread that takes work off a loop, whatever happens to that loop."""

import functools
import gc
import itertools
import sys
import threading
import time
import weakref

import pytest
from lazy_device import eventually
from support import run_python

from pager.background import Helper


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "helping"]


def test_tasks_run_in_order_and_keep_their_errors():
    helper, done, go = Helper("helping"), [], threading.Event()
    works = go.wait, lambda: 1 / 0, lambda: done.append(1), lambda: done.append(2)
    _, failing, unwanted, last = map(helper.submit, works)
    unwanted.cancel()
    go.set()
    unwanted.wait(), last.wait()
    assert done == [2]
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            failing.wait()
    helper.submit(lambda: (time.sleep(0.05), done.append(3)))
    helper.stop()
    assert done == [2, 3] and not threads()


def test_it_keeps_nothing_of_finished_work_and_ends_when_it_is_dropped():
    helper, held = Helper("helping"), threading.Event()
    task, reference = helper.submit(held.set), weakref.ref(held)
    del held
    task.wait()
    assert reference() is None and threads()
    del helper
    eventually(lambda: not threads())


def test_work_that_gets_no_thread_is_done_only_once(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    helper, done = Helper("helping"), []
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        helper.submit(lambda: done.append(threading.current_thread().name)).wait()
    helper.submit(lambda: done.append(threading.current_thread().name)).wait()
    helper.stop()
    assert done == [threading.current_thread().name, "helping"]


def test_a_task_can_stop_its_own_helper():
    """The collector may close a loader in any thread."""
    helper = Helper("helping")
    helper.submit(int).wait()
    helper.submit(helper.stop).wait()
    eventually(lambda: not threads())


def test_ctrl_c_after_any_call_leaves_it_working():
    def interrupt(countdown, frame, event, argument):
        if event == "c_return" and not next(countdown):
            raise KeyboardInterrupt

    helper, done = Helper("helping"), []
    helper.submit(int).wait()
    gc.collect()
    for calls in itertools.count():
        try:
            sys.setprofile(functools.partial(interrupt, itertools.count(-calls)))
            helper.submit(int).wait()
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            helper.submit(functools.partial(done.append, calls)).wait()
    helper.stop()
    assert done == list(range(calls)) and calls >= 3


def test_a_fork_and_the_exit_find_it_busy():
    code = """
        import atexit, os, time
        from pager.background import Helper

        atexit.register(lambda: helper.submit(lambda: print("late")).wait())
        helper = Helper("helping")
        helper.submit(lambda: time.sleep(0.3))
        if not (child := os.fork()):
            helper.stop()
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        helper.submit(lambda: print("queued"))
    """
    assert run_python(code).stdout.split() == ["7", "queued", "late"]
