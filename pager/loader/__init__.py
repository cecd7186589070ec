"""The loader: batches for a training loop."""

import copy
import functools
import itertools
import types
from collections.abc import Generator, Iterator, Mapping
from typing import Any, Self

from ..choices import Framework, Shuffle, TransportName
from ..compose.mixes import Mix
from ..dataset import Dataset, check_dataset
from ..devices import check_device_name
from ..errors import DecodeError
from ..images.options import Images
from ..order.passes import Step, Supply
from ..order.ranks import (
    check_ranks,
    resolve_ranks,
    warn_of_data_loader_workers,
    warn_of_jax_processes,
)
from ..order.schedule import Schedule
from ..order.states import shuffle_keys
from ..plan.batches import Options
from ..progress import progress_bar
from ..sinks import check_framework
from ..sizes import parse_count, parse_size
from ..stats import Stats, joined_stats
from ..transfer.transport import check_transport
from .advice import advise, situation_of
from .fields import Ways, check_decode, check_stay_on_host
from .joint import STEPS_AHEAD
from .orders import Shuffling, check_shuffle, divide_batch, order_for, selections_of
from .outputs import batch_fields, batch_outputs
from .passes import Batchers, Claim, Surviving, with_later_steps
from .starting import Starter
from .tally import Tally


