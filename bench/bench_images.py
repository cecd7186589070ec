"""JPEGs with random crops to 224 and flips, in batches of 256: shuffled and cached."""

import itertools
import shutil
import statistics
import time

import numpy as np
import pytest
import torch
from corpus import make_cached
from jobs.resnet import training_step
from measure import busy_seconds, confined, timed, verdict
from photos import BATCH_ROWS, Photos, decoding_alone
from readers import consume

import pager
from pager.linux import usable_cores

CORES = 3


@pytest.fixture(scope="module")
def photos(corpus, results):
    made = Photos(corpus.folder / "images", 25_600 if corpus.on_gpu else 5120)
    results.note(f"{len(made.ds):,} JPEGs of {made.mean_bytes / 1000:.0f} kB")
    yield made
    shutil.rmtree(corpus.folder / "images")


def forever(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def wait_for_gpu():
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def rate(batches, count, step=lambda batch: None, rounds=3):
    """Return the median of images per second, and the cores that this process took for it."""

    def run():
        for batch in itertools.islice(batches, count):
            step(batch)
        wait_for_gpu()

    run()
    busy, seconds = busy_seconds(), [timed(run) for _ in range(rounds)]
    return count * BATCH_ROWS / statistics.median(seconds), (busy_seconds() - busy) / sum(seconds)


def test_on_the_gpu(results, photos, gpu):
    with confined(CORES), photos.loader() as loader:
        ours, cores = rate(forever(loader), 100)
        ceiling, setting = decoding_alone(photos.files)
    workers = usable_cores()
    peer = iter(photos.data_loader(workers, pin=True))
    theirs, _ = rate(peer, 2 * workers, lambda batch: batch[0].cuda(non_blocking=True), rounds=2)
    results.note(
        f"images on {CORES} cores: {ours:,.0f}/s with {cores:.1f} busy; "
        f"{ours / theirs:.1f} of DataLoader on {workers} at {theirs:,.0f}"
        f"{verdict(ours >= 3 * theirs, 3)}; {ours / ceiling:.2f} of nvImageCodec alone at "
        f"{ceiling:,.0f} (decoders and threads: {setting}){verdict(ours >= 0.75 * ceiling, 0.75)}"
    )


def test_beside_a_loop_that_holds_the_gil(results, photos):
    """Each step takes as long as decoding a batch does, so at best the loader loses nothing."""

    def step(batch):
        until = time.perf_counter() + BATCH_ROWS / alone
        while time.perf_counter() < until:
            pass

    with confined(CORES), photos.loader() as loader:
        batches = forever(loader)
        count = 50 if next(batches)["image"].is_cuda else 4
        alone, _ = rate(batches, count, rounds=1)
        beside, _ = rate(batches, count, step, rounds=2)
    results.note(f"images beside a loop that holds the GIL: {beside / alone:.2f} of those alone")


def test_resnet(results, photos, gpu):
    step = training_step(torch.device("cuda"))
    with confined(CORES), photos.loader() as loader:
        batches = forever(loader)
        model, _ = rate(itertools.repeat(next(batches)), 30, step)
        alone, _ = rate(batches, 60, rounds=2)
        both, cores = rate(batches, 60, step)
    share = both / min(model, alone)
    results.note(
        f"ResNet-18 on {CORES} cores: {both:,.0f} images/s with {cores:.1f} busy; the model alone "
        f"{model:,.0f}, the loader alone {alone:,.0f}; {share:.2f} of the slower"
        f"{verdict(share >= 0.9, 0.9)}"
    )


def test_on_the_cpu(results, photos):
    """The two take turns, since a shared machine drifts by more than they differ."""
    pytest.importorskip("torchvision")
    with confined(CORES), photos.loader(device="cpu") as loader:
        cores = usable_cores()
        feeds = forever(loader), iter(photos.data_loader(cores, pin=False))
        turns = [[rate(batches, 5 * cores, rounds=1)[0] for batches in feeds] for _ in range(3)]
    ours, theirs = np.median(turns, axis=0)
    results.note(
        f"images on the CPU device, {cores} cores: {ours:,.0f}/s; {ours / theirs:.2f} of "
        f"DataLoader at {theirs:,.0f}{verdict(ours >= theirs, 1)}"
    )


def test_a_text_id(benchmark, results, corpus):
    x = corpus.raw[: len(corpus.raw) // 3072 * 3072].reshape(-1, 3072)
    ids = [f"{row:020}" for row in range(len(x))]
    pager.write(folder := corpus.folder / "ids", {"x": x, "id": ids})
    ds = pager.open(make_cached(folder))
    options = {"shuffle": True, "framework": "torch"}
    with (
        confined(CORES),
        pager.Loader(ds, 8192, **options) as loader,
        pager.Loader(ds.select("x"), 8192, **options) as plain,
    ):

        def without():
            consume(plain.__iter__, corpus.on_gpu)
            return x.nbytes / timed(consume, plain.__iter__, corpus.on_gpu)

        def read():
            consume(loader.__iter__, corpus.on_gpu)

        for _ in range(2):  # after which the files are pinned
            without(), read()
        ceiling = "the rows without it", without
        results.run(
            benchmark, "with a text id", x.nbytes, read, rounds=3, ceiling=ceiling, target=0.8
        )
    for batch in pager.Loader(ds, 8192, shuffle=True, index="i"):
        assert np.array_equal(np.array(batch["id"], np.int64), batch["i"].tolist())
    shutil.rmtree(folder)
