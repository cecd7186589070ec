"""docs/examples/language_model.py learns both corpora of its mix."""

import numpy as np
import pytest
from test_examples import losses_of

import pager

pytestmark = pytest.mark.full


def test_the_language_model_learns(tmp_path):
    """Documents start anywhere, and count up in one corpus and down in the other."""
    random = np.random.default_rng(0)
    for name, low, step in (("up", 0, 1), ("down", 40, -1)):
        lengths = random.integers(2, 60, 1500)
        rows = [low + (random.integers(40) + step * np.arange(count)) % 40 for count in lengths]
        tokens = np.concatenate(rows).astype(np.uint16)
        pager.write(tmp_path / name, pager.Ragged(tokens, np.append(0, lengths.cumsum())))
    losses = losses_of("language_model.py", tmp_path / "up", tmp_path / "down", "--steps", "100")
    assert min(losses[:2]) > 5 and max(losses[-2:]) < 0.1  # a loss across documents would be 0.12
