"""Timing, and the table that sets each case beside its ceiling from the same run."""

import statistics
import time


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


class Results:
    def __init__(self):
        self._speeds, self._ceilings, self._notes = {}, {}, []

    def run(self, benchmark, name, nbytes, function, *, rounds, ceiling, target=None, warm=True):
        """Time a case. Shared machines drift, so its ceiling is measured before every round.

        `ceiling` is None, or a name and a function that returns bytes per second.

        A loader reads on into its next epoch. That must neither slow the ceiling down nor give a
        round a head start, so with `warm` there is a pause, and an untimed pass before each round.
        """
        beside = []

        def setup():
            time.sleep(0.1)
            if ceiling:
                beside.append(ceiling[1]())
                time.sleep(0.1)  # the ceiling may be a loader too
            if warm:
                function()

        benchmark.pedantic(function, setup=setup, rounds=rounds)
        self._speeds[name] = [nbytes / seconds for seconds in benchmark.stats.stats.data]
        if ceiling:
            self._ceilings[name] = ceiling[0], statistics.median(beside), target
        print(f"\n{self._line(name)}")  # with -s, a run that is cut short still shows its figures

    def note(self, text):
        self._notes.append(text)
        print(f"\n{text}")

    def compare(self, name, peer, target=1.0):
        if name in self._speeds and peer in self._speeds:
            ratio = self._median(name) / self._median(peer)
            self.note(f"{name}: {ratio:.2f} of {peer}{_verdict(ratio, target)}")

    def _median(self, name):
        return statistics.median(self._speeds[name])

    def _line(self, name):
        speeds = self._speeds[name]
        spread = f"({min(speeds) / 1e9:.2f} to {max(speeds) / 1e9:.2f})"
        line = f"{name:<32}{self._median(name) / 1e9:6.2f} GB/s {spread:<17}"
        if name in self._ceilings:
            other, speed, target = self._ceilings[name]
            ratio = self._median(name) / speed
            line += f" {ratio:.3f} of {other} at {speed / 1e9:.2f}{_verdict(ratio, target)}"
        return line.rstrip()

    def lines(self):
        return [*map(self._line, self._speeds), *self._notes]


def verdict(met, target):
    return "" if met else f"  MISSED {target}"


def _verdict(ratio, target):
    return verdict(ratio >= target, f"{target:.2f}") if target else ""
