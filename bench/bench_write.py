"""The writer, against a plain write and fsync. The files stay for the other benchmarks."""

import os
import shutil

from measure import timed

import pager


def test_writer(benchmark, results, corpus):
    dataset, plain = corpus.folder / "dataset", corpus.folder / "plain"

    def ceiling():
        shutil.rmtree(dataset, ignore_errors=True)
        plain.unlink(missing_ok=True)
        os.sync()
        return corpus.nbytes / timed(corpus.write_plain, plain)

    results.run(
        benchmark,
        "Writer",
        corpus.nbytes,
        lambda: corpus.write_dataset(dataset),
        rounds=2,
        warm=False,
        ceiling=("write and fsync", ceiling),
        target=0.80,
    )
    corpus.check(pager.open(dataset).pages())
