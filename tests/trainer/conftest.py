import importlib
import os
import unittest.mock

import pytest


@pytest.fixture
def tiny(no_fsync):
    """The module tiny.py. What the Trainer puts in the environment does not outlast the test."""
    with unittest.mock.patch.dict(os.environ, HF_HUB_DISABLE_TELEMETRY="1"):
        pytest.importorskip("transformers")
        yield importlib.import_module("tiny")
