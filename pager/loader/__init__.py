"""The loader: batches for a training loop."""

import copy
import dataclasses
import functools
import types
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from ..dataset import Dataset, check_dataset
from ..devices import check_device_name
from ..order.chunking import Chunking
from ..order.ranks import check_ranks, resolve_ranks, warn_of_jax_processes
from ..order.schedule import Schedule, Settings
from ..order.shares import Share, Stage
from ..order.shuffle import choose_chunking
from ..plan.batches import BatchPlanner
from ..plan.checks import check_band_fits, check_mixing
from ..plan.columns import Columns
from ..plan.on_host import sized
from ..plan.selection import Selection
from ..progress import progress_bar
from ..sinks import check_framework, choose_sink
from ..sizes import parse_count, parse_size
from ..stats import Stats
from ..transfer.prefetch import Prefetcher
from ..transfer.transport import check_transport
from .batcher import Batcher
from .outputs import batch_fields, batch_outputs
from .passes import Batchers, Claim


def _check_shuffle(shuffle: object) -> bool | str:
    if isinstance(shuffle, bool | np.bool_ | int | None) and shuffle in (None, 0, 1):
        return bool(shuffle)
    if isinstance(shuffle, str) and shuffle == "full":
        return "full"
    raise ValueError(f'shuffle must be False, True or "full", not {shuffle!r}')


def _chunking(selection: Selection, shuffle_bytes: int) -> Chunking | None:
    traits = selection.traits
    return choose_chunking(
        selection.view,
        traits.file_edges,
        traits.bands,
        source_row_bytes=selection.source_bytes(1),
        hard_to_pick=selection.is_strided or traits.computed,
        shuffle_bytes=shuffle_bytes,
    )


def _following(settings: Settings, stage: Stage, rank: int, share: Share) -> Share:
    return settings.fresh_share(share.shuffle.epoch + 1 if share.shuffle else 0, stage, rank)


class Loader:
    """Batches of `batch_size` rows for this rank, as dicts of arrays that the caller owns.

    Every pass is a new epoch, and reading runs on into the next one. Nothing is started, and
    neither the device nor the rank is settled, until the first batch is asked for.
    """

    batch_sampler = None  # Lightning expects it of whatever has a `sampler`

    def __init__(
        self,
        ds: Dataset,
        batch_size: int,
        *,
        shuffle: bool | str = False,
        seed: int = 0,
        shuffle_bytes: int | str = "1GiB",
        drop_last: bool = False,
        device: str = "auto",
        framework: str | None = None,
        dtypes: Mapping[str, Any] | None = None,
        index: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        memory: int | str | None = None,
        transport: str = "auto",
        verify: bool = True,
        progress: bool | None = False,
    ) -> None:
        check_dataset(ds)
        self._dataset, self._selection = ds, sized(ds._selection)
        self._batch_size, self._drop_last = (
            parse_count(batch_size, "batch_size", 1),
            bool(drop_last),
        )
        shuffle, seed = _check_shuffle(shuffle), parse_count(seed, "seed", None)
        window, selection = parse_size(shuffle_bytes, "shuffle_bytes", 1), self._selection
        check_band_fits(selection)
        chunking = _chunking(selection, window) if shuffle is True else None
        if chunking:
            check_mixing(selection, chunking, window, self._batch_size)
        vectors = len(Columns(selection.fields))
        self._schedule = Schedule(
            Settings(len(ds), selection.nbytes(), vectors, shuffle, seed, window, chunking)
        )
        self._device, self._framework = check_device_name(device), framework
        check_framework(framework, self._device)
        self._index, self._fields = index, batch_fields(self._selection, index)
        self._outputs = batch_outputs(self._selection, self._fields, dtypes, index)
        self._given_ranks = check_ranks(rank, world_size)
        self._memory = None if memory is None else parse_size(memory, "memory")
        self._transport = check_transport(transport)
        self._verify, self._progress = verify, progress
        self._closed = False
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for a spawned process, has the settings and the epoch, and starts afresh."""
        running = ("_ranks", "_stats", "_batchers")
        state = {name: value for name, value in vars(self).items() if name not in running}
        return state | {"_schedule": copy.deepcopy(self._schedule)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._ranks: tuple[int, int] | None = None
        self._stats = Stats()
        self._batchers = Batchers(self._memory, self._stats)

    @property
    def dataset(self) -> Dataset:
        return self._dataset

    @property
    def batch_size(self) -> int:
        return self._batch_size

    def __len__(self) -> int:
        """This rank's batches in a whole epoch. All ranks have the same number."""
        _, world_size = self._ranks or resolve_ranks(*self._given_ranks)
        return self._schedule.settings.batches(Stage(world_size, self._batch_size, self._drop_last))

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
        return self._schedule.state(self._selection.fingerprint)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass go on from there. `world_size` and `batch_size` may have changed."""
        self._schedule.restore(state, self._selection.fingerprint)

    @property
    def stats(self) -> Stats:
        return dataclasses.replace(self._stats)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._pass(None)

    def _pass(self, sizes: list[int] | None) -> Iterator[dict[str, Any]]:
        """Yield the next epoch. If the batches' `sizes` are given, the state means nothing."""
        schedule, stats, batchers = self._schedule, self._stats, self._batchers
        with batchers.lock:
            if self._closed:
                raise ValueError("the loader is closed")
            rank, world_size = ranks = self._ranks or resolve_ranks(*self._given_ranks)
            stage = Stage(world_size, self._batch_size, self._drop_last)
            this = schedule.next_pass(stage, rank)
            claim = Claim(functools.partial(self._start, this.share, stage, rank))
            batchers.begin(claim)
            if self._ranks is None and self._given_ranks == (None, None) and world_size == 1:
                warn_of_jax_processes(self._framework == "jax")
            self._ranks = ranks
            schedule.begin(this)
        share, row, row_bytes = this.share, this.start, self._selection.nbytes(1)
        label = f"epoch {schedule.epoch}"
        with progress_bar(self._progress, label, (share.rows - row) * row_bytes) as advance:
            for rows in sizes or this.sizes():
                batch = batchers.batch(claim, share, row, rows)
                row += rows
                stats.rows += rows
                advance(rows * row_bytes)
                this.steps, schedule.latest = this.steps + 1, this
                yield batch
                del batch  # so that its memory can serve the next one

    def _start(self, share: Share, stage: Stage, rank: int, memory: int | None) -> Batcher:
        settings = self._schedule.settings
        device, make_sink = choose_sink(self._framework, self._device)
        sink = make_sink(self._outputs, device)
        planner = BatchPlanner(
            self._selection,
            share,
            functools.partial(_following, settings, stage, rank),
            device,
            self._stats,
            full=settings.shuffle == "full",
            window_bytes=settings.shuffle_bytes,
            index=self._index,
            memory=memory,
            transport=self._transport,
            verify=self._verify,
        )
        prefetcher = Prefetcher(
            planner.plan(),
            device,
            planner.transport,
            self._stats,
            memory=memory,
            verify=self._verify,
        )
        return Batcher(prefetcher, sink, self._fields, device)

    def close(self) -> None:
        """End the threads and free the arena, as dropping the loader does. Batches stay valid."""
        with self._batchers.lock:
            self._closed = True
            self._batchers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
