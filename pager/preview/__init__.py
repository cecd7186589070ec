"""The first rows of a dataset, as a table for a terminal or a notebook."""

import html
import itertools
import shutil

from ..formats.brief import cut_to
from ..formats.schema import Field, time_dtype, type_name
from ..plan.selection import Selection
from ..terminal import escaped, printable, table_lines, width_of
from .cells import MOST_CHARACTERS, cells_of

_MOST_FIELDS = 20
_HEADINGS = 2  # a column starts with its field's name and type


def _type_of(field: Field) -> str:
    shape = list(field.shape) if field.shape else ""
    if field.categories is not None:
        return f"category{shape}"
    if (times := time_dtype(field)) is not None:
        return f"{times}{shape}" + " in UTC" * ("timezone" in field.attrs)
    return type_name(field).removesuffix("[]")


class Preview:
    """What `Dataset.head` gives. It holds only the text that it shows."""

    def __init__(self, selection: Selection, rows: int) -> None:
        fields, total = selection.viewed_fields, selection.view.rows
        first = selection.between(0, min(rows, total))
        self._numbers = ["", "", *map(str, range(first.view.rows))]
        self._columns = [
            [
                cut_to(escaped(name[: MOST_CHARACTERS + 1]), MOST_CHARACTERS),
                cut_to(_type_of(field), MOST_CHARACTERS),
                *cells_of(first.with_fields([name])),
            ]
            for name, field in itertools.islice(fields.items(), _MOST_FIELDS)
        ]
        self._summary = f"{first.view.rows:,} of {total:,} {'row' if total == 1 else 'rows'}"
        if len(fields) > _MOST_FIELDS:
            self._summary += f", and {_MOST_FIELDS} of {len(fields):,} fields"

    def __repr__(self) -> str:
        """Columns that do not fit the terminal's width go on in a further table."""
        room = shutil.get_terminal_size().columns - len(self._numbers[-1])
        tables: list[list[list[str]]] = []
        left = 0
        for column in ([printable(cell) for cell in column] for column in self._columns):
            if (width := 2 + max(map(width_of, column))) > left:
                tables.append([self._numbers])
                left = room
            tables[-1].append(column)
            left -= width
        texts = ("\n".join(table_lines(list(zip(*table, strict=True)))) for table in tables)
        return "\n\n".join([*texts, self._summary])

    def _repr_html_(self) -> str:
        lines = []
        for at, cells in enumerate(zip(self._numbers, *self._columns, strict=True)):
            tag = "th" if at < _HEADINGS else "td"
            inner = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
            lines.append(f"<tr>{inner}</tr>")
        # The classes keep a notebook from taking the text between two dollar signs for a formula.
        return (
            '<table class="tex2jax_ignore mathjax_ignore" style="white-space: pre">'
            f"<thead>{''.join(lines[:_HEADINGS])}</thead>"
            f"<tbody>{''.join(lines[_HEADINGS:])}</tbody></table><p>{self._summary}</p>"
        )
