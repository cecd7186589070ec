"""Turns a loader's arguments into its order."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compose.mixes import Mix, by_dataset
from ..dataset import Dataset
from ..formats.schema import field_vectors
from ..order.endless import Endless
from ..order.epochs import Epochs
from ..order.overlap import laid_out_rows, overlap_of
from ..order.passes import Order, Ranks
from ..order.settings import Settings
from ..order.shuffle import choose_chunking
from ..order.states import Subject
from ..order.weights import Weights, check_weights
from ..plan.checks import check_band_fits, check_mixing
from ..plan.columns import Columns
from ..plan.identity import Identity
from ..plan.on_host import ragged_offsets, sized
from ..plan.selection import Selection
from ..row_numbers import on_host


class Shuffling(NamedTuple):
    shuffle: bool | str
    seed: int
    shuffle_bytes: int


def check_shuffle(shuffle: object) -> bool | str:
    if isinstance(shuffle, bool | np.bool_ | int | None) and shuffle in (None, 0, 1):
        return bool(shuffle)
    if isinstance(shuffle, str) and shuffle == "full":
        return "full"
    raise ValueError(f'shuffle must be False, True or "full", not {shuffle!r}')


def divide_batch(rank: int, world_size: int, batch_size: int, lanes: int | None) -> Ranks:
    if lanes is None:
        return Ranks(world_size, range(rank, rank + 1), batch_size, share_bytes=False)
    own, rest = divmod(lanes, world_size)
    if rest:
        raise ValueError(f"lanes={lanes} must be a multiple of the {world_size} ranks")
    if batch_size % own:
        raise ValueError(
            f"lanes={lanes} must divide the global batch, which has {batch_size * world_size} "
            f"rows: batch_size={batch_size} on each of {world_size} ranks"
        )
    return Ranks(lanes, range(rank * own, (rank + 1) * own), batch_size // own, share_bytes=True)


def selections_of(data: Dataset | Mix) -> dict[Any, Selection]:
    """Return a loader's selections by name, with their fields in one order."""
    if isinstance(data, Dataset):
        return {0: sized(data._selection)}
    names = list(data.fields)
    return {name: sized(ds._selection.with_fields(names)) for name, ds in data._datasets.items()}


def order_for(
    data: Dataset | Mix,
    selections: dict[Any, Selection],
    shuffling: Shuffling,
    *,
    batch_size: int,
    lanes: int | None,
    weights: Any,
    steps: int | None,
    drop_last: bool,
    even_steps: bool,
) -> Order[Any]:
    if weights is not None and not shuffling.shuffle:
        raise ValueError('weights= draws rows at random, so it needs shuffle=True or "full"')
    is_mix = isinstance(data, Mix)
    shares = data._weights if isinstance(data, Mix) else {0: 1.0}
    by_name = _row_weights(data, weights) if isinstance(data, Mix) else {0: weights}
    subjects, total = {}, sum(shares.values())
    for name, selection in selections.items():
        option = f"the weights of dataset {name!r}" if is_mix else "weights"
        settings = _settings(selection, shuffling, name, by_name[name], option)
        if settings.chunking and shares[name] and not selection.view.line:
            part = shares[name] / total / (lanes or 1)
            check_mixing(selection, settings, part, batch_size)
        subjects[name] = Subject(settings, Identity(selection), bool(selection.view.line))
    if not is_mix and steps is None:
        return Epochs(subjects[0], drop_last, even_steps)
    if not len(data):
        raise ValueError(f"steps={steps} repeats the dataset's rows, but it has none")
    return Endless(subjects, shares, steps, is_mix)


def _row_weights(mix: Mix, weights: Any) -> dict[Any, Any]:
    """Take an array or None for each dataset, or else one array for the rows of all."""
    datasets = mix._datasets
    if weights is None:
        return dict.fromkeys(datasets)
    if isinstance(weights, Mapping):
        return by_dataset(dict.fromkeys(datasets) | dict(weights), datasets, "weights")
    if isinstance(weights, list | tuple) and not all(map(np.isscalar, weights)):
        return by_dataset(weights, datasets, "weights")
    values = check_weights(_values_of(weights), len(mix), "weights")
    stops = np.cumsum([len(ds) for ds in datasets.values()])
    return dict(zip(datasets, np.split(values, stops[:-1]), strict=True))


def _values_of(weights: Any) -> NDArray[Any]:
    """NumPy refuses a tensor that has a gradient, or a float that it does not know."""
    if hasattr(weights, "detach") and weights.is_floating_point():
        weights = weights.detach() if weights.element_size() > 2 else weights.detach().float()
    return on_host(weights)


def _settings(
    selection: Selection, shuffling: Shuffling, name: Any, weights: Any, option: str
) -> Settings:
    check_band_fits(selection)
    view, traits, (shuffle, seed, shuffle_bytes) = selection.view, selection.traits, shuffling
    own_seed = seed if name == 0 else f"{seed} {name!a}"  # or equal lengths would mean equal orders
    vectors = len(Columns(selection.fields))
    settings = Settings(view.rows, selection.nbytes(), vectors, shuffle, own_seed, shuffle_bytes)
    if shuffle is True:
        chunking = choose_chunking(
            view,
            selection.source.rows,
            traits.bands,
            row_bytes=selection.nbytes(1),
            source_row_bytes=selection.source_bytes(1),
            hard_to_pick=selection.is_strided or traits.computed,
            shuffle_bytes=shuffle_bytes,
        )
        overlap = overlap_of(view, traits.overlap)
        settings = dataclasses.replace(settings, chunking=chunking, overlap=overlap)
    if weights is None:
        return settings
    values = check_weights(_values_of(weights), view.rows, option)
    rows = laid_out_rows(view, settings.overlap)
    nbytes = settings.nbytes + _surplus_bytes(selection, values)
    weighed = Weights(values if rows is None else values[rows])
    return dataclasses.replace(settings, nbytes=nbytes, weights=weighed)


def _surplus_bytes(selection: Selection, weights: NDArray[Any]) -> int:
    """Work out what an epoch gains in size if the weights favour long ragged rows."""
    ragged = [field for field in selection.viewed_fields.values() if field.kind != "dense"]
    if not (ragged and len(weights)):
        return 0
    shares, surplus = weights / np.float64(weights.max()), 0.0
    for field, offsets in zip(ragged, ragged_offsets(selection), strict=True):
        # Unlike a sum, a running sum is rounded in the same way on every CPU.
        mean_items = (shares * np.diff(offsets)).cumsum()[-1] / shares.cumsum()[-1]
        item_bytes = sum(vector.width for vector in field_vectors(field)[1:])
        surplus += (mean_items * len(weights) - offsets[-1]) * item_bytes
    return max(int(surplus), 0)
