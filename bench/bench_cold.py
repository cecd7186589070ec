"""Reading from a cold disk."""

import math

import pytest
import torch
from corpus import make_cold
from readers import consume, passes

import pager


@pytest.mark.parametrize(
    ("kind", "shuffle"), [("pages", False), ("Loader", False), ("torch Loader", True)]
)
def test_cold(benchmark, results, corpus, on_gpu, disk, kind, shuffle):
    path = corpus.dataset_path
    torch.zeros(1, device="cuda" if on_gpu else "cpu")  # starting torch is no part of reading

    def ceiling():
        speed = disk[1](math.inf)
        make_cold(path)
        return speed

    def start_pass(**more):
        return passes(kind, pager.open(path), **({"shuffle": True} | more if shuffle else {}))()

    results.run(
        benchmark,
        f"{'shuffle=True' if shuffle else kind}, auto, cold",
        corpus.nbytes,
        lambda: consume(start_pass, on_gpu),
        rounds=2,
        warm=False,
        ceiling=(disk[0], ceiling),
        target=0.80 if shuffle else 0.90,
    )
    corpus.check(start_pass(index="i"))
