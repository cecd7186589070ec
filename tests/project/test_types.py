"""A type checker catches a misspelt value or option, and takes all that the program does."""

import inspect
import re
import subprocess
import sys
import typing

import pytest
from support import ROOT

import pager
from pager import choices
from pager.formats.outside import FORMATS
from pager.ingest.kinds import KINDS
from pager.ingest.options import option_names
from pager.sinks import FRAMEWORKS
from pager.transfer.transport import TRANSPORTS
from pager.writer import MODES

PROGRAM = """
import pager

ds = pager.open("a.csv", cache="cache", sep=";", kinds={"id": "text"}, format="csv")
pager.convert("a.csv", "a", sep=";", compression="auto", mode="append")
pager.write("b", ds[:], page_bytes="1MiB", like=ds)
pager.Loader(ds, 8, shuffle="full", framework="torch", decode={"x": pager.Images(8, crop=None)})
pager.Loader(ds, 8, shuffle="ful")  # wrong
pager.Loader(ds, 8, framework="pytorch")  # wrong
pager.Loader(ds, 8, transport="map")  # wrong
pager.Loader(ds, 8, suffle=True)  # wrong
pager.Lookup(ds, framework="pytorch")  # wrong
pager.Images(8, crop="centre")  # wrong
pager.open("a.csv", seperator=";")  # wrong
pager.open("a", format="image")  # wrong
pager.open("a", kinds={"id": "str"})  # wrong
pager.convert("a.csv", "a", compresion="auto")  # wrong
pager.write("b", ds[:], mode="a")  # wrong
pager.Writer("b", compression="zstd")  # wrong
ds.pack(8, mode="bestfit")  # wrong
ds.pages(transport="map")  # wrong
pager.Lodaer(ds, 8)  # wrong
"""


@pytest.mark.full
def test_mypy_finds_just_the_mistakes(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program]
    printed = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
    wrong = {at for at, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program.py:(\d+): error", printed))) == wrong, printed


@pytest.mark.parametrize(
    ("literal", "values"),
    [
        (choices.Format, FORMATS),
        (choices.Kind, KINDS),
        (choices.Framework, FRAMEWORKS),
        (choices.TransportName, TRANSPORTS),
        (choices.WriteMode, MODES),
    ],
)
def test_the_values_are_those_of_the_program(literal, values):
    assert set(typing.get_args(literal)) == set(values)


def test_the_options_are_those_of_the_program():
    assert choices.SourceOptions.__optional_keys__ == option_names()
    assert {"path", *choices.WriterOptions.__optional_keys__} == set(
        inspect.signature(pager.Writer).parameters
    )
