"""Timing, and the table that sets each case beside its ceiling from the same run."""

import statistics
import time


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


class Results:
    def __init__(self):
        self._speeds, self._against, self._notes = {}, {}, []

    def record(self, name, nbytes, seconds, against=None):
        """`against` maps the names of other cases to the target ratio, or to None."""
        self._speeds[name] = [nbytes / s for s in seconds]
        self._against[name] = against or {}

    def run(
        self, benchmark, name, nbytes, function, *, rounds, warm=True, setup=None, against=None
    ):
        benchmark.pedantic(function, setup=setup, rounds=rounds, warmup_rounds=int(warm))
        self.record(name, nbytes, benchmark.stats.stats.data, against)

    def speed(self, name):
        return statistics.median(self._speeds[name])

    def note(self, text):
        self._notes.append(text)

    def lines(self):
        for name, speeds in self._speeds.items():
            spread = f"({min(speeds) / 1e9:.2f} to {max(speeds) / 1e9:.2f})"
            line = f"{name:<38}{self.speed(name) / 1e9:6.2f} GB/s {spread:<17}"
            for other, target in self._against[name].items():
                if other in self._speeds:
                    ratio = self.speed(name) / self.speed(other)
                    line += f" {ratio:.3f} of {other}"
                    line += f" (MISSED {target});" if target and ratio < target else ";"
            yield line.rstrip("; ")
        yield from self._notes
