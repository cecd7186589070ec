"""Work for another thread, which still gets done while the interpreter is exiting."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


def submit(executor: ThreadPoolExecutor, work: Callable[[], object]) -> Future[object]:
    """Executors end with the main thread, so a loop in another one then does the work itself."""
    wanted = [work]
    try:
        return executor.submit(lambda: wanted.pop()() if wanted else None)
    except RuntimeError:
        wanted.clear()  # an executor that could not start its thread still has it in its queue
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
