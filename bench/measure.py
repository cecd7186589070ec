"""Timing, and the record that sets each case beside its ceiling from the same run."""

import contextlib
import multiprocessing
import os
import pathlib
import resource
import statistics
import time


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def busy_seconds():
    """Of all cores, for this process and its workers."""
    ticks = 0
    for worker in multiprocessing.active_children():
        words = pathlib.Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()
        ticks += int(words[11]) + int(words[12])
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def disk_reads():
    """The blocks that this process has read from storage."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


@contextlib.contextmanager
def confined(cores):
    """Keep all threads of this process on so many cores."""

    def allow(allowed):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), allowed)

    before = os.sched_getaffinity(0)
    allow(sorted(before)[:cores])
    try:
        yield
    finally:
        allow(before)


class Results:
    def __init__(self):
        self.cases, self.jobs, self.notes = {}, [], []

    def run(
        self, benchmark, name, nbytes, function, *, rounds, ceiling, target=None, warm=True, **more
    ):
        """Time a case. Shared machines drift, so its ceiling is measured before every round.

        `nbytes` is None if the function returns the bytes that it moved. `ceiling` is None, or a
        name and a function that returns bytes per second. `more` goes into the record.

        A loader reads on into its next epoch. That must neither slow the ceiling down nor give a
        round a head start, so with `warm` there is a pause, and an untimed pass before each round.
        """
        beside, speeds, cores = [], [], []

        def setup():
            time.sleep(0.08)
            if ceiling:
                beside.append(ceiling[1]())
                time.sleep(0.05)  # it may be a loader too
            if warm:
                function()

        def measured():
            busy, began = busy_seconds(), time.perf_counter()
            moved = function()
            seconds = time.perf_counter() - began
            cores.append((busy_seconds() - busy) / seconds)
            speeds.append((nbytes or moved) / seconds)

        benchmark.pedantic(measured, setup=setup, rounds=rounds)
        limit = ceiling and {"name": ceiling[0], "speed": statistics.median(beside)}
        self.add(name, speeds, cores=statistics.median(cores), ceiling=limit, target=target, **more)

    def add(self, name, speeds, **more):
        self.cases[name] = {"name": name, "speeds": speeds, **more}
        print(f"\n{self.line(name)}")  # with -s, a run that is cut short still shows its figures

    def note(self, text):
        self.notes.append(text)
        print(f"\n{text}")

    def compare(self, name, peer, target=1.0):
        if name in self.cases and peer in self.cases:
            ratio = self.median(name) / self.median(peer)
            self.note(f"{name}: {ratio:.2f} of {peer}{_verdict(ratio, target)}")

    def median(self, name):
        return statistics.median(self.cases[name]["speeds"])

    def line(self, name):
        case = self.cases[name]
        spread = f"({min(case['speeds']) / 1e9:.2f} to {max(case['speeds']) / 1e9:.2f})"
        line = f"{name:<48}{self.median(name) / 1e9:6.2f} GB/s {spread:<17}"
        if "cores" in case:
            line += f" {case['cores']:4.1f} cores"
            line += f", {self.median(name) / 1e9 / max(case['cores'], 0.01):5.1f} GB per CPU second"
        if limit := case.get("ceiling"):
            ratio = self.median(name) / limit["speed"]
            line += f", {ratio:.3f} of {limit['name']} at {limit['speed'] / 1e9:.2f}"
            line += _verdict(ratio, case["target"])
        return line.rstrip()


def verdict(met, target):
    return "" if met else f"  MISSED {target}"


def _verdict(ratio, target):
    return verdict(ratio >= target, f"{target:.2f}") if target else ""
