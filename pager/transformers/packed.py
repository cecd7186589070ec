"""Turns a batch of packed rows into the arguments of a causal language model."""

from collections.abc import Mapping
from typing import Any

import torch

from ..values import Ragged

_NO_LOSS = -100
_MADE_BY_PACK = ("segment_ids", "position_ids", "seq_lengths")


def causal_lm(
    batch: Mapping[str, Any], *, tokens: str = "input_ids", labels: str | None = None
) -> dict[str, Any]:
    """Return a model's keyword arguments, with no attention or loss across pieces or on the fill.

    `tokens` and `labels` name fields. Labels are not shifted, and are -100 where there is to be no
    loss. By default they are the tokens. Nothing here waits for the GPU or changes the batch.
    """
    _check_fields(batch, tokens, labels)
    input_ids, positions = batch[tokens].long(), batch["position_ids"].long()
    targets = input_ids if labels is None else batch[labels].long()
    # The first token of a piece would be predicted from the last one of the piece before it.
    has_no_loss = (positions == 0) | (batch["segment_ids"] == 0)
    ends = batch["seq_lengths"].values.cumsum(0, dtype=torch.int32)
    edges = torch.nn.functional.pad(ends, (1, 0))
    row_length = input_ids.shape[1]
    return {
        "input_ids": input_ids,
        "labels": targets.masked_fill(has_no_loss, _NO_LOSS),
        # Models find the pieces by their positions, but only with neither a mask nor a cache.
        "position_ids": positions,
        "use_cache": False,
        # Flash attention lays the rows end to end, and needs only a bound on the longest piece.
        "cu_seq_lens_q": edges,
        "cu_seq_lens_k": edges,
        "max_length_q": row_length,
        "max_length_k": row_length,
    }


def _check_fields(batch: Mapping[str, Any], tokens: str, labels: str | None) -> None:
    if not isinstance(batch, Mapping):
        raise TypeError(
            f"causal_lm takes a batch of a pager.Loader, which is a dict, not a "
            f"{type(batch).__name__}"
        )
    named = {"tokens": tokens} if labels is None else {"tokens": tokens, "labels": labels}
    for role, name in named.items():
        if not isinstance(name, str):
            raise TypeError(f"{role} must be the name of a field, not a {type(name).__name__}")
        if name not in batch:
            raise ValueError(
                f"the batch has no field {name!r}; give {role}= one of {', '.join(batch)}"
            )
    if missing := [name for name in _MADE_BY_PACK if name not in batch]:
        raise ValueError(
            f"the batch lacks {', '.join(missing)}; load it from ds.pack(length), and keep the "
            "fields that pack adds"
        )
    for name in (*named.values(), "segment_ids", "position_ids"):
        _check_integers(name, batch[name])
        if batch[name].ndim != 2 or batch[name].shape != batch[tokens].shape:
            raise ValueError(
                f"field {name!r} has the shape {tuple(batch[name].shape)}, but tokens, labels and "
                "positions must all have one shape (rows, length)"
            )
    if not isinstance(lengths := batch["seq_lengths"], Ragged):
        raise TypeError(f"field 'seq_lengths' must be a Ragged, not a {type(lengths).__name__}")
    _check_integers("seq_lengths", lengths.values)


def _check_integers(name: str, value: Any) -> None:
    if not isinstance(value, torch.Tensor):
        raise TypeError(
            f"field {name!r} is of type {type(value).__name__}, not a tensor; load it from "
            'ds.pack(length) with framework="torch"'
        )
    if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise TypeError(f"field {name!r} must hold integers, not {value.dtype}")
