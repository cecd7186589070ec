"""What a batch holds for ragged and sparse fields. Their arrays may be of any one framework."""

import importlib
import numbers
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .errors import CorruptionError
from .formats.brief import brief
from .formats.schema import STRING_KINDS
from .formats.utf8 import first_invalid_row
from .native._core import split_strings
from .sizes import parse_count

NOT_UTF8 = "is not valid UTF-8"


class _Library:
    """The few operations that are needed, for the framework and device of one array."""

    def __init__(self, array: Any) -> None:
        modules = {kind.__module__.partition(".")[0] for kind in type(array).__mro__}
        if "jaxlib" in modules or hasattr(array, "aval"):  # a JAX array, or a tracer under jit
            modules.add("jax")
        self.name = next((name for name in ("torch", "cupy", "jax") if name in modules), "numpy")
        self.api: Any = importlib.import_module({"jax": "jax.numpy"}.get(self.name, self.name))
        self.place = {"device": array.device} if self.name == "torch" else {}

    def arange(self, stop: int) -> Any:
        return self.api.arange(stop, **self.place)

    def full(self, shape: tuple[int, ...], fill: Any, dtype: Any) -> Any:
        """To be used with `plain` arrays, and viewed as `dtype` in the end."""
        if self.name == "cupy" and self._is_exotic(dtype):
            bits = np.full((), fill, dtype).view(f"i{dtype.itemsize}")
            return self.api.full(shape, bits.item(), bits.dtype)
        return self.plain(self.api.full(shape, fill, dtype=dtype, **self.place))

    def plain(self, array: Any) -> Any:
        """As integers, if the framework cannot index arrays of this dtype."""
        if not self._is_exotic(array.dtype):
            return array
        return array.view(getattr(self.api, f"int{8 * array.dtype.itemsize}"))

    def restore(self, array: Any, dtype: Any) -> Any:
        return array.view(dtype) if self._is_exotic(dtype) else array

    def _is_exotic(self, dtype: Any) -> bool:
        starts = {"torch": ("float8", "uint16", "uint32", "uint64"), "cupy": ("float8", "bfloat")}
        return str(dtype).removeprefix("torch.").startswith(starts.get(self.name, ()))


def _array(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, list | tuple | range) else value


def _check_fill(fill: Any, dtype: Any) -> None:
    """Some frameworks would wrap it around or drop its fraction."""
    name = str(dtype).removeprefix("torch.")
    if "int" in name and isinstance(fill, numbers.Real):
        limits = np.iinfo(name)
        if not (limits.min <= fill <= limits.max and float(fill).is_integer()):  # type: ignore[operator]
            raise ValueError(
                f"fill={fill} is no {name}; have the loader cast the field with dtypes"
            )


