"""Files of text, compressed or not and in any encoding, as blocks of whole lines in UTF-8."""

import bz2
import codecs
import contextlib
import gzip
import lzma
import os
import re
from collections.abc import Callable, Generator
from typing import IO, Any, NamedTuple

import numpy as np

from ..errors import CorruptionError, FormatError
from .contents import damage

MAX_RECORD_BYTES = 128 << 20
_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Lines(NamedTuple):
    text: bytes
    offset: int  # within all the text
    done: float  # the share of the file, up to here


NO_TEXT = Lines(b"", 0, 1.0)  # stands for an empty file


def last_line_end(text: bytes, stop: int | None = None) -> int:
    """0 if there is none."""
    return text.rfind(b"\n", 0, stop) + 1 or text.rfind(b"\r", 0, stop) + 1


def _wide_encoding(head: bytes) -> str | None:
    for mark, name in _MARKS.items():
        if head.startswith(mark):
            return name
    for name, zeros, others in (("le", head[1::2], head[::2]), ("be", head[::2], head[1::2])):
        if 2 * zeros.count(0) > len(zeros) and 0 not in others:
            return f"utf-16-{name}"
    return None


class Text:
    """Without an `encoding` or a sign of UTF-16 or UTF-32, it is UTF-8 or else Windows-1252."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        if encoding is not None:
            try:
                b"1234".decode(encoding, "replace")
            except LookupError:
                raise ValueError(f"{encoding=} is not a known encoding") from None
        self.path, self._encoding = path, encoding

    def blocks(
        self, nbytes: int, cut: Callable[[bytes], int] = last_line_end
    ) -> Generator[Lines, None, None]:
        """Of about so many bytes. `cut` finds where the last whole record of some text ends."""
        with contextlib.ExitStack() as files:
            file = stream = files.enter_context(open(self.path, "rb"))
            for magic, unpack in _COMPRESSIONS.items():
                if re.match(magic, file.peek(16)):
                    stream = files.enter_context(unpack(file))
            size, guesser = max(os.fstat(file.fileno()).st_size, 1), _Guesser(self.path)
            with damage(self.path, CorruptionError):
                encoding = self._encoding or _wide_encoding(stream.peek(256)[:256])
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
                if text := text if decoder else guesser.utf8(text):
                    yield Lines(text, offset, file.tell() / size)
                    offset += len(text)

    def _decoded(self, decoder: codecs.IncrementalDecoder, raw: bytes, more: bool) -> bytes:
        try:
            return decoder.decode(raw, not more).encode()
        except UnicodeError as error:
            raise FormatError(f"{self.path}: {error}; name its encoding with encoding=") from None

    def at(self, offset: int) -> str:
        """The path and the line, for a message. This reads the file again."""
        line, ending = 1, b""
        for block in self.blocks(1 << 22) if offset else ():
            ending = ending or (b"\n" if b"\n" in block.text else b"\r")
            line += block.text.count(ending, 0, offset - block.offset)
            if block.offset + len(block.text) >= offset:
                break
        return f"{self.path}, line {line}"


class _Guesser:
    def __init__(self, path: str) -> None:
        self._path = path
        self._seen: set[str] = set()

    def utf8(self, text: bytes) -> bytes:
        if np.frombuffer(text, np.uint8).max(initial=0) < 128:  # isascii would hold the GIL
            return text
        try:
            text.decode()
            self._seen.add("UTF-8")
        except UnicodeDecodeError as error:
            self._seen.add("Windows-1252")
            return self._western(text, error.start)
        if len(self._seen) > 1:
            raise self._error("parts of it are UTF-8 and others are not")
        return text

    def _western(self, text: bytes, at: int) -> bytes:
        sample = text[max(at - (1 << 16), 0) : at + (1 << 16)]
        high = len(re.findall(rb"[\x80-\xff]", sample))
        in_utf8 = len(re.sub(rb"[\0-\x7f]+", b"", sample.decode(errors="ignore").encode()))
        in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{4,}", sample)))  # no Western words
        if len(self._seen) == 1 and 2 * max(in_utf8, in_runs) < high:
            with contextlib.suppress(UnicodeDecodeError):
                return text.decode("cp1252").encode()
        raise self._error(f"{text[max(at - 20, 0) : at + 20]!r} is not UTF-8")

    def _error(self, reason: str) -> FormatError:
        return FormatError(f"{self._path}: {reason}; name its encoding with encoding=")
