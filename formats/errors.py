"""The errors that data itself can cause."""


class PagerError(Exception):
    """Base of every error that is specific to gpu-pager."""


class FormatError(PagerError):
    """The input is of an unknown, ambiguous or unsupported format."""


class CorruptionError(FormatError):
    """Stored bytes are damaged, cut short or missing."""


class SchemaError(PagerError):
    """A batch or file does not fit the others."""
