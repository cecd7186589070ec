"""Python lays out the C structs as the compiler does, and the C includes have no circle."""

import ctypes
import graphlib
import re
import subprocess

import pytest
from support import ROOT

from pager.native import abi

NATIVE = ROOT / "pager/native"
STRUCTS = {
    name.removesuffix("Struct"): struct
    for name, struct in vars(abi).items()
    if isinstance(struct, type) and issubclass(struct, ctypes.Structure)
}


def test_every_size_and_offset_is_that_of_the_compiler(tmp_path):
    lines = [f'#include "{header}.h"' for header in ("adapter", "codec", "gpu", "job")]
    for name, struct in STRUCTS.items():
        claims = {f"sizeof({name})": ctypes.sizeof(struct)}
        for member, _ in struct._fields_:
            claims[f"offsetof({name}, {member})"] = getattr(struct, member).offset
            claims[f"sizeof((({name} *)0)->{member})"] = getattr(struct, member).size
        lines += [f'_Static_assert({what} == {value}, "{what}");' for what, value in claims.items()]
    (tmp_path / "claims.c").write_text("\n".join(lines))
    command = ["gcc", "-fsyntax-only", f"-I{NATIVE}", f"-I{ROOT}/formats", tmp_path / "claims.c"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {"File", "Layout", "Pack"} < STRUCTS.keys()


@pytest.mark.parametrize("name", STRUCTS)
def test_a_misspelt_member_is_an_error(name):
    with pytest.raises(AttributeError):
        STRUCTS[name](no_such_member=1)


def test_arrays_of_structs_have_their_members_in_place():
    extents = abi.EXTENT.array((2,), offset=[3, 4], tag=9)
    second = abi.ExtentStruct.from_buffer(extents[1])
    assert (second.file, second.offset, second.tag) == (0, 4, 9)
    assert extents[:, abi.EXTENT.offset].tolist() == [3, 4]
    with pytest.raises(KeyError):
        abi.EXTENT.array((), size=1)


def test_no_c_files_include_each_other_in_a_circle():
    includes = {}  # a source file and its header count as one
    for file in NATIVE.glob("*.[ch]"):
        found = set(re.findall(r'#include "(\w+)\.h"', file.read_text())) - {file.stem}
        includes.setdefault(file.stem, set()).update(found)
    order = list(graphlib.TopologicalSorter(includes).static_order())  # raises for a circle
    assert order.index("file") < order.index("job") < order.index("pump") < order.index("module")
