"""The programs in docs/examples learn something."""

import re
import subprocess
import sys

from support import ROOT


def losses_of(name, *arguments):
    command = [sys.executable, ROOT / "docs/examples" / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=250)
    assert done.returncode == 0, done.stderr
    return [float(loss) for loss in re.findall(r"loss ([0-9.]+)", done.stdout)]


def test_the_classifier_learns_and_resumes(tmp_path):
    options = ("--checkpoint", tmp_path / "checkpoint")
    (first,) = losses_of("classifier.py", "--epochs", "1", *options)
    second, third = losses_of("classifier.py", "--epochs", "3", *options)
    assert third < second < first / 2


def test_the_language_model_learns(shared):
    tokens = shared / "corpus/tokens/shakespeare_char_val.bin"
    first, *_, last = losses_of("language_model.py", tokens, "--steps", "100")
    assert first > 4 and last < 3  # single letters' frequencies give 3.3
