"""All the files of a source, with what their places say about them."""

import dataclasses
import os
import re
from typing import Any

from ..errors import warn
from ..formats.outside import FOLDER_FORMATS
from ..formats.outside.partitions import partition_keys
from ..remote.urls import Url
from .folders import files_in, is_read_whole
from .options import Options
from .paths import absolute, expand
from .strays import stray_doubts


def _in_full(folder: str | Url) -> str:
    return os.path.join(str(folder) if isinstance(folder, Url) else os.path.realpath(folder), "")


class Inventory:
    """What paths, patterns and URLs match. Folders are looked into only on demand."""

    def __init__(self, items: list[Any]) -> None:
        self._matches = [(item, expand([item])) for item in items]

    def matches(self) -> list[Any]:
        return [match for _, matches in self._matches for match in matches]

    def check_apart_from(self, target: str | Url, options: Options) -> None:
        """Refuses a target within a source's folder, of whose contents it would become a part."""
        place, has_pictures = _in_full(target), options.format == "images"
        hidden = r"/\." if has_pictures else r"/[._]"  # starts the names that are passed over
        for match in self.matches():
            if not (isinstance(match, Url) or (isinstance(match, str) and os.path.isdir(match))):
                continue
            below = place.removeprefix(_in_full(match))
            if below == place or re.search(hidden, f"/{below}"):
                continue
            if has_pictures or is_read_whole(match):
                raise ValueError(
                    f"{target} lies within {match}, and would be taken for a part of it. Put it "
                    "beside that folder, or start its name with a dot"
                )

    def open_folders(self, options: Options) -> tuple[list[Any], Options]:
        """Gives files in place of folders, and the options with their partition columns."""
        below = list[str]()
        opened = () if options.format in FOLDER_FORMATS else self._matches
        for at, (item, matches) in enumerate(opened):
            files, has_folders = list[Any](), False
            for match in matches:
                files += (found := files_in(match))
                if found[0] is not match:
                    has_folders = True
                    below += (str(file).removeprefix(str(match)) for file in found)
            if has_folders:  # `**` matches a folder and also its files
                files = list({str(file): file for file in files}.values())
            self._matches[at] = item, files
        paths = [str(file) for file in self.matches() if isinstance(file, str | Url)]
        keys = partition_keys(paths, below)
        return self.matches(), dataclasses.replace(options, partition_keys=keys)

    def warn_of_strays(self) -> None:
        """Warns of matches that are no part of the data.

        Files that were named one by one are taken as they are.
        """
        for item, files in self._matches:
            source = absolute(item) if isinstance(item, str) else item
            if isinstance(item, str | Url) and list(map(str, files)) != [str(source)]:
                for doubt in stray_doubts(source, files):
                    warn(doubt)
