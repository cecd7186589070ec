"""Files of text, compressed or not and in any encoding, as blocks of whole lines in UTF-8."""

import bz2
import codecs
import contextlib
import gzip
import lzma
import math
import os
import re
from collections.abc import Callable, Generator, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from ..errors import CorruptionError, FormatError
from .contents import damage

MAX_RECORD_BYTES = 128 << 20
Compressions = Mapping[bytes, Callable[[IO[bytes]], Any]]  # what unpacks each, by a file's start
COMPRESSIONS: Compressions = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_HEAD_BYTES = 1024


class Lines(NamedTuple):
    text: bytes
    offset: int  # within all the text
    done: float  # the share of the file, up to here


NO_TEXT = Lines(b"", 0, 1.0)  # stands for an empty file


def last_line_end(text: bytes, stop: int | None = None) -> int:
    """The offset behind the last line end before `stop`, or 0 if there is none."""
    return text.rfind(b"\n", 0, stop) + 1 or text.rfind(b"\r", 0, stop) + 1


def _encoding_of(sample: bytes, candidates: list[str]) -> str | None:
    """The candidate that the sample is in, or None if none of them decodes it."""
    from charset_normalizer import from_bytes

    # A table of codes and symbols is no prose, so it is neither refused as a mess nor, if it is
    # valid UTF-8, given a reading that looks more like a language.
    matches = from_bytes(
        sample, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False
    )
    names = [match.encoding for match in matches]
    return "utf_8" if "utf_8" in names else next(iter(names), None)


def _wide_encoding(head: bytes) -> str | None:
    """Which UTF-16 or UTF-32 a file starts in. Such a table has a mark, or many zero bytes."""
    has_mark = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not has_mark and 4 * head.count(0) <= len(head):
        return None
    while re.search(rb"[\xd8-\xdb]", head[-2:]):  # it may end within a pair of surrogates
        head = head[:-4]
    return _encoding_of(head, _WIDE)


class Text:
    """A file of text. Without an `encoding`, it is UTF-8, UTF-16, UTF-32 or Windows-1252."""

    def __init__(
        self, path: str, encoding: str | None = None, more_compressions: Compressions | None = None
    ) -> None:
        if encoding is not None:
            try:
                b"1234".decode(encoding, "replace")
            except LookupError:
                raise ValueError(f"{encoding=} is not a known encoding") from None
        self.path, self._encoding = path, encoding
        self._compressions = {**COMPRESSIONS, **(more_compressions or {})}

    def blocks(
        self, nbytes: int, cut: Callable[[bytes], int] = last_line_end
    ) -> Generator[Lines, None, None]:
        """Yields the text in blocks of about `nbytes`.

        `cut` finds where the last whole record of some text ends.
        """
        with contextlib.ExitStack() as files:
            file = stream = files.enter_context(open(self.path, "rb"))
            for magic, unpack in self._compressions.items():
                if re.match(magic, file.peek(16)):
                    stream = files.enter_context(unpack(file))
            size, narrow = max(os.fstat(file.fileno()).st_size, 1), _NarrowText(self.path)
            with damage(self.path, CorruptionError):
                head = stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]
            encoding = self._encoding or _wide_encoding(head)
            decoder = encoding and codecs.getincrementaldecoder(encoding)()
            rest, offset, more = b"", 0, True
            while more:
                with damage(self.path, CorruptionError):
                    count = max(nbytes, len(rest))
                    if stream is file and not decoder:  # ending with a line spares two copies
                        count += (
                            os.pread(file.fileno(), 1 << 14, file.tell() + count).find(b"\n") + 1
                        )
                    fresh = stream.read(count)
                    more = bool(stream.peek(1))
                text = rest + (self._decoded(decoder, fresh, more) if decoder else fresh)
                end = cut(text) if more else len(text)
                text, rest = text[:end], text[end:]
                if len(rest) > MAX_RECORD_BYTES:
                    raise FormatError(
                        f"{self.at(offset + end)}: no row ends within {MAX_RECORD_BYTES} bytes; "
                        "a quote may be left open"
                    )
                text = text if offset else text.removeprefix(codecs.BOM_UTF8)
                text = text if more else text.removesuffix(b"\x1a")  # ends a DOS file
                if text := text if decoder else narrow.utf8(text):
                    yield Lines(text, offset, file.tell() / size)
                    offset += len(text)

    def _decoded(self, decoder: codecs.IncrementalDecoder, raw: bytes, more: bool) -> bytes:
        try:
            return decoder.decode(raw, not more).encode()
        except UnicodeError as error:
            raise FormatError(f"{self.path}: {error}; name its encoding with encoding=") from None

    def at(self, offset: int) -> str:
        """The path and the line, for a message. This reads the file again."""
        return f"{self.path}, line {self.line_at(offset)}"

    def line_at(self, offset: int) -> int:
        line, ending = 1, b""
        for block in self.blocks(1 << 22) if offset else ():
            ending = ending or (b"\n" if b"\n" in block.text else b"\r")
            line += block.text.count(ending, 0, offset - block.offset)
            if block.offset + len(block.text) >= offset:
                break
        return line


class _NarrowText:
    """Turns blocks of whole lines into UTF-8. The first that is not ASCII tells their encoding."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._encoding: str | None = None

    def utf8(self, text: bytes) -> bytes:
        letters = np.frombuffer(text, np.uint8)
        if letters.max(initial=0) < 128:  # isascii would hold the GIL
            return text
        self._encoding = self._encoding or _encoding_of(text, _NARROW)
        at = int((letters >= 128).argmax())
        try:
            decoded = text.decode(self._encoding or "utf_8")
        except UnicodeDecodeError as error:
            at = error.start
        else:
            if self._encoding == "utf_8":
                return text
            if _may_be_western(text[at : at + (1 << 16)]):
                return decoded.encode()
        raise FormatError(
            f"{self._path}: it is neither all UTF-8 nor all Windows-1252, as "
            f"{text[max(at - 20, 0) : at + 20]!r} shows; name its encoding with encoding="
        )


def _may_be_western(sample: bytes) -> bool:
    """Whether bytes that Windows-1252 decodes, as it does nearly any, can be Western words.

    Those consist neither of long runs of accents nor of UTF-8's sequences. charset_normalizer does
    not tell them from a table in another script.
    """
    high = len(re.findall(rb"[\x80-\xff]", sample))
    in_utf8 = len(re.sub(rb"[\0-\x7f]+", b"", sample.decode(errors="ignore").encode()))
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{4,}", sample)))
    return 2 * max(in_utf8, in_runs) < high
