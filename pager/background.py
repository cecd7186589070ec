"""Work for another thread, which a loop hands over again and again.

An executor will not do. Its locks are written in Python, so Ctrl-C or a fork can leave one held for
good, and it refuses work once the main thread has ended.
"""

import os
import queue
import threading
import weakref
from collections.abc import Callable


class Task:
    def __init__(self, work: Callable[[], object]) -> None:
        self._work, self._error = [work], list[BaseException]()
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        try:
            self._work.pop()()
        except BaseException as error:
            self._error.append(error)
        finally:
            self._unfinished.release()
            del self  # or an error's traceback would keep this, which keeps the error

    def cancel(self) -> None:
        """Leave the work undone, unless it has begun."""
        self._work[:] = [lambda: None]

    def wait(self) -> None:
        """Wait for its end, and raise its error if it had one."""
        with self._unfinished:
            if self._error:
                raise self._error[0]


class Helper:
    """A thread that runs tasks in order. It starts with the first, and ends with this object."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._tasks: queue.SimpleQueue[Task | None] | None = None
        self._end: Callable[[], object] = lambda: None
        self._has_ended = False

    def submit(self, work: Callable[[], object]) -> Task:
        """The caller does the work itself if no thread can be had, as at the interpreter's exit."""
        if not self._has_ended and (tasks := self._tasks or self._start()):
            tasks.put(task := Task(work))
        else:
            work()
            (task := Task(lambda: None)).run()
        return task

    def stop(self) -> None:
        """Wait for the tasks that have been submitted, and end the thread."""
        self._end()

    def _start(self) -> "queue.SimpleQueue[Task | None] | None":
        tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        thread = threading.Thread(target=_serve, args=[tasks], name=self._name, daemon=True)
        self._end = weakref.finalize(self, _end, weakref.ref(self), os.getpid(), tasks, thread)
        try:
            thread.start()
        except RuntimeError:
            return None
        self._tasks = tasks
        return tasks


def _serve(tasks: "queue.SimpleQueue[Task | None]") -> None:
    while task := tasks.get():
        task.run()
        del task


def _end(
    helper: "weakref.ref[Helper]",
    pid: int,
    tasks: "queue.SimpleQueue[Task | None]",
    thread: threading.Thread,
) -> None:
    """The collector, which may run in any thread, finds no helper and so does not wait."""
    if living := helper():
        living._has_ended = True
    if os.getpid() == pid:
        tasks.put(None)
        if living and thread.is_alive() and thread is not threading.current_thread():
            thread.join()
