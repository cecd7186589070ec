"""Calls that go on working, but hardly do what their author meant, give a warning."""

import socket
import subprocess

import numpy as np
import pytest
from support import ROOT, python_command

import pager

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("value", [[0], "renamed", np.float16, slice(2)], ids=repr)
def test_select_says_that_it_ignores_the_values_of_a_dict(ds, value):
    with pytest.warns(RuntimeWarning, match="only the keys.*fields=") as caught:
        assert ds.select({"x": value}).fields == {"x": ds.fields["x"]}
    assert caught[0].filename == __file__


def test_select_takes_the_fields_of_another_dataset_quietly(ds):
    assert list(ds.select(ds.select(["y", "x"]).fields).fields) == ["y", "x"]


@pytest.mark.parametrize(
    ("rows", "length", "stride", "dropped"),
    [
        (np.arange(5000) // 45 % 2 == 0, 64, None, "2,520 of 2,520"),
        (np.r_[0:100, 200:5000:2], 50, 1, "2,400 of 2,500"),
        (np.random.default_rng(0).permutation(5000), 8, None, "5,000 of 5,000"),
        (slice(None), 5001, None, "5,000 of 5,000"),
        (slice(None), 2501, None, None),
        (slice(None), 2, 1000, None),
        (np.arange(5000) // 45 % 2 == 0, 40, None, None),
        (slice(0), 4, None, None),
    ],
)
def test_windows_that_drop_most_rows(ds, rows, length, stride, dropped):
    if dropped is None:
        assert len(ds.subset(rows).windows(length, stride=stride)) <= len(ds.subset(rows))
        return
    with pytest.warns(RuntimeWarning, match=f"drop {dropped} rows.*Lower length") as caught:
        ds.subset(rows).windows(length, stride=stride)
    assert caught[0].filename == __file__


def test_jax_processes_that_would_all_get_the_same_batches(path):
    pytest.importorskip("jax")
    pager.write(path, np.arange(8, dtype=np.int32))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    code = """
        import os, sys, warnings
        os.environ["JAX_PLATFORMS"] = "cpu"
        import jax, pager
        address, rank = sys.argv[2], int(sys.argv[3])
        jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
        remedy = {"rank": jax.process_index(), "world_size": jax.process_count()}
        for options in ({"framework": "jax"}, {}, remedy, {"world_size": 1}):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                loader = pager.Loader(pager.open(sys.argv[1]), 2, device="cpu", **options)
                batches = len([*loader, *loader])
            print("seen", batches, sum("same batches" in str(w.message) for w in caught))
    """
    commands = [python_command(code, path, address, rank) for rank in "01"]
    running = [subprocess.Popen(c, stdout=subprocess.PIPE, text=True, cwd=ROOT) for c in commands]
    for process in running:
        lines = process.communicate(timeout=200)[0].splitlines()
        seen = [line.removeprefix("seen ") for line in lines if line.startswith("seen ")]
        assert seen == ["8 1", "8 1", "4 0", "8 0"]
