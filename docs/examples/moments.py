"""The mean and the variance of each column, in one pass.

python moments.py DATASET [--field x] [--memory 1GiB]
"""

import argparse
from typing import Any

from blocks import Blocks, blocks_of, module_of, parse, report


def moments(blocks: Blocks) -> tuple[Any, Any]:
    """Each block's own are merged in, which keeps its precision where the mean is far from 0."""
    count, mean, squares = 0, 0.0, 0.0
    for x in blocks():
        ones = module_of(x).ones(len(x))  # a product is far quicker than sum(axis=0) on a GPU
        centre = ones @ x / len(x)
        x = x - centre
        x *= x
        shift, share = centre - mean, len(x) / (count + len(x))
        squares += ones @ x + shift * shift * (count * share)
        count, mean = count + len(x), mean + shift * share
    return mean, squares / count


if __name__ == "__main__":
    ds, options, arguments = parse(argparse.ArgumentParser(description=__doc__))
    mean, variance = moments(blocks_of(ds, "float64", **options))
    report(arguments.out, mean=mean, variance=variance)
