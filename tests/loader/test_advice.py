"""The one change that `loader.stats` names."""

import pytest

import pager
from pager.loader.advice import Situation, advise
from pager.sizes import GiB, MiB

CASE = Situation(nbytes=40 * GiB, batch_bytes=8 * MiB, fields=2)


@pytest.mark.parametrize(
    ("limit", "facts", "stats", "advice"),
    [
        ("decoder", {}, {}, "smaller pictures"),
        ("decoder", {}, {"device": "cpu"}, "decode on a GPU"),
        ("link", {"fits_on_gpu": True, "nbytes": GiB}, {}, "memory above 2.0 GiB"),
        ("link", {"fits_on_gpu": True}, {"kept_bytes": 1}, "compression"),
        ("link", {"is_compressed": True}, {}, "select fewer fields"),
        ("host", {"is_remote": True}, {}, "cache="),
        ("host", {"is_computed": True}, {}, "pager.convert"),
        ("disk", {}, {}, 'transport="staged"'),
        ("disk", {"fits_in_ram": False}, {}, "compression"),
        ("disk", {"fits_in_ram": False, "shuffle": True, "fields": 9}, {}, "raise shuffle_bytes"),
        ("host", {"fields": 100}, {}, "stack"),
        ("host", {}, {}, 'transport="mmap"'),
        ("host", {}, {"dataset_epochs": {0: 5.0}}, "more cores"),
        ("host", {}, {"device": "cpu"}, "more cores"),
        ("host", {"shuffle": "full", "fits_in_ram": False}, {}, "shuffle=True"),
        ("host", {"has_strings": True}, {"pinned_bytes": 1}, "text and bytes"),
        ("host", {"batch_bytes": 4096}, {"pinned_bytes": 1}, "raise batch_size"),
    ],
)
def test_the_rules(limit, facts, stats, advice):
    usual = {"device": "cuda:0", "transport": "staged", "dataset_epochs": {0: 0.5}}
    assert advice in advise(pager.Stats(limit=limit, **usual | stats), CASE._replace(**facts))


def test_a_loader_describes_its_own_case(ds, device):
    loader = pager.Loader(ds, 1000, device=device, shuffle="full")
    assert loader.stats.advice is None
    list(loader)
    loader._stats.limit = "host"
    want = "use shuffle=True" if device == "cpu" else "keep the rows on the GPU"
    assert f"to be faster: {want}" in str(loader.stats)
    loader._stats.limit = "loop"
    assert loader.stats.advice is None
