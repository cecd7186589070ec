"""Whole jobs on four cores: steps per second with gpu-pager, with a peer, and with no loader.

With -s, each figure is printed as it is measured. jobs/job.py says what a job consists of.
"""

import contextlib
import dataclasses
import gc
import itertools
import math
import pathlib
import statistics
import tempfile
import time
import traceback

import pytest
import report
import torch
from jobs.autoencoder import Autoencoder
from jobs.feeds import AHEAD
from jobs.gpt import Gpt
from jobs.graph import Graph
from jobs.kmeans import KMeans
from jobs.recommender import Recommender
from jobs.resnet import ResNet
from measure import busy_seconds, confined
from readers import synchronize

JOBS = [Autoencoder, Gpt, ResNet, Recommender, KMeans, Graph]
CORES, ROUNDS = 4, 3
# In seconds on a GPU. The CPU device only shows that the jobs work, and takes a tenth of these.
ROUND, TRIAL, LEAD_IN, LEAST_WARM_UP, MOST_WARM_UP = 0.7, 0.3, 0.1, 1.5, 4.0
WARM_EPOCHS = 3  # files are pinned during the second
CHECKED_STEPS = 50  # of a job that has no `epoch_steps`


class Running:
    """A feed that has been started, with the job's step behind it."""

    def __init__(self, job, feed, on_gpu):
        self.job, self.batches, self.on_gpu, self.taken = job, feed(), on_gpu, 0
        self.scale = 1 if on_gpu else 0.1

    def close(self):
        self.batches.close()

    def take(self, count):
        self.taken += count
        return itertools.islice(self.batches, count)

    def skip(self, count):
        for _ in self.take(count):
            pass

    def run(self, seconds, most_steps=math.inf, trains=True):
        """Take steps for so long, and wait for the device to finish them."""
        waits, loss, clock = [], 0.0, time.perf_counter
        synchronize(self.on_gpu)
        busy, began = busy_seconds(), clock()
        while (asked := clock()) < began + seconds * self.scale or not waits:
            batch = next(self.batches)
            waits.append(clock() - asked)
            if trains:
                loss = self.job.step(batch)
            if len(waits) >= most_steps:
                break
        synchronize(self.on_gpu)
        took = clock() - began
        self.taken += len(waits)
        assert math.isfinite(loss), f"the loss is {float(loss)}"
        return {
            "speed": len(waits) / took,
            "cores": (busy_seconds() - busy) / took,
            "next_median": statistics.median(waits),
            "next_mean": statistics.fmean(waits),
            "next_longest": max(waits),
        }

    def measure(self, seconds, trains=True):
        """Untimed steps come first, which use up the lead that the feed has gained while idle."""
        self.run(LEAD_IN, trains=trains)
        before = self.job.reader.stats.wait_seconds
        measured = self.run(seconds, trains=trains)
        return measured | {"wait_seconds": self.job.reader.stats.wait_seconds - before}


