"""Saved states: the keys that all have, and whether one belongs to a loader's data.

docs/format.md describes both versions. A new state is flat and always has the same keys, since
`torch.distributed.checkpoint` loads only those that a fresh loader's has.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from .settings import Settings

VERSION = 2
_NEEDED_KEYS = ("data", "rows", "shuffle", "epoch", "stages")
_LARGEST_COUNT = 1 << 62


class Data(Protocol):
    """What a state knows of one dataset's values."""

    @property
    def label(self) -> str: ...

    def fits(self, label: str) -> bool:
        """Whether a state with this label is of the same rows."""

    def nbytes_in_version_1(self, label: str) -> int | None:
        """Return the size that a version 1 state took the rows for, or None if they are others."""


class Subject(NamedTuple):
    """One dataset of a loader."""

    settings: Settings
    data: Data
    is_packed: bool = False

    def described(self) -> dict[str, Any]:
        """Return what a state must remember of it, beside its label."""
        weights, overlap = self.settings.weights, self.settings.overlap
        more = {"overlap": overlap > 1 and overlap, "weights": weights and weights.digest}
        return {"nbytes": self.settings.nbytes} | {
            key: value for key, value in more.items() if value
        }

    def as_described(self, rows: Any, label: Any, described: Any, name: str = "") -> "Subject":
        """Check that a state is of these rows, and take over the sizes that its order rests on."""
        self.check_rows(rows, name)
        if not (isinstance(label, str) and self.data.fits(label)):
            raise other_data_error(name)
        if described.get("weights") != self.described().get("weights"):
            raise ValueError(f"the state is of other shuffle settings: the weights{name} differ")
        overlap = described.get("overlap", 1)
        if overlap not in (1, self.settings.overlap):
            raise malformed_error(f"its overlap is {overlap!r:.60}")
        return self.resized(count_in(described["nbytes"]), overlap)

    def resized(self, nbytes: int, overlap: int) -> "Subject":
        return self._replace(
            settings=dataclasses.replace(self.settings, nbytes=nbytes, overlap=overlap)
        )

    def check_rows(self, rows: Any, name: str = "") -> None:
        if rows == (own := self.settings.rows):
            return
        has_grown = type(rows) is int and 0 <= rows < own
        remedy = (
            f". If rows have been appended since, the state fits ds.subset(slice({rows})), or a "
            "concat whose members are each cut to their old length"
        )
        if self.is_packed:
            remedy = (
                ". If rows have been appended since, use ds.subset(slice(old_length)).pack(...)"
            )
        raise ValueError(
            f"the state is of other data{name}: it has rows={rows!r}, and this loader has "
            f"rows={own}{remedy * has_grown}"
        )


def other_data_error(name: str = "") -> ValueError:
    return ValueError(
        f"the state is of other data{name}: the values, the fields or the choice of rows differ"
    )


def shuffle_keys(shuffle: bool | str, seed: int, shuffle_bytes: int) -> dict[str, Any]:
    """Return the settings that matter, as a state names them."""
    return {
        "shuffle": shuffle,
        "seed": seed if shuffle else None,
        "shuffle_bytes": shuffle_bytes if shuffle is True else None,
    }


def check_state(state: Any, shuffle_settings: dict[str, Any]) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"a state is a dict from state_dict(), not a {type(state).__name__}")
    if type(version := state.get("version")) is not int or version < 1:
        raise no_state_error(f"its version is {version!r:.60}")
    if version > VERSION:
        raise ValueError(
            f"the state has version {version}, and this release reads up to version {VERSION}; "
            "upgrade gpu-pager"
        )
    if missing := [key for key in _NEEDED_KEYS if key not in state]:
        raise no_state_error(f"it lacks {', '.join(missing)}")
    count_in(state["epoch"])
    for name, value in shuffle_settings.items():
        if state.get(name) != value:
            raise ValueError(
                f"the state is of other shuffle settings: it has {name}={state.get(name)!r}, and "
                f"this loader has {name}={value!r}"
            )


def as_text(stages: dict[str, Any]) -> str:
    return json.dumps(stages, separators=(",", ":"))


def from_text(text: Any) -> dict[str, Any]:
    try:
        if isinstance(stages := json.loads(text), dict):
            return stages
    except (TypeError, ValueError, RecursionError):
        pass
    raise no_state_error(f"its stages are {text!r:.60}, not the text of a JSON object")


def count_in(value: Any, least: int = 0, most: int = _LARGEST_COUNT) -> int:
    if type(value) is not int or not least <= value <= most:
        raise malformed_error(f"{value!r:.60} is no count from {least} to {most}")
    return value


def malformed_error(reason: object) -> ValueError:
    return ValueError(f"the state's epoch or stages are malformed: {reason}")


def no_state_error(reason: str) -> ValueError:
    return ValueError(f"this is not a state from Loader.state_dict(): {reason}")


def other_passes_error(state_has: str, loader_has: str) -> ValueError:
    return ValueError(
        f"the state is of a loader over {state_has}, and this one is over {loader_has}"
    )