class Loader:
    """Batches of `batch_size` rows for this rank, as dicts of arrays that the caller owns.

    Every pass is a new epoch, or else the next `steps` batches, and reading runs on into the next
    pass. Nothing is started, and neither the device nor the rank is settled, until the first batch
    is asked for.
    """

    batch_sampler = None  # Lightning expects it of whatever has a `sampler`

    def __init__(
        self,
        ds: Dataset | Mix,
        batch_size: int,
        *,
        shuffle: Shuffle = False,
        seed: int = 0,
        shuffle_bytes: int | str = "1GiB",
        drop_last: bool = False,
        device: str = "auto",
        framework: Framework | None = None,
        dtypes: Mapping[str, Any] | None = None,
        index: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        memory: int | str | None = None,
        transport: TransportName = "auto",
        verify: bool = True,
        progress: bool | None = False,
        weights: Any = None,
        steps: int | None = None,
        lanes: int | None = None,
        even_steps: bool = True,
        decode: Mapping[str, Images] | None = None,
    ) -> None:
        if not isinstance(ds, Mix):
            check_dataset(ds)
        self._dataset, self._selections = ds, selections_of(ds)
        self._batch_size = parse_count(batch_size, "batch_size", 1)
        self._lanes = None if lanes is None else parse_count(lanes, "lanes", 1)
        shuffling = Shuffling(
            check_shuffle(shuffle),
            parse_count(seed, "seed", None),
            parse_size(shuffle_bytes, "shuffle_bytes", 1),
        )
        order = order_for(
            ds,
            self._selections,
            shuffling,
            batch_size=self._batch_size,
            lanes=self._lanes,
            weights=weights,
            steps=None if steps is None else parse_count(steps, "steps", 1),
            drop_last=bool(drop_last),
            even_steps=bool(even_steps),
        )
        self._schedule = Schedule(order, shuffle_keys(*shuffling))
        device, source = check_device_name(device), ds._source if isinstance(ds, Mix) else None
        check_framework(framework, device)
        ways = Ways(batch_fields(ds.fields, index, source), check_decode(decode, ds.fields))
        check_stay_on_host(dtypes, ways)
        largest = {} if source is None else {source: len(self._selections) - 1}
        for selection in self._selections.values():
            largest |= selection.largest_computed
        if index is not None:
            largest[index] = max(each.view.last_number for each in self._selections.values())
        outputs = batch_outputs(ways.as_arrays, dtypes, largest)
        self._given_ranks = check_ranks(rank, world_size)
        self._memory = None if memory is None else parse_size(memory, "memory")
        has_epochs = steps is None and not isinstance(ds, Mix)
        full = shuffling.shuffle == "full"
        self._starter = Starter(
            self._selections,
            ways,
            outputs,
            Options(full, shuffling.shuffle_bytes, index, check_transport(transport), verify),
            device=device,
            framework=framework,
            source=source,
            is_mix=isinstance(ds, Mix),
            most_rows=min(self._batch_size, max(len(ds), 1)) if has_epochs else self._batch_size,
            seed=shuffling.seed,
        )
        self._shuffle, self._progress, self._closed = shuffling.shuffle, progress, False
        if self._given_ranks[1]:
            divide_batch(0, self._given_ranks[1], self._batch_size, self._lanes)
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for a spawned process, has the settings and the epoch, and starts afresh."""
        running = ("_ranks", "_stats", "_host_stats", "_batchers", "_tally")
        state = {name: value for name, value in vars(self).items() if name not in running}
        return state | {"_schedule": copy.deepcopy(self._schedule)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._ranks: tuple[int, int] | None = None
        self._stats, self._host_stats, self._tally = Stats(), Stats(), Tally(self._selections)
        self._batchers = Batchers(self._memory, self._stats)

    def __repr__(self) -> str:
        rows, size = len(self._dataset), self._batch_size
        return f"<Loader of {rows:,} rows in batches of {size:,}, at epoch {self.epoch}>"

    @property
    def dataset(self) -> Any:
        """The `Dataset` or the `Mix`, as given."""
        return self._dataset

    @property
    def batch_size(self) -> int:
        return self._batch_size

    def __len__(self) -> int:
        """This rank's batches in a whole pass. With `even_steps`, all ranks have as many."""
        ranks = self._ranks or resolve_ranks(*self._given_ranks)
        return self._schedule.order.length(divide_batch(*ranks, self._batch_size, self._lanes))

    @property
    def epoch(self) -> int:
        """The number of the latest pass, or of the next after `set_epoch` or `load_state_dict`."""
        return self._schedule.epoch

    def set_epoch(self, epoch: int) -> None:
        """Give the next pass this number. A restored epoch keeps its restored position."""
        self._schedule.set_epoch(parse_count(epoch, "epoch"))

    @property
    def sampler(self) -> Any:
        """Has `set_epoch`, where Lightning and users of torch's `DataLoader` look for it."""
        return types.SimpleNamespace(set_epoch=self.set_epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed out. It is JSON-ready, and alike on all ranks."""
        return self._schedule.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass go on from there. `world_size` and `batch_size` may have changed."""
        self._schedule.restore(state)

    @property
    def stats(self) -> Stats:
        stats = joined_stats(self._stats, self._host_stats)
        stats.dataset_rows, stats.dataset_epochs = self._tally.rows(), self._tally.epochs()
        if stats.device and stats.limit not in (None, "loop"):
            stats.advice = advise(stats, situation_of(self._starter, self._shuffle, stats.device))
        return stats

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return Surviving(self._pass(None)) if self._starter.ways.decode else self._pass(None)

    def _pass(self, sizes: list[int] | None) -> Generator[Any, None, None]:
        """Yield the next pass. If the batches' `sizes` are given, the state means nothing.

        A batch with a damaged picture is yielded as its `DecodeError`.
        """
        schedule, stats, batchers = self._schedule, self._stats, self._batchers
        with batchers.lock:
            if self._closed:
                raise ValueError("the loader is closed")
            ranks = self._ranks or resolve_ranks(*self._given_ranks)
            this = schedule.next_pass(divide_batch(*ranks, self._batch_size, self._lanes))
            supplies = this.supplies()
            start = functools.partial(self._starter.start, supplies, stats, self._host_stats)
            claim = Claim(start, _layout_of(supplies))
            batchers.begin(claim)
            if self._ranks is None and self._given_ranks == (None, None) and ranks[1] == 1:
                warn_of_jax_processes(self._starter.framework == "jax")
            if self._ranks is None:
                warn_of_data_loader_workers()
            self._ranks = ranks
            schedule.begin(this)
            stream_rows = self._tally.begin(this, supplies)
        row_bytes = max(self._selections[supply.name].nbytes(1) for supply in supplies)
        label = f"epoch {schedule.epoch}"
        steps = _batches_of(supplies, sizes) if sizes else this.batches()
        ahead = STEPS_AHEAD if self._starter.ways.decode else 0
        with progress_bar(self._progress, label, this.rows_left * row_bytes) as advance:
            for runs, rows, later in with_later_steps(steps, ahead):
                if not runs:
                    this.steps += 1
                    continue
                try:
                    batch: Any = batchers.batch(claim, runs, rows, later)
                except DecodeError as error:
                    batch = error
                stats.rows += rows
                for stream, _, _, count in runs:
                    stream_rows[stream] += count
                advance(rows * row_bytes)
                this.steps, schedule.latest = this.steps + 1, this
                yield batch
                del batch  # so that its memory can serve the next one

    def close(self) -> None:
        """End the threads and free the arena, as dropping the loader does. Batches stay valid."""
        with self._batchers.lock:
            self._closed = True
            self._batchers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _layout_of(supplies: list[Supply]) -> object:
    """Return all that a batcher takes for granted, and a loaded state can change."""
    return [shuffle.overlap for supply in supplies if (shuffle := supply.shares[0].shuffle)]


def _batches_of(supplies: list[Supply], sizes: list[int]) -> Iterator[Step]:
    ((share,),) = (supply.shares for supply in supplies)
    for start, rows in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False):
        yield [(0, share, start, rows)], rows
