"""Names the one change that would help a loader most. docs/tuning.md explains each."""

from typing import NamedTuple

from ..cuda import queries
from ..memory.pinned import pinnable_bytes
from ..sizes import MiB, format_size
from ..stats import Stats
from .starting import Starter

_SHUFFLE_BLOCKS = 512  # of a window, about
_MANY_FIELDS = 32
_SMALL_BATCH_BYTES = MiB  # below this, the cost of each batch outweighs that of its bytes
_SPARE_SHARE = 0.25  # of a GPU's memory, that most models can do without


class Situation(NamedTuple):
    """What the advice depends on, beside the stats."""

    nbytes: int  # of all rows
    batch_bytes: int
    fields: int
    shuffle: bool | str = False
    shuffle_bytes: int = 1 << 30
    transport: str = "auto"
    has_strings: bool = False  # that become lists
    is_remote: bool = False
    is_computed: bool = False
    is_compressed: bool = False
    fits_in_ram: bool = True  # so that it can be cached and pinned
    fits_on_gpu: bool = False


def situation_of(starter: Starter, shuffle: bool | str, device: str) -> Situation:
    selections, ways = starter.selections.values(), starter.ways
    nbytes = sum(selection.nbytes() for selection in selections)
    gpu_bytes = queries.total_memory(int(device[5:])) if device.startswith("cuda:") else 0
    return Situation(
        nbytes,
        starter.most_rows * max(selection.nbytes(1) for selection in selections),
        len(ways.stored),
        shuffle,
        starter.options.shuffle_bytes,
        starter.options.transport,
        has_strings=ways.on_host.keys() > ways.decode.keys(),
        is_remote=any(selection.traits.remote for selection in selections),
        is_computed=any(selection.traits.computed for selection in selections),
        is_compressed=all(selection.traits.encoded for selection in selections),
        fits_in_ram=nbytes <= pinnable_bytes(),
        fits_on_gpu=nbytes <= _SPARE_SHARE * (gpu_bytes or 0),
    )


def advise(stats: Stats, case: Situation) -> str:
    """The first rule that applies decides. Something other than the loop must be the limit."""
    on_gpu, is_first_reading = stats.device != "cpu", max(stats.dataset_epochs.values()) <= 2
    disk, host, decoder = (stats.limit == stage for stage in ("disk", "host", "decoder"))
    may_stay = case.fits_in_ram and case.transport == "auto"
    read_bytes = case.shuffle_bytes // _SHUFFLE_BLOCKS // case.fields
    is_staged = on_gpu and not stats.pinned_bytes and stats.transport != "mmap"
    rules = (
        (decoder and on_gpu, "store smaller pictures, as baseline JPEGs"),
        (decoder, 'decode on a GPU, with device="cuda"'),
        (
            case.fits_on_gpu and not (stats.kept_bytes or case.has_strings),
            f"keep the rows on the GPU, with a memory above {format_size(2 * case.nbytes)}",
        ),
        (case.is_remote, "read from a local disk, as pager.open(url, cache=...) does"),
        (case.is_computed, "convert the data with pager.convert, so that Python reads none of it"),
        (disk and may_stay and is_first_reading, 'cache the files sooner, with transport="staged"'),
        (
            disk and case.shuffle is True and read_bytes < MiB,
            "raise shuffle_bytes, for longer reads",
        ),
        (host and case.fields > _MANY_FIELDS, "stack the narrow fields into one"),
        (
            host and is_staged and may_stay and is_first_reading,
            'pin at once, with transport="mmap"',
        ),
        (host and case.shuffle == "full" and not stats.pinned_bytes, 'use shuffle=True for "full"'),
        (host and case.has_strings, "leave out text and bytes, and find them by index= if need be"),
        (host and case.batch_bytes < _SMALL_BATCH_BYTES, "raise batch_size"),
        (host, "give the process more cores"),
        (not case.is_compressed, 'write the data with compression="auto"'),
    )
    return next(
        (text for applies, text in rules if applies), "select fewer fields or narrower dtypes"
    )