class Ragged:
    """Rows of different lengths: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    __slots__ = ("_longest", "offsets", "values")

    def __init__(self, values: Any, offsets: Any) -> None:
        self.values, self.offsets = values, offsets
        self._longest: tuple[Any, int] | None = None  # some offsets, and their longest row

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"Ragged(values={brief(self.values)}, offsets={brief(self.offsets)})"

    def padded(self, fill: Any = 0, length: int | None = None) -> Any:
        """An array of shape `(rows, length, ...)`, with `fill` after the end of each row.

        Longer rows are cut to `length`. By default it is that of the longest row. A batch of a
        `Loader` or a `Lookup` knows that, and any other rows on a GPU have to wait for it.
        """
        values, offsets = _array(self.values), _array(self.offsets)
        library = _Library(values)
        lengths = offsets[1:] - offsets[:-1]
        if length is None and self._longest and self._longest[0] is self.offsets:
            length = self._longest[1]
        elif length is None:
            length = int(lengths.max()) if len(self) else 0
        _check_fill(fill, values.dtype)
        steps = library.arange(parse_count(length, "length"))
        filler = library.full((1, *values.shape[1:]), fill, values.dtype)
        extended = library.api.concatenate([library.plain(values), filler])
        picks = library.api.where(steps < lengths[:, None], offsets[:-1, None] + steps, len(values))
        return library.restore(extended[picks], values.dtype)


class Csr:
    """Sparse rows: row `i` has the `data` at the columns `indices`, from `indptr[i]` on.

    In those that gpu-pager returns, each row's columns ascend and none is repeated.
    """

    __slots__ = ("data", "indices", "indptr", "shape")

    def __init__(self, data: Any, indices: Any, indptr: Any, shape: Sequence[int]) -> None:
        self.data, self.indices, self.indptr = data, indices, indptr
        self.shape = tuple(map(operator.index, shape))

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<Csr of shape {self.shape} with {len(self.data)} entries>"

    def to_dense(self) -> Any:
        return self._dense(0)

    def _dense(self, fill: float) -> Any:
        data, indices = _array(self.data), _array(self.indices)
        library = _Library(data)
        rows = library.api.searchsorted(
            _array(self.indptr), library.arange(len(data)), side="right"
        )
        dense = library.full(self.shape, fill, data.dtype)
        if library.name == "jax":
            return dense.at[rows - 1, indices].set(data)
        dense[rows - 1, indices] = library.plain(data)
        return library.restore(dense, data.dtype)

    def to_native(self) -> Any:
        """SciPy's `csr_array`, CuPy's `csr_matrix`, a torch CSR tensor or JAX's `BCSR`."""
        name, arrays = _Library(self.data).name, (self.data, self.indices, self.indptr)
        if name == "torch":
            import torch

            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
                return torch.sparse_csr_tensor(
                    self.indptr, self.indices.to(self.indptr.dtype), self.data, self.shape
                )
        if name == "jax":
            from jax.experimental.sparse import BCSR

            return BCSR(arrays, shape=self.shape)
        if name == "cupy":
            from cupyx.scipy.sparse import csr_matrix

            if max(*self.shape, len(self.data)) >= 1 << 31:
                raise ValueError(f"CuPy's sparse matrices have 32-bit indices, too few for {self}")
            return csr_matrix(arrays, shape=self.shape)
        from scipy.sparse import csr_array

        if "float" in (dtype := np.asarray(self.data).dtype).name and dtype.itemsize < 4:
            raise TypeError(f"SciPy has no sparse {dtype}; have the loader cast it with dtypes")
        return csr_array(arrays, shape=self.shape)


class InvalidString(CorruptionError):
    """A stored row of text or bytes is malformed. Its `position` counts the rows of a batch."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(position, problem)
        self.position, self.problem = position, problem

    def __str__(self) -> str:
        return f"row {self.position} of the batch {self.problem}"


def _strings(values: Any, offsets: Any, is_text: bool) -> list[Any]:
    try:
        return split_strings(values, offsets, is_text)
    except ValueError:
        starts, stops = offsets[:-1], offsets[1:]
        for position in np.flatnonzero((starts < 0) | (stops < starts) | (stops > len(values)))[:1]:
            raise InvalidString(int(position), "has offsets that are out of order") from None
        raise InvalidString(first_invalid_row(values, offsets) or 0, NOT_UTF8) from None


def join_vectors(kind: str, shape: tuple[Any, ...], vectors: list[Any]) -> Any:
    """A field's value, from the arrays of its vectors in stored order."""
    if kind == "dense":
        return vectors[0]
    if kind == "ragged":
        return Ragged(vectors[1], vectors[0])
    if kind in STRING_KINDS:
        return _strings(vectors[1], vectors[0], kind == "text")
    return Csr(vectors[2], vectors[1], vectors[0], (len(vectors[0]) - 1, *shape))


def note_longest(value: Any, length: int) -> None:
    """Spare `padded` the search for the longest row."""
    if isinstance(value, Ragged):
        value._longest = value.offsets, length
