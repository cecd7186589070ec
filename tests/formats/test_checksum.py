import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import random_array

from pager.formats._crc32c import crc32c, crc32c_portable, crc32c_sectors


@pytest.mark.parametrize("function", [crc32c, crc32c_portable])
def test_the_standard_check_values(function):
    assert function(b"") == 0
    assert function(b"123456789") == 0xE3069283
    assert function(bytes(32)) == 0x8A9136AA


@given(st.binary(max_size=200), st.binary(max_size=200))
def test_hardware_continues_as_the_table_does(first, second):
    assert crc32c(second, crc32c(first)) == crc32c_portable(first + second)


@pytest.mark.parametrize("count", [0, 1, 3, 4, 5, 19])
def test_sectors_at_an_odd_address(count):
    data = memoryview(random_array((count * 4096 + 1,), np.uint8))[1:]
    expected = [crc32c_portable(data[at : at + 4096]) for at in range(0, len(data), 4096)]
    assert np.frombuffer(crc32c_sectors(data), np.uint32).tolist() == expected


def test_part_of_a_sector_is_refused():
    with pytest.raises(ValueError, match="whole number"):
        crc32c_sectors(bytes(4097))
