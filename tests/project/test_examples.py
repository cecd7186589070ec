"""The programs in docs/examples learn something, or give the answer that NumPy does."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from pictures import photo
from PIL import Image
from support import ROOT, saved, write_vecs

import pager

pytestmark = pytest.mark.full


def run(name, *arguments):
    command = [sys.executable, ROOT / "docs/examples" / name, *arguments]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # more would spin while other tests run
    done = subprocess.run(command, capture_output=True, text=True, timeout=250, env=one_thread)
    assert done.returncode == 0, done.stderr
    return done.stdout


def losses_of(name, *arguments):
    return [float(loss) for loss in re.findall(r"loss ([0-9.]+)", run(name, *arguments))]


def test_the_classifier_learns_and_resumes(tmp_path):
    options = ("--checkpoint", tmp_path / "checkpoint")
    (first,) = losses_of("classifier.py", "--epochs", "1", *options)
    second, third = losses_of("classifier.py", "--epochs", "3", *options)
    assert third < second < first / 2


def test_the_classifier_of_pictures_learns_a_rare_class(tmp_path, device):
    for label, (name, count) in enumerate([("red", 200), ("green", 60), ("blue", 15)]):
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        (folder / ".DS_Store").write_bytes(b"Bud1")
        tint = Image.new("RGB", (40, 30), tuple(255 * (np.arange(3) == label)))
        for number in range(count):
            picture = Image.blend(photo(40, 30, 1000 * label + number), tint, 0.4)
            picture.save(folder / f"{number}.JPEG", "JPEG" if number % 9 else "PNG")
    printed = run("pictures.py", tmp_path / "photos", "--size", "16")
    results = re.findall(r"(\w+): accuracy ([0-9.]+) on (\d+)", printed)
    counts = {name: int(count) for name, accuracy, count in results if float(accuracy) > 0.9}
    assert counts == {"blue": 3, "green": 12, "red": 40}


def test_the_graph_model_learns_from_looked_up_features(tmp_path):
    assert float(re.search(r"accuracy ([0-9.]+)", run("graph.py", tmp_path))[1]) > 0.9


def test_the_language_model_learns_both_corpora(tmp_path):
    """Documents start anywhere, and count up in one corpus and down in the other."""
    random = np.random.default_rng(0)
    for name, low, step in (("up", 0, 1), ("down", 40, -1)):
        lengths = random.integers(2, 60, 1500)
        rows = [low + (random.integers(40) + step * np.arange(count)) % 40 for count in lengths]
        tokens = np.concatenate(rows).astype(np.uint16)
        pager.write(tmp_path / name, pager.Ragged(tokens, np.append(0, lengths.cumsum())))
    losses = losses_of("language_model.py", tmp_path / "up", tmp_path / "down", "--steps", "100")
    assert min(losses[:2]) > 5 and max(losses[-2:]) < 0.1  # a loss across documents would be 0.12


def test_fine_tuning_learns_the_answers_alone(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    tokenizer = transformers.ByT5Tokenizer(extra_ids=0)  # of bytes, so it needs no file
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)
    for part in (tokenizer, transformers.LlamaForCausalLM(config)):
        part.save_pretrained(tmp_path / "model")
    prompts = map(str, np.random.default_rng(0).integers(10**5, 10**9, size=600))
    lines = [json.dumps({"prompt": text, "answer": "ab"[int(text[-1]) % 2]}) for text in prompts]
    (tmp_path / "examples").write_text("\n".join(lines))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    paths = (tmp_path / name for name in ("model", "examples", "out"))
    (loss,) = losses_of("fine_tuning.py", *paths, "--length", "48", "--learning-rate", "0.02")
    assert loss < 0.2  # guessing the answer gives 0.35, and a loss on the prompts over 1.5


@pytest.fixture(params=["pages", "images", "sparse"])
def points(request, tmp_path, device):
    """Integers in 5 blobs, and a function that runs an example on them in a part of their size."""
    random = np.random.default_rng(0)
    centres = random.integers(40, size=(5, 24)) * 5
    x = centres[random.integers(5, size=70_000)] + random.integers(9, size=(70_000, 24))
    source, memory = tmp_path / "points", "2MiB"
    if request.param == "pages":
        x += 1_000_000  # sums of plain squares would lose the variance
        pager.write(source, {"y": x[:, 0], "x": x.astype(np.float32)}, page_bytes="300KiB")
    elif request.param == "images":
        source, memory = saved(tmp_path, x.astype(np.uint8).reshape(-1, 4, 6)), "8MiB"
    else:
        pager.write(source, scipy.sparse.csr_array(x), page_bytes="300KiB", compression="auto")

    def results(name, *more):
        run(name, source, "--memory", memory, "--device", device, "--out", tmp_path / "out", *more)
        return np.load(tmp_path / "out.npz")

    return x.astype(np.float64), results


def test_moments(points):
    x, results = points
    got = results("moments.py")
    np.testing.assert_allclose(got["mean"], x.mean(0), rtol=1e-12)
    np.testing.assert_allclose(got["variance"], x.var(0), rtol=1e-9)


def test_kmeans(points):
    x, results = points
    got = results("kmeans.py", "--clusters", "3", "--iterations", "4")
    centres = x[np.arange(3) * len(x) // 3]
    for iteration in range(5):
        labels = np.square(x[:, None] - centres).sum(2).argmin(1)
        centres = np.stack([x[labels == n].mean(0) for n in range(3)]) if iteration < 4 else centres
    assert np.array_equal(got["labels"], labels)
    np.testing.assert_allclose(got["centres"], centres, rtol=1e-7, atol=0.01)


def test_neighbours(points, tmp_path):
    x, results = points
    queries = x[-37:] + 1
    file = write_vecs(tmp_path / "queries.fvecs", queries.astype(np.float32))
    got = results("neighbours.py", "--queries", file, "-k", "7")
    distances = np.stack([np.square(x - query).sum(1) for query in queries])
    assert np.array_equal(got["rows"], distances.argsort(1, kind="stable")[:, :7])
    assert np.array_equal(got["distances"], np.sort(distances)[:, :7])
