"""Builds a batcher for a pass: its plans, its prefetchers and its sinks."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ..devices import Device, open_device
from ..formats.schema import Field
from ..order.passes import Supply
from ..plan.batches import Options, Want
from ..plan.columns import INDEX_FIELD, Column, constant_column
from ..plan.host_fields import as_ragged
from ..plan.on_host import sized
from ..plan.selection import Selection
from ..plan.sharing import plans_for
from ..sinks import Output, Sink, choose_sink
from ..sinks.numpy import NumpySink
from ..sources.blank import Blank
from ..stats import Stats
from ..transfer.prefetch import Prefetcher
from .batcher import Batcher
from .fields import Ways
from .joint import JointBatcher
from .outputs import batch_outputs
from .pictures import NUMBERS, Origin, Pictures


@dataclasses.dataclass(frozen=True)
class Starter:
    """A loader's settings, as far as they concern how batches are made."""

    selections: Mapping[Any, Selection]
    ways: Ways
    outputs: Sequence[Output]  # of `ways.as_arrays`
    options: Options
    device: str
    framework: str | None
    source: str | None  # the name of the field with the place of each row's dataset
    is_mix: bool
    most_rows: int  # of a batch
    seed: int

    def start(
        self, supplies: list[Supply], stats: Stats, host_stats: Stats, memory: int | None
    ) -> Batcher | JointBatcher:
        device, make_sink = choose_sink(self.framework, self.device)
        ways, stats.device = self.ways, device.name
        on_device = None
        if fields := ways.on_device:
            sink = make_sink([each for each in self.outputs if each.name in fields], device)
            prefetcher = self._prefetcher(supplies, fields, self.options, memory, device, stats)
            on_device = Batcher(prefetcher, sink, fields, device, self._constants(supplies))
            if not ways.on_host:
                return on_device
        on_host, pictures = self._on_host(supplies, host_stats), None
        if ways.decode:
            sink = make_sink([each for each in self.outputs if each.name in ways.decode], device)
            pictures = self._pictures(supplies, sink, device, on_host)
        return JointBatcher(ways, on_device, on_host, pictures)

    def _prefetcher(
        self,
        supplies: list[Supply],
        fields: Mapping[str, Field],
        options: Options,
        memory: int | None,
        device: Device,
        stats: Stats,
    ) -> Prefetcher:
        """Start reading those of the fields that are stored."""
        is_alone, wants = len(supplies) == len(supplies[0].shares) == 1, []
        for name, shares, part in supplies:
            selection = self.selections[name]
            selection = _part_of(selection, fields) if self.ways.on_host else selection
            wants.append(Want.of(selection, shares, part, options, is_alone))
        plans = plans_for(wants, memory, device, stats, options)
        return Prefetcher(plans, device, stats, verify=options.verify)

    def _constants(self, supplies: list[Supply]) -> list[Column]:
        if self.source is None:
            return []
        places = {name: place for place, name in enumerate(self.selections)}
        columns = (constant_column(self.source, places[supply.name]) for supply in supplies)
        return [column for column in columns for _ in supplies[0].shares]

    def _on_host(self, supplies: list[Supply], stats: Stats) -> Batcher:
        """Its batches have text and bytes as ragged uint8, and for pictures the rows' numbers."""
        stored = self.ways.on_host
        fields = as_ragged(stored)
        index = NUMBERS if self.ways.decode else None
        fields |= {NUMBERS: INDEX_FIELD} if index else {}
        host, options = open_device("cpu"), dataclasses.replace(self.options, index=index)
        prefetcher = self._prefetcher(supplies, stored, options, None, host, stats)
        return Batcher(prefetcher, NumpySink(batch_outputs(fields, None, {}), host), fields, host)

    def _pictures(
        self, supplies: list[Supply], sink: Sink, device: Device, on_host: Batcher
    ) -> Pictures:
        origins = [
            Origin(name, f"dataset {name!r} of the mix" if self.is_mix else selection.source.path)
            for name, shares, _ in supplies
            for selection in [self.selections[name]] * len(shares)
        ]
        sizes = {"batch_size": self.most_rows, "seed": self.seed}
        return Pictures(self.ways.decode, sink, device, on_host.meter, origins=origins, **sizes)


def _part_of(selection: Selection, fields: Mapping[str, Field]) -> Selection:
    """Select those of the fields that are stored. There may be none, beside the rows' numbers."""
    if names := [name for name in selection.fields if name in fields]:
        return sized(selection.with_fields(names))
    return Selection(Blank(selection.source), {}, selection.view)
