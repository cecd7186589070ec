"""What the module of every format provides: members, and their cells a batch at a time."""

import contextlib
import dataclasses
import importlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..errors import CorruptionError, FormatError, reason_of
from ..index import Int64s
from .arrays import Array, Reader

# How libraries say that they lack something, where they have no class of error for it.
_UNSUPPORTED = re.compile(
    r"not (yet )?(implemented|supported|built|available|registered)|unsupported|"
    r"unknown (codec|compression)|encrypted|decrypt|exceeded size limit",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class Cells:
    """Some rows of one member, as the file has them. Times have NumPy's dtypes for times."""

    values: NDArray[Any]  # for each row; with `offsets`, for each item
    missing: NDArray[np.bool_] | None = None  # for each value, if any is
    labels: list[str | None] | None = None  # the values are positions in it
    offsets: Int64s | None = None  # from 0 to the count of items
    absent: NDArray[np.bool_] | None = None  # for each row, if any has no list at all
    indices: NDArray[Any] | None = None  # each item's column, of `width`
    width: int = 0
    untyped: bool = False  # all values are missing, and could be of any type
    string_kind: str | None = None  # "text" or "bytes", if each row's uint8 items are one string

    @property
    def rows(self) -> int:
        return len(self.values) if self.offsets is None else len(self.offsets) - 1

    def present_values(self) -> NDArray[Any]:
        return self.values if self.missing is None else self.values[~self.missing]

    def present_lengths(self) -> Int64s:
        """The lengths of the lists that are not absent."""
        assert self.offsets is not None
        return np.diff(self.offsets)[... if self.absent is None else ~self.absent]

    def as_rows(self, length: int) -> "Cells":
        """Lists that all have this length, as a dense array. An absent one has missing values."""
        assert self.offsets is not None
        rows, item_shape = self.rows, self.values.shape[1:]
        values, missing = self.values, self.missing
        if self.absent is not None:
            present = (~self.absent).repeat(length)
            values = np.zeros((len(present), *item_shape), values.dtype)
            missing = np.ones(values.shape, bool)
            values[present] = self.values
            missing[present] = False if self.missing is None else self.missing
        shape = (rows, length, *item_shape)
        missing = None if missing is None else missing.reshape(shape)
        return Cells(values.reshape(shape), missing, self.labels, untyped=self.untyped)


@dataclasses.dataclass(kw_only=True)
class Member:
    """An array or a column."""

    rows: int | None = None  # unknown for the columns of a table
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)
    by_default: bool = True
    problem: str | None = None  # why it cannot be a field
    doubt: str | None = None  # why its values may mislead, as what follows its name in a warning
    why_not: str | None = None  # follows its name in a warning that it is no default member
    array: Array | None = None  # if its values are just those of this array
    categories: tuple[str, ...] | None = None  # which that array's integers stand for
    enumeration: dict[str, int] | None = None  # the names that its type gives its integers
    fill_value: Any = None  # stands for a missing value, if no attribute says so
    is_unpacked: bool = False  # mask_and_scale has made floats of it
    is_decimal: bool = False  # only its values tell whether it can be a field
    is_text: bool = False
    may_be_text: bool = False  # the option text= can name it
    string_kind: str | None = None  # "text" or "bytes", if it is that unless an option says else
    has_classes: bool = False  # its labels are categories however many they are
    ragged: bool = False  # even if all its lists have one length
    single: bool = False  # if all its lists have one item, that is the row

    def reach(self, reader: Reader, start: int, nbytes: int) -> int:
        """The row at which those from `start` on have taken about `nbytes`."""
        raise NotImplementedError

    def read(self, reader: Reader, start: int, stop: int) -> Cells | str:
        """The cells of these rows, or the reason why the member cannot be a field.

        Each call starts where the last one stopped.
        """
        raise NotImplementedError


@dataclasses.dataclass
class Request:
    """What a conversion asks of a file.

    Between two batches, the names may become fewer and the texts more.
    """

    names: list[str]
    texts: set[str]  # in a file of text, the columns whose cells are not to be taken for numbers
    reader: Reader
    batch_bytes: int
    threads: int
    spelled_out: frozenset[str] = frozenset()  # among `texts`: the caller makes text of numbers
    is_picked: bool = False  # the user has named the members
    most_rows: int = limits.MAX_COUNT  # of a batch, where members read themselves


class CellBatch(NamedTuple):
    cells: dict[str, Cells | str]  # or why the member cannot be a field
    done: float  # the share of the file, up to here


@dataclasses.dataclass
class Contents:
    """A file whose header has been read and checked."""

    path: str
    members: dict[str, Member]
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)
    in_place: bool = False  # its arrays stay readable, without a descriptor
    inferred: bool = False  # types and widths come from the values, and may widen
    stream: Callable[[Request], Iterator[CellBatch]] | None = None  # unless members read themselves
    first_row: int = 0  # of a part of a source, for messages
    doubts: list[str] = dataclasses.field(default_factory=list)  # to warn of, once it is read
    resources: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)

    def __post_init__(self) -> None:
        check_member_count(len(self.members), self.path)

    def batches(self, request: Request) -> Iterator[CellBatch]:
        """Yields the cells in batches.

        There is at least one, so that a file without rows still gives its types.
        """
        return (self.stream or self._member_batches)(request)

    def _member_batches(self, request: Request) -> Iterator[CellBatch]:
        start, rows = 0, self.members[request.names[0]].rows or 0
        while members := {name: self.members[name] for name in request.names}:
            share = request.batch_bytes // math.isqrt(len(members))
            stop = min(rows, start + request.most_rows)
            for member in members.values() if rows else ():
                stop = min(stop, max(member.reach(request.reader, start, share), start + 1))
            cells = {name: m.read(request.reader, start, stop) for name, m in members.items()}
            yield CellBatch(cells, stop / max(rows, 1))
            if (start := stop) == rows:
                return


class Damage(str):
    """A member's problem that comes from damaged bytes."""


def problem_of(error: Exception) -> str:
    return (Damage if isinstance(error, CorruptionError) else str)(reason_of(error))


def check_member_count(count: int, path: str) -> None:
    if count > limits.MAX_FIELDS:
        raise FormatError(f"{path}: it has {count} members; the limit is {limits.MAX_FIELDS}")


def require(module: str, extra: str, path: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FormatError(
            f"{path}: reading it needs {module.partition('.')[0]}, which cannot be imported "
            f"({error}); install it with: pip install 'gpu-pager[{extra}]'"
        ) from None


@contextlib.contextmanager
def damage(place: str, error_type: type[FormatError] = FormatError) -> Iterator[None]:
    """Wraps calls of a format's library, which may raise anything at bytes that it dislikes.

    What the library cannot do, such as a codec that it lacks, is never a `CorruptionError`.
    """
    try:
        yield
    except (FormatError, MemoryError, Warning):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            error.filename = error.filename or place
            raise
        reason = reason_of(error)
        words = re.sub(r"\S*/\S*", "", reason)  # a path could hold any of them
        if isinstance(error, NotImplementedError | ImportError) or _UNSUPPORTED.search(words):
            error_type = FormatError
        raise error_type(f"{place} cannot be read: {reason}") from error


def plain_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes in JSON's types. Numbers that JSON lacks are spelled out, as in Zarr."""
    if limits.nests_too_deeply(attrs):
        raise ValueError(f"its attributes nest beyond the limit of {limits.MAX_NESTING} levels")
    return {str(key): _plain(value) for key, value in attrs.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value if isinstance(value, str | int | float | None) else str(value)
