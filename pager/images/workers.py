"""Processes that decode with Pillow.

Threads would need the GIL several times for each picture, and a training loop holds it. The loop's
own thread hands out tasks and takes their verdicts, as it does with the pump. Workers are new
programs, so they inherit no CUDA state and do not import the user's script.
"""

import collections
import dataclasses
import importlib.util
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Sequence
from multiprocessing.connection import Connection

from .. import linux
from ..errors import PagerError
from ..sizes import MiB
from .tasks import Task, Verdict

# An empty module takes the place of `pager`, whose import would triple a worker's time to start.
_PROGRAM = f"""
import sys
sys.modules["pager"] = package = type(sys)("pager")
package.__path__ = [{os.path.dirname(os.path.dirname(__file__))!r}]
from pager.images.worker import serve
serve(int(sys.argv[1]))
"""
_SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would give each picture's memory back, and page faults then take a fifth of the time.
    "MALLOC_MMAP_THRESHOLD_": str(32 * MiB),
    "MALLOC_TRIM_THRESHOLD_": str(64 * MiB),
}


def check_pillow() -> None:
    if importlib.util.find_spec("PIL") is None:
        raise ModuleNotFoundError(
            "decode= needs Pillow; install it with: pip install 'gpu-pager[images]'", name="PIL"
        )


@dataclasses.dataclass
class Ticket:
    """Stands for a task that has been sent."""

    task: Task
    worker: "Worker"
    verdict: Verdict | None = None

    def wait(self) -> Verdict:
        while self.verdict is None:
            self.worker.take_verdict()
        return self.verdict


class Worker:
    """One process, which runs its tasks in order. It can read and write the files `fds`."""

    def __init__(self, fds: Sequence[int]) -> None:
        ends = (linux.above_standard_streams(end.detach()) for end in socket.socketpair())
        self._connection: Connection[Task, Verdict] = Connection(next(ends))
        theirs: Connection[Verdict, Task] = Connection(next(ends))
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *fds],
                env=os.environ | _SETTINGS | {"PYTHONPATH": path},
                process_group=0,  # Ctrl-C is for the loop, which may want to go on
            )
        self._tickets: collections.deque[weakref.ref[Ticket]] = collections.deque()
        self.close = weakref.finalize(self, _end, os.getpid(), self._process)

    def send(self, task: Task) -> Ticket:
        try:
            self._connection.send(task)
        except ConnectionError:
            raise self._ended_error() from None
        self._tickets.append(weakref.ref(ticket := Ticket(task, self)))
        return ticket

    def take_verdict(self) -> None:
        try:
            verdict = self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._ended_error() from None
        if ticket := self._tickets.popleft()():
            ticket.verdict = verdict

    def _ended_error(self) -> PagerError:
        status = self._process.wait()
        cause = ", as when the machine runs out of memory" * (status == -signal.SIGKILL)
        return PagerError(f"a process that decodes pictures has ended with status {status}{cause}")


def _end(owner: int, process: "subprocess.Popen[bytes]") -> None:
    if os.getpid() == owner:
        process.kill()
        process.wait()


class Workers:
    """Up to `limit` workers, each of which is started when it is first needed."""

    def __init__(self, limit: int, fds: Sequence[int]) -> None:
        self.limit, self._fds = limit, fds
        self._started: list[Worker] = []

    def send(self, tasks: Sequence[Task]) -> list[Ticket]:
        """Give each task to another worker."""
        while len(self._started) < len(tasks):
            self._started.append(Worker(self._fds))
        return [worker.send(task) for worker, task in zip(self._started, tasks, strict=False)]

    def close(self) -> None:
        while self._started:
            self._started.pop().close()
