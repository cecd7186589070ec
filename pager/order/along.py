"""Rows that are sub-tensors of other rows.

Each `along` adds a level that gives every sub-tensor a number, such that those of a run count up.
A view's runs then count these instead of source rows. Windows may lie beneath a level and above it,
so no single set of strides will do. Instead, terms lead from a number to its bytes: each takes a
digit of one register, and adds a multiple of that to another. `layout.h` evaluates them.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from ..formats.schema import Schema
from ..native import _core
from .axes import c_strides

BYTE, PART, ROW = _core.REGISTER_BYTE, _core.REGISTER_PART, _core.REGISTER_ROW
MAX_LEVELS = _core.REGISTERS - ROW - 1  # their registers follow ROW
_WHOLE = (1 << 63) - 1  # the size of a leading digit


class Axis(NamedTuple):
    size: int
    register: int
    stride: int


class Term(NamedTuple):
    """registers[target] += registers[source] // divisor % size * stride"""

    source: int
    divisor: int
    size: int
    target: int
    stride: int


class Level(NamedTuple):
    """The row beneath that starts at `n` has `fan` sub-tensors, numbered from `first(n)`."""

    fan: int
    step: int  # of the view beneath, like `reach`
    reach: int
    period: int  # more than any `n // step`

    def first(self, starts: Any) -> Any:
        return (starts % self.step * self.period + starts // self.step) * self.fan

    def beneath(self, numbers: Any) -> Any:
        phases, steps = divmod(numbers // self.fan, self.period)
        return steps * self.step + phases

    def terms(self, register: int) -> tuple[Term, ...]:
        if self.step == 1:
            return (Term(register, self.fan, _WHOLE, register - 1, 1),)
        return (
            Term(register, self.fan, self.period, register - 1, self.step),
            Term(register, self.fan * self.period, _WHOLE, register - 1, 1),
        )


class Tensor(NamedTuple):
    """What one number of the top level stands for in a dense field."""

    itemsize: int
    axes: tuple[Axis, ...]
    terms: tuple[Term, ...] = ()


class Parts(NamedTuple):
    """A row is so many parts. Each lies in one source row, as strands that are `stride` apart."""

    parts: int
    strands: int
    strand_bytes: int
    stride: int
    terms: tuple[Term, ...]


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """As few as give the same places in the same order."""
    merged: list[Axis] = []
    for axis in (axis for axis in axes if axis.size != 1):
        if merged and merged[-1][1:] == (axis.register, axis.size * axis.stride):
            axis = axis._replace(size=merged.pop().size * axis.size)
        merged.append(axis)
    return merged


def _digits(source: int, axes: Sequence[Axis]) -> tuple[Term, ...]:
    """For a register that counts through these axes in C order."""
    axes = _merged(axes)
    divisors = c_strides([axis.size for axis in axes])
    return tuple(Term(source, d, *axis) for d, axis in zip(divisors, axes, strict=True))


@dataclasses.dataclass(frozen=True, eq=False)
class Along:
    levels: tuple[Level, ...]  # from the source up
    tensors: Mapping[str, Tensor]

    @classmethod
    def of(cls, fields: Schema) -> Self:
        """With no level yet."""
        tensors = {}
        for name, field in fields.items():
            if field.kind == "dense":
                size, shape = field.dtype.itemsize, field.shape
                pairs = zip(shape, c_strides(shape), strict=True)
                tensors[name] = Tensor(size, tuple(Axis(n, BYTE, s * size) for n, s in pairs))
        return cls((), tensors)

    @property
    def top(self) -> int:
        """The register of the view's own numbers."""
        return ROW + len(self.levels)

    @property
    def repeats(self) -> int:
        """Of each source row, if there are no windows."""
        return math.prod(level.fan for level in self.levels)

    def axes(self, name: str, windows: Sequence[tuple[int, int]]) -> tuple[Axis, ...]:
        """`windows` has the length and the stride of those above the top level."""
        return (*(Axis(n, self.top, stride) for n, stride in windows), *self.tensors[name].axes)

    def split(
        self, name: str, kept: Sequence[int], windows: Sequence[tuple[int, int]], level: Level
    ) -> Self:
        """One level more, in which a field has only the axes `kept` of its rows."""
        tensors = {}
        for each, tensor in self.tensors.items():
            axes, terms = self.axes(each, windows), level.terms(self.top + 1) + tensor.terms
            if each == name:
                others = [axis for at, axis in enumerate(axes) if at not in kept]
                axes, terms = tuple(axes[at] for at in kept), _digits(self.top + 1, others) + terms
            tensors[each] = Tensor(tensor.itemsize, axes, terms)
        return type(self)((*self.levels, level), tensors)

    def source_starts(self, numbers: Any) -> Any:
        for level in reversed(self.levels):
            numbers = level.beneath(numbers)
        return numbers

    def source_stops(self, stops: Any) -> Any:
        """Past the last source row under the numbers before these."""
        for level in reversed(self.levels):
            stops = level.beneath(stops - 1) + level.reach
        return stops

    def source_reach(self, reach: int) -> int:
        """The most source rows that so many consecutive numbers can span."""
        for level in reversed(self.levels):
            reach = -(-(reach - 1) // level.fan) * level.step + level.reach
        return reach


@functools.lru_cache(1024)
def parts_of(along: Along, name: str, windows: tuple[tuple[int, int], ...]) -> Parts:
    tensor, axes = along.tensors[name], _merged(along.axes(name, windows))
    items = axes.pop().size if axes and axes[-1][1:] == (BYTE, tensor.itemsize) else 1
    strands, _, stride = axes.pop() if axes and axes[-1].register == BYTE else (1, BYTE, 0)
    parts, terms = math.prod(axis.size for axis in axes), _digits(PART, axes) + tensor.terms
    return Parts(parts, strands, items * tensor.itemsize, stride, terms)
