"""A loader's decoded fields: from their bytes on the host to arrays that the caller owns."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import linux
from ..devices import Device
from ..errors import DecodeError
from ..images.boxes import Keys, keys_at
from ..images.decoder import Decoder, Decoding
from ..images.options import Images, decoded_field
from ..native import _core
from ..order.intervals import stretch
from ..order.keys import key_of
from ..order.passes import Run
from ..plan.columns import Columns
from ..plan.layout import Layout
from ..sinks import Sink
from ..transfer.faults import driver_error
from ..transfer.meter import Meter

BATCHES_AHEAD = 3  # that are being decoded while the loop has one
NUMBERS = "\0row"  # the name under which the host's batches have their rows' numbers
_MOST_NAMED_ROWS = 8


class Origin(NamedTuple):
    """The dataset of one stream."""

    name: Any
    label: str  # for messages


class Damage(NamedTuple):
    message: str
    rows: list[int]

    def error(self, batch: dict[str, Any]) -> DecodeError:
        error = DecodeError(self.message)
        error.rows, error.batch = self.rows, batch
        return error


class Pictures:
    def __init__(
        self,
        fields: Mapping[str, Images],
        sink: Sink,
        device: Device,
        meter: Meter,
        *,
        batch_size: int,
        seed: int,
        origins: Sequence[Origin],
    ) -> None:
        """The sink has an output for each field, and there is an origin for each stream."""
        self._fields, self._sink, self._device, self._meter = fields, sink, device, meter
        self._batch_size, self._seed, self._origins = batch_size, seed, origins
        self._columns = [
            Columns({name: decoded_field(images)})[0].native(output.dtype)
            for (name, images), output in zip(fields.items(), sink.outputs, strict=True)
        ]
        one_run = np.array([0]), np.array([batch_size]), 0, np.zeros((1, 1), np.int64)
        (self._layout,) = Layout.of_each(*one_run)
        self._decoder: Decoder | None = None
        self._pid, self._cores = os.getpid(), linux.usable_cores()

    def start(self, runs: Sequence[Run], values: Mapping[str, Any]) -> list[Decoding]:
        """Start decoding a batch. All fields of a row get one key, so a mask is cropped alike."""
        try:
            self._decoder = self._decoder or Decoder(
                self._fields, self._batch_size, BATCHES_AHEAD + 1, self._device
            )
        except _core.DriverFailure as failure:
            raise driver_error(*failure.args) from None
        keys = np.concatenate([self._keys(*run) for run in runs])
        return [self._decoder.start(name, values[name], keys) for name in self._fields]

    def _keys(self, stream: int, share: Any, row: int, count: int) -> Keys:
        intervals = np.array(share.positions)
        starts, stops = stretch(intervals[:, 0], intervals[:, 1], row, row + count)
        positions = np.concatenate(list(map(np.arange, starts, stops)))
        epoch_key = key_of("pictures", self._seed, ascii(self._origins[stream].name), share.epoch)
        return keys_at(epoch_key, positions)

    def finish(
        self, decodings: Sequence[Decoding], runs: Sequence[Run], values: Mapping[str, Any]
    ) -> tuple[dict[str, Any], Damage | None]:
        """Return each field's array, filled on the framework's current stream."""
        assert self._decoder
        began, rows = self._meter.start(), len(values[NUMBERS])
        try:
            damaged = [self._decoder.finish(decoding) for decoding in decodings]
            self._meter.decoded(began)
            arrays, targets, stream = self._sink.empty([rows] * len(decodings))
            for decoding, columns, target in zip(decodings, self._columns, targets, strict=True):
                canvas = decoding.canvas
                excerpt = self._layout.in_slot(canvas.memory.ptr), columns, 0, rows, 0, list[int]()
                _core.gather([excerpt], [target], stream, (canvas.fence,), self._cores)
        except _core.DriverFailure as failure:
            raise driver_error(*failure.args) from None
        batch = dict(zip(self._fields, self._sink.finish(arrays), strict=True))
        return batch, self._damage(damaged, runs, values[NUMBERS]) if any(damaged) else None

    def _damage(self, damaged: list[dict[int, str]], runs: Sequence[Run], numbers: Any) -> Damage:
        name, reasons = next(pair for pair in zip(self._fields, damaged, strict=True) if pair[1])
        first = min(reasons)
        stream = np.repeat([run[0] for run in runs], [run[3] for run in runs])[first]
        rows = numbers[sorted(set().union(*damaged))].tolist()
        listed = ", ".join(map(str, rows[:_MOST_NAMED_ROWS]))
        more = "..." * (len(rows) > _MOST_NAMED_ROWS)
        return Damage(
            f"{self._origins[stream].label}: the picture in row {numbers[first]} of field {name!r} "
            f"cannot be decoded: {reasons[first]}"
            + f". This batch has {len(rows)} damaged rows: {listed}{more}"
            * (len(rows) > 1),
            rows,
        )

    def drop(self, decodings: Sequence[Decoding]) -> None:
        assert self._decoder
        for decoding in decodings:
            self._decoder.drop(decoding)

    def stop(self) -> None:
        """End all decoding. The next batch starts it anew."""
        decoder, self._decoder = self._decoder, None
        if decoder and os.getpid() == self._pid:
            decoder.close()

    def close(self) -> None:
        self.stop()
        self._sink.close()
