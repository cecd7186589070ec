"""What a reader refuses or warns of before it starts, because memory is too small for the job."""

from .. import linux
from ..errors import BudgetError, warn
from ..order.settings import Settings
from ..sizes import format_size
from .selection import Selection

_FEWEST_BANDS = 16  # in a window that mixes well


def check_slot_fits(memory: int | None, slot_bytes: int, unit: str, note: str = "") -> None:
    if memory is not None and memory < slot_bytes:
        remedy = {
            "page": "select fewer fields, or write with a smaller page_bytes",
            "window": "or lower shuffle_bytes",
        }
        raise BudgetError(
            f"memory={memory} cannot hold a {unit}: the minimum is {slot_bytes} bytes{note}. "
            f"Raise memory, {remedy[unit]}"
        )


def check_band_fits(selection: Selection) -> None:
    """Raise if the host cannot hold the chunks under one row."""
    nbytes = selection.traits.max_band_bytes
    if nbytes and nbytes > (ram := linux.available_ram()) // 2:
        raise BudgetError(
            f"{selection.source.path}: its chunks are too tall to be read in place: those under "
            f"one row decode to {format_size(nbytes)}, and {format_size(ram)} of RAM is available. "
            "Make a dataset of it with pager.convert or `pager convert`"
        )


def check_mixing(selection: Selection, settings: Settings, part: float, batch_size: int) -> None:
    """Warn if windows would mix poorly, and raise if none could hold a band of chunks.

    A window has `part` of `shuffle_bytes`, and is mixed with others that have the rest.
    """
    chunking, shuffle_bytes = settings.chunking, settings.shuffle_bytes
    assert chunking
    rows, bands = selection.view.rows, selection.traits.bands
    together = max(shuffle_bytes * rows // max(selection.nbytes(), 1), batch_size)
    window = int(together * part) if part < 1 else together
    band_rows = max(chunking.band_rows // settings.overlap, 1)
    if window >= rows or (together >= _FEWEST_BANDS * band_rows and window >= band_rows):
        return
    enough = int(selection.nbytes(min(_FEWEST_BANDS * band_rows, rows)) / part)
    cause = f"its rows travel whole, with about {chunking.band_rows:,} sub-tensors each"
    if bands:
        cause = f"the chunks of field {bands.name!r} are {bands.heights.max():,} rows tall"
    path = selection.source.path
    facts = f"{path}: {cause}, and a window of shuffle_bytes={format_size(shuffle_bytes)}"
    remedy = (
        f"Raise shuffle_bytes to {format_size(enough)}, or make a dataset of it with pager.convert "
        "or `pager convert`"
    )
    if bands and together < band_rows:
        raise BudgetError(f"{facts} cannot hold that many. {remedy}")
    warn(
        f"{facts} draws on only {max(window // band_rows, 1)} of them, so the shuffle "
        f"mixes poorly. {remedy}"
    )
