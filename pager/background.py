"""Work for another thread, which still gets done while the interpreter is exiting."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


def submit(executor: ThreadPoolExecutor, work: Callable[[], object]) -> Future[object]:
    """Executors end with the main thread, so a loop in another one then does the work itself."""
    try:
        return executor.submit(work)
    except RuntimeError:
        done = Future[object]()
        done.set_result(work())
        return done


def in_a_thread(name: str, work: Callable[[], object]) -> Future[object]:
    """Start a thread that ends with this work."""
    executor = ThreadPoolExecutor(1, name)
    try:
        return submit(executor, work)
    finally:
        executor.shutdown(wait=False)
