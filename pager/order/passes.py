"""What the two kinds of passes have in common: those that are epochs, and those of some steps."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from .shares import Share

MAX_RANKS = 1 << 20

# A stream, one of its shares, the first row within that, and the count of rows. A rank has a stream
# for each of its lanes of the first dataset, then for each of the second, and so on.
Run = tuple[int, Share, int, int]
Step = tuple[list[Run], int]  # the runs of a batch, and its count of rows


class Ranks(NamedTuple):
    """How a global batch is divided."""

    lanes: int  # of all ranks together; without `lanes=`, there is one for each
    own: range  # this rank's lanes
    batch_size: int  # of one lane
    share_bytes: bool  # the lanes divide `shuffle_bytes` among them


class Supply(NamedTuple):
    """What a rank is going to read of one dataset."""

    name: Any
    shares: list[Share]  # the current one of each of its lanes
    part: float  # of `shuffle_bytes`, for each lane


class Placed(Protocol):
    """Where a loader stands."""

    @property
    def epoch(self) -> int: ...


Place = TypeVar("Place", bound=Placed)
_Place_co = TypeVar("_Place_co", bound=Placed, covariant=True)


class Pass(Protocol[_Place_co]):
    """One rank's way through what is left of a pass. Its user counts the `steps` handed out."""

    steps: int

    @property
    def place(self) -> _Place_co: ...

    @property
    def rows_left(self) -> int: ...

    def supplies(self) -> list[Supply]: ...

    def batches(self) -> Iterator[Step]:
        """Yield each step that is left. One with no runs counts, but is not to be handed out."""

    def epochs(self) -> dict[Any, float]:
        """Say how many epochs each dataset has been through, on all ranks together."""


class Order(Protocol[Place]):
    """All passes of a loader. It never changes."""

    def length(self, ranks: Ranks) -> int:
        """Count a rank's batches in a whole pass."""

    def start_of(self, epoch: int, since: Place | None) -> Place:
        """Return the start of a pass, for a loader that has come to `since`."""

    def is_finished(self, place: Place) -> bool: ...

    def pass_from(self, place: Place, ranks: Ranks) -> Pass[Place]: ...

    def stated(self, place: Place) -> dict[str, Any]:
        """Return a state's `data`, `rows` and `stages`."""

    def restored(self, state: Mapping[str, Any]) -> tuple[Self, Place]:
        """Return the order that a state goes on with, and its place there."""
