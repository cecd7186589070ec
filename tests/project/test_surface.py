"""The public surface is the one in surface.txt, and docs/reference.md has all of it.

A line of surface.txt may gain an optional parameter, a choice or a command. Any other change to one
breaks the promise that programs keep working.
"""

import json
import re

import pytest
import surface
from support import ROOT, saved

from pager.probe import samples

PINNED = {
    title.removeprefix("# "): lines
    for title, *lines in map(str.splitlines, (ROOT / "tests/surface.txt").read_text().split("\n\n"))
}
REFERENCE = (ROOT / "docs/reference.md").read_text()


def spans(text):
    return set(re.findall(r"`([^`]+)`", text.replace('"', "'")))


@pytest.mark.parametrize("title", sorted({*surface.SECTIONS, *PINNED}))
def test_it_is_as_pinned(title):
    if title in surface.EXTRAS:
        pytest.importorskip(title.removeprefix("pager."))
    assert list(surface.SECTIONS[title]()) == PINNED[title]


@pytest.mark.parametrize("module", surface.MODULES)
def test_the_reference_has_each_name_and_signature(module):
    """A member counts only under the same heading as its class."""
    chapter = REFERENCE.partition(f"\n## `{module}`\n")[2].partition("\n## ")[0]
    sections, owners, missing = list(map(spans, chapter.split("\n### "))), {}, []
    for line in PINNED[module]:
        name, member, parameters = re.match(r"(\w+)(\.\w+)?(\(.*\))?", line).groups("")
        owner = owners.setdefault(name, name + parameters)
        wanted = {owner, member + parameters} if member else {owner}
        is_exempt = member.startswith(".__") or f"{module}.{name}" in surface.MODULES
        if not (is_exempt or any(wanted <= section for section in sections)):
            missing.append(line)
    assert missing == []


def test_the_reference_has_each_option_and_command():
    options = re.findall(r"(?:^|, )(\w+)", "\n".join(PINNED["options of sources"]), re.M)
    commands = re.findall(r"^\w+", "\n".join(PINNED["command line"]), re.M)
    assert {"sep", "like", "scan"} <= {*options, *commands} <= spans(REFERENCE)


def check_keys(found, expected):
    assert sorted(found) == sorted(expected.split())
    assert set(found) <= spans(REFERENCE.partition("\n## Command line")[2])


def test_the_keys_of_info(run, ds, path, data, tmp_path):
    for source, own in [
        (path, "format_version stored_bytes pages"),
        (saved(tmp_path, data["x"]), "in_place"),
    ]:
        report = json.loads(run("info", source, "--json"))
        check_keys(report, f"path rows nbytes files fields attrs {own}")
        field, *_ = report["fields"].values()
        check_keys(field, "kind dtype shape categories attrs encoding ratio")


def test_the_keys_of_scan(run, ds, path, device):
    report = json.loads(run("scan", path, "--json", "--device", device))
    for line in PINNED["pager"]:
        if line.startswith("Stats."):
            del report[line.removeprefix("Stats.")]
    check_keys(report, "nbytes seconds bytes_per_second batch_size epochs")
    (epoch,) = report["epochs"]
    check_keys(epoch, "nbytes seconds bytes_per_second first_batch_seconds cores ceiling")
    check_keys(epoch["ceiling"], "bytes_per_second limit")


def test_the_keys_of_doctor(run, ds, path, device, monkeypatch):
    monkeypatch.setattr(samples, "SCRATCH_BYTES", 1)
    report = json.loads(run("doctor", path, "--json", "--device", device))
    check_keys(
        report, "path device gpu gpu_problem cores available_ram bytes_per_second transports expect"
    )
    check_keys(report["gpu"] or (), "name memory driver_version" * (device == "cuda"))
    check_keys(report["bytes_per_second"], "link disk disk_shuffled page_cache")
    check_keys(report["transports"]["auto"], "works reason")
    check_keys(report["expect"], "cached cold cold_shuffled")
    check_keys(report["expect"]["cached"], "bytes_per_second limit")
