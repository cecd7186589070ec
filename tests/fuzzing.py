"""Runs seeded cases in a child process that has limits on its memory and on each case's time.

A target makes its samples in a folder, and returns a function `case(rng, folder)`. That writes a
damaged file and returns the things to try with it, by name. To repeat one case:

    python tests/fuzzing.py tests/formats/test_fuzz.py datasets FOLDER SEED SEED+1
"""

import collections
import copy
import faulthandler
import inspect
import json
import os
import pathlib
import random
import re
import resource
import runpy
import shutil
import subprocess
import sys
import traceback
import warnings

from support import ROOT

import pager

SECONDS = 60  # for a case that takes milliseconds
MEMORY_BYTES = 1 << 30  # beyond what the process has once its samples are made
EDGES = [0, 1, 2, 3, 7, 255, 4096, *(2**n + d for n in (16, 31, 32, 40, 60, 63) for d in (-1, 0))]


def number(rng, old=0):
    near = [old + 1, old - 1, old * 2, old // 2, old + 4096, old - 4096, old << rng.randrange(48)]
    return rng.choice(rng.choice([near, near, EDGES, EDGES, [-1, -(2**63), 2**64 - 1, 2**70]]))


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def _slots(value, room=9):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if room and isinstance(value[key], dict | list):
            yield from _slots(value[key], room - 1)


def mutate_document(rng, document, words=()):
    """Changes one value anywhere in it, mostly for one of the same type."""
    if not (slots := list(_slots(document))):
        return
    parent, key = rng.choice(slots)
    old, chance = parent[key], rng.random()
    if chance < 0.06:
        del parent[key]
    elif chance < 0.2:
        odd = [None, True, 1.5, float("nan"), "", "\x1b[2J\ud800", [], {}, [[]], [1] * 70, -1]
        parent[key] = rng.choice([*odd, {"a": nested(150)}, nested(150), nested(600)])
    elif isinstance(old, int):
        parent[key] = number(rng, old)
    elif isinstance(old, str):
        parent[key] = rng.choice([*words, old[:-1], old + "\0", "../" + old])
    elif isinstance(old, list):
        extra = json.loads(json.dumps(old[-1:]))
        parent[key] = rng.choice([old[1:], old[::-1], old + extra, [*old, number(rng)], [0, *old]])
    else:
        parent[key] = copy.copy(rng.choice([*words, 0, {}]))


def mutate_number(rng, raw, at, size):
    old = int.from_bytes(raw[at : at + size], "little")
    raw[at : at + size] = (number(rng, old) % 256**size).to_bytes(size, "little")


def mutate_bytes(rng, raw, words=(b"\0",)):
    raw = bytearray(raw)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, span = rng.randrange(min(len(raw), rng.choice([24, 1 << 30])) + 1), rng.randrange(9)
        match rng.randrange(7):
            case 0:
                raw[at : at + 1] = rng.randbytes(1)
            case 1:
                size = rng.choice([1, 4, 8])
                mutate_number(rng, raw, at - at % size, size)
            case 2:
                del raw[at : rng.choice([at + span, None])]
            case 3:
                raw[at:at] = raw[at : at + span] * rng.choice([1, 3, 300])
            case _:
                raw[at : at + rng.choice([0, span])] = rng.choice(words)
    return bytes(raw)


def fuzz(target, folder, cases):
    """Fails unless all ends in success or a `PagerError`. Counts each "ok" and message."""
    outcomes, faults, seed = collections.Counter(), {}, 0
    env = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "PYTHONPATH": str(ROOT)}
    while seed < cases and len(faults) < 20:
        arguments = inspect.getfile(target), target.__name__, folder / str(seed), seed, cases
        command = [sys.executable, __file__, *map(str, arguments)]
        child = subprocess.run(command, capture_output=True, text=True, errors="replace", env=env)
        assert child.stdout, child.stderr
        for seed, action, outcome, trace in map(json.loads, child.stdout.splitlines()):
            if trace:
                faults.setdefault(outcome, f"case {seed}, {action}: {trace}")
            elif outcome:
                outcomes[outcome] += 1
        if child.returncode:
            faults[seed] = f"case {seed}, {action}: exit {child.returncode}\n{child.stderr[:3000]}"
        seed += 1
    assert not faults, "\n".join(faults.values())
    return outcomes


def assert_reached(outcomes, *patterns):
    missed = [p for p in patterns if not any(re.search(p, outcome) for outcome in outcomes)]
    assert not missed, f"no case ends in {missed}"


def _limit_memory():
    status = pathlib.Path("/proc/self/status").read_text()
    limit = int(re.search(r"VmData:\s*(\d+)", status)[1]) * 1024 + MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MEMORY_BYTES, MEMORY_BYTES))


def _attempt(action):
    try:
        action()
    except pager.PagerError as error:
        return re.sub(r"/\S+|\d+", "#", str(error))[:300], None
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error)} {frame.filename} {frame.lineno}", traceback.format_exc(-5)[-2500:]
    return "ok", None


def _main(file, name, folder, start, stop):
    def report(*record):
        print(json.dumps(record), file=sys.__stdout__, flush=True)

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # each thread's stack counts
    warnings.simplefilter("ignore")
    faulthandler.enable()
    samples, work = pathlib.Path(folder, "samples"), pathlib.Path(folder, "case")
    samples.mkdir(parents=True)
    case = runpy.run_path(file)[name](samples)
    _limit_memory()
    for seed in range(int(start), int(stop)):
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        report(seed, "mutation", None, None)
        for label, action in case(random.Random(seed), work).items():
            report(seed, label, None, None)
            report(seed, label, *_attempt(action))
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    _main(*sys.argv[1:])
