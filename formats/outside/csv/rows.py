"""Finds where CSV rows end, and tidies their text before it is parsed."""

import re
import threading

import numpy as np

from ..text import last_line_end
from .layout import CsvLayout

_QUOTED = rb'"(?:[^"]++|"")*+"'


class Rows:
    """The text of rows, with cells between quotes kept whole."""

    def __init__(self, layout: CsvLayout) -> None:
        self._layout, self._local = layout, threading.local()
        sep = self._sep = re.escape(layout.sep.encode())
        bounds = sep + rb"\r\n" + b" " * layout.padded_quotes + b"\t" * (layout.sep == " ")
        self._quoted = rb"(?<![^%b])%b" % (bounds, _QUOTED)
        if not layout.quoting:
            self._quoted = rb"(?!)"
        self._closed = re.compile(rb'(?:[^"]++|%b|(?<=[^%b])")*+' % (self._quoted, bounds))

    def open_quote(self, text: bytes, stop: int) -> int | None:
        """The offset of a quote that is not closed before `stop`."""
        if not self._layout.quoting or self._count_quotes(text, stop) % 2 == 0:
            return None
        match = self._closed.match(text, 0, stop)
        return match.end() if match and match.end() < stop else None

    def _count_quotes(self, text: bytes, stop: int) -> int:
        """Counts the quotes before `stop`.

        `bytes.count` would hold the GIL, and new memory for each block doubles the time.
        """
        flags = vars(self._local).get("flags", ())
        if len(flags) <= stop:
            flags = self._local.flags = np.empty(stop + stop // 8 + 1, bool)
        quotes = np.equal(np.frombuffer(text, np.uint8, stop), ord('"'), out=flags[:stop])
        return int(np.count_nonzero(quotes))

    def last_end(self, text: bytes) -> int:
        end = last_line_end(text)
        while (quote := self.open_quote(text, end)) is not None:
            end = last_line_end(text, quote)
        return end

    def _outside_quotes(self, pattern: bytes, text: bytes, by: bytes = b"") -> bytes:
        if b'"' not in text:
            return re.sub(pattern, by, text)
        return re.sub(rb"(%b)|%b" % (self._quoted, pattern), lambda m: m[1] or by, text)

    def tidy(self, text: bytes) -> bytes:
        if self._layout.sep == " ":
            text = self._outside_quotes(rb"(?<![^\r\n])[ \t]+|[ \t]+(?![^\r\n])", text)
            return self._outside_quotes(rb"[ \t]{2,}|\t", text, b" ")
        if self._layout.padded_quotes:
            return self._outside_quotes(rb'(?<![^%b\r\n]) +(?=")|(?<=") +' % self._sep, text)
        return text

    def has_padded_separators(self, sample: bytes) -> bool:
        """Whether a blank follows each separator, which makes it a part of the layout."""
        bare = re.sub(_QUOTED, b"q", sample) if self._layout.quoting else sample
        return bool(re.search(self._sep + b" ", bare)) and not re.search(
            self._sep + rb"[^ \r\n]", bare
        )

    def without_padding(self, text: bytes) -> bytes:
        return self._outside_quotes(rb"(?<=%b) +" % self._sep, text)

    def without_blank(self, text: bytes) -> bytes:
        empty = b'|""' * (len(self._layout.names) > 1)  # alone, that is how a gap is written
        blank = rb"(?<![^\r\n])(?:[ \t%b]%b)++(?![^\r\n])" % (self._sep, empty)
        return re.sub(rb"%b|(%b)" % (blank, self._quoted), lambda m: m[1] or b"", text)