class Comparison:
    """Measures all feeds of one job. Leaving `stack` ends them."""

    def __init__(self, job, on_gpu, stack, say):
        self.job, self.on_gpu, self.stack, self.say = job, on_gpu, stack, say
        self.trials, self.failures = {}, []

    def start(self, feed):
        return self.stack.enter_context(contextlib.closing(Running(self.job, feed, self.on_gpu)))

    @contextlib.contextmanager
    def tolerating_failure(self, name):
        """The test fails at its end, when the other feeds have been measured."""
        try:
            yield
        except ModuleNotFoundError as error:
            self.say(f"{name} is skipped: {error}")
        except Exception:
            self.failures.append(name)
            self.say(f"{name} FAILED\n{traceback.format_exc(-4)}")

    def trial(self, name, feed, warm_up):
        """Check a feed and measure it briefly. Return it, or None if it fails or is missing."""
        with self.tolerating_failure(name), contextlib.ExitStack() as on_failure:
            on_failure.callback((running := self.start(feed)).close)
            self.job.check(running.take(4))
            running.skip(3 * AHEAD)  # by when it has allocated its buffers
            running.run(warm_up)
            self.trials[name] = running.run(TRIAL)
            self.say(f"trial of {name}: {report.describe_round(self.trials[name])}")
            on_failure.pop_all()
            return running
        return None

    def best_peer(self):
        """Return its name and its feed, which stays running. The others are ended."""
        best, chosen = None, None
        for name, feed in self.job.peers().items():
            if not (running := self.trial(name, feed, LEAD_IN)):
                continue
            if not chosen or self.trials[name]["speed"] > self.trials[best]["speed"]:
                best, chosen, running = name, running, chosen
            if running:
                running.close()
        return best, chosen

    def warm_pager(self):
        """It trains meanwhile, because the loop's speed decides whether files are pinned."""
        ours = self.start(self.job.with_pager)
        ours.run(0)
        if steps := WARM_EPOCHS * self.job.epoch_steps:
            self.say(f"first epochs: {report.describe_round(ours.run(MOST_WARM_UP, steps))}")
        else:
            ours.run(LEAST_WARM_UP)
        ours.run(TRIAL)  # short epochs end before the files are pinned
        return ours

    def check(self, ours):
        """The loader that was timed gives one more whole epoch, by the route that it took then."""
        if steps := self.job.epoch_steps:
            ours.skip(-ours.taken % steps)
        self.job.check(ours.take(steps or CHECKED_STEPS))

    def take_turns(self, feeds, peer_name, link):
        """Return the rounds of each feed, and the link's speeds. A peer that fails drops out."""
        rounds, links = {role: [] for role in feeds}, []
        gc.collect()
        for number in range(ROUNDS):
            roles = list(feeds)
            for role in roles[number:] + roles[:number]:
                is_peer = role == "peer"
                with self.tolerating_failure(peer_name) if is_peer else contextlib.nullcontext():
                    rounds[role].append(measured := feeds[role].measure(ROUND))
                    self.say(f"round {number + 1}, {role}: {report.describe_round(measured)}")
                if len(rounds[role]) <= number:
                    del rounds[role], feeds[role]
            if link:
                time.sleep(0.05)  # the last feed is still reading ahead
                links.append(link[1]() / self.job.step_bytes)
        return rounds, links

    def measure(self, link):
        job, resident = self.job, self.start(self.job.on_device)
        resident.run(0)  # loads the step's kernels
        self.say(f"on the device: {report.describe_round(resident.measure(LEAD_IN))}")
        peer_name, peer = self.best_peer()
        ours = self.warm_pager()
        feeds = {"pager": ours, "device": resident} | ({"peer": peer} if peer else {})
        rounds, links = self.take_turns(feeds, peer_name, link)
        stats = job.reader.stats
        self.say(str(stats).replace("\n", "; "))
        alone = {"pager": ours.measure(2 * LEAD_IN, trains=False)}
        if "peer" in feeds:
            with self.tolerating_failure(peer_name):
                alone["peer"] = peer.measure(2 * LEAD_IN, trains=False)
        self.check(ours)
        return {
            "name": job.name,
            "is_tiny": not self.on_gpu,
            "peer": peer_name if "peer" in feeds else None,
            "rounds": rounds,
            "alone": alone,
            "limits": ({link[0]: statistics.median(links)} if link else {}) | job.limits(),
            "stats": dataclasses.asdict(stats),
            "trials": self.trials,
        }


@contextlib.contextmanager
def one_torch_thread():
    """Peers bring threads of their own, and torch's would spin on the same cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@pytest.fixture
def job_folder(scratch, on_gpu):
    with tempfile.TemporaryDirectory(dir=scratch) as own:
        yield pathlib.Path(own)
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()


@pytest.mark.timeout(90)
@pytest.mark.parametrize("kind", JOBS, ids=lambda kind: kind.__name__)
def test_job(results, job_folder, link, on_gpu, kind):
    began = time.perf_counter()

    def say(text):
        print(f"\n{kind.name}, {time.perf_counter() - began:4.1f} s: {text}", end="", flush=True)

    torch.manual_seed(0)
    job = kind(job_folder, torch.device("cuda" if on_gpu else "cpu"))
    say("data and model are made")
    with confined(CORES), one_torch_thread(), job.reader, contextlib.ExitStack() as stack:
        comparison = Comparison(job, on_gpu, stack, say)
        results.jobs.append(record := comparison.measure(link))
        say(report.describe_job(record))
        for name, feed in job.variants().items():
            if running := comparison.trial(name, feed, 5 * LEAD_IN):
                running.close()
    assert not comparison.failures, "the other feeds were measured"
