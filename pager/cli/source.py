"""The options of a source, which every command that reads one takes."""

import argparse
import json
from typing import Any

from ..dataset import Dataset
from ..formats.outside import FORMATS
from ..ingest.kinds import KINDS
from ..ingest.options import option_names
from ..opening import open
from .output import printable


def _listed(text: str) -> list[str]:
    """Splits the text at each comma that does not follow a backslash."""
    return [part.replace("\0", ",") for part in text.replace("\\,", "\0").split(",")]


def _shape(text: str) -> list[int]:
    try:
        return [int(size) for size in text.replace("x", ",").split(",") if size]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected integers, as in 3,4, not {text!r}") from None


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:  # the text is not repeated, as it may hold a secret
        example = """'{"anon": true}'"""
        raise argparse.ArgumentTypeError(f"expected JSON, as in {example}: {error}") from None


def _number(text: str) -> int | float:
    try:
        return int(text) if text.lstrip("-+").isdigit() else float(text)
    except ValueError:
        raise ValueError(f"--fill takes NUMBER or COLUMN=NUMBER, and {text!r} is none") from None


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    def group(title: str) -> Any:
        return parser.add_argument_group(title, argument_default=argparse.SUPPRESS).add_argument

    add = group("any source")
    add("--format", metavar="NAME", help=f"{', '.join(FORMATS)}; default: by content or extension")
    add(
        "--fields",
        "--field",
        action="append",
        metavar="SPEC",
        help="a,b picks; y=label renames; x=a,b,c stacks into a matrix. May be repeated",
    )
    add("--like", metavar="DATASET", help="reuse its kinds, dtypes and category codes")
    add("--kinds", type=_listed, action="extend", metavar="FIELD=KIND", help=", ".join(KINDS))
    add("--max-categories", type=int, metavar="N", help="leave out text with more; default: 10000")
    add("--fill", action="append", metavar="[COLUMN=]NUMBER", help="for missing numbers")
    add("--mask-and-scale", action="store_true", help="apply _FillValue, scale_factor and the like")
    add("--storage-options", type=_json, metavar="JSON", help="for URLs, as fsspec takes them")
    add = group("raw binary")
    add("--dtype", help="such as uint16 or '>f4'")
    add("--shape", type=_shape, metavar="N[,N...]", help="of one row")
    add("--offset", metavar="SIZE", help="header bytes in each file")
    add = group("CSV")
    add("--sep", metavar="CHAR", help="the separator; 'tab' for a tab")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row is names")
    add("--skiprows", type=int, metavar="N", help="lines to pass over")
    add("--encoding", metavar="NAME", help="of any text; default: UTF-8, UTF-16 or Windows-1252")
    add("--decimal", metavar="CHAR", help="the decimal mark")
    add("--thousands", metavar="CHAR", help="the mark between thousands")
    add("--na-values", type=_listed, action="extend", metavar="A,B", help="more missing values")
    add("--keep-default-na", action=argparse.BooleanOptionalAction, help="NA, null and the like")
    add(
        "--text",
        type=_listed,
        action="extend",
        metavar="A,B",
        help="columns, or partitions of Parquet, to keep as text",
    )
    add("--date-format", metavar="FORMAT", help="as for strptime; default: ISO 8601 only")
    add("--quoting", action=argparse.BooleanOptionalAction, help="whether quotes enclose cells")
    add("--skip-blank-lines", action=argparse.BooleanOptionalAction, help="default: yes")
    add = group("HDF5")
    add("--transpose", action="store_true", help="reverse the axes of each array, as for MATLAB")
    add = group("LIBSVM")
    add("--one-based", action="store_true", help="the first column has the index 1")
    add("--n-features", type=int, metavar="N", help="the count of columns")


def _fields(specs: list[str]) -> dict[str, str | list[str]]:
    pairs: list[tuple[str, str | list[str]]] = []
    for spec in specs:
        name, renames, members = spec.partition("=")
        parts = _listed(members if renames else spec)
        if not renames:
            pairs += [(part, part) for part in parts]
        else:  # a trailing comma stacks a single column
            pairs.append((name, parts[0] if len(parts) == 1 else list(filter(None, parts))))
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError(f"--fields names a field twice: {' '.join(specs)}")
    return fields


def source_options(arguments: argparse.Namespace) -> dict[str, Any]:
    known = {*option_names(), "storage_options"}
    options = {name: value for name, value in vars(arguments).items() if name in known}
    if "fields" in options:
        options["fields"] = _fields(options["fields"])
    if "like" in options:
        options["like"] = open(options["like"], storage_options=options.get("storage_options"))
    if "kinds" in options:
        options["kinds"] = {n: kind for n, _, kind in (s.rpartition("=") for s in options["kinds"])}
        if "" in options["kinds"]:
            raise ValueError("--kinds takes FIELD=KIND, as in tokens=ragged")
    if "fill" in options:
        pairs = (spec.rpartition("=") for spec in options["fill"])
        options["fill"] = {name or None: _number(value) for name, _, value in pairs}
    return options


def add_path_arguments(parser: argparse.ArgumentParser, metavar: str = "PATH") -> None:
    parser.add_argument("paths", nargs="+", metavar=metavar, help="a dataset, files or patterns")
    parser.add_argument("--cache", metavar="DIR", help="for what is converted or fetched")
    parser.add_argument("--cache-bytes", metavar="SIZE", help="the most to keep of what is fetched")
    add_source_arguments(parser)


def open_paths(arguments: argparse.Namespace) -> tuple[Dataset, str]:
    """Opens the source that the arguments name, and also gives what to call it."""
    first, *others = arguments.paths
    cache = {"cache": arguments.cache, "cache_bytes": arguments.cache_bytes}
    dataset = open(arguments.paths, **cache, **source_options(arguments))
    return dataset, printable(first) + f" and {len(others)} more" * bool(others)
