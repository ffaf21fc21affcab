"""Which row of a text table names its columns."""

import re
from collections.abc import Sequence

import numpy as np

from .cells import is_name, is_number
from .dialect import Row, with_numbers
from .notes import option

_WORD_AND_VALUE = re.compile(r"[^\s=]+ \d*[.,]\d+")  # as in "about 1.5"


def header_and_body(
    rows: list[Row], header: bool | None, named: Sequence[str]
) -> tuple[Row | None, list[Row]]:
    """The header, if any, and the rows below it. ``named`` are columns that the user named."""
    data, length = with_numbers(rows)
    if not data:
        raise ValueError("there are no numbers in it")
    data = [row for row in data if len(row.cells) == length]
    width = len({place for row in data for place in row.filled})
    numeric = [p for p in range(length) if any(is_number(row.cells[p]) for row in data[-20:])]

    def is_data(row: Row) -> bool:
        values = [row.cells[place] for place in numeric if place in row.filled]
        if (row.comment and row not in data) or (values and all(map(is_name, values))):
            return False
        return any(map(is_number, values)) or 2 * len(row.filled) > width

    def is_wide(row: Row) -> bool:
        return len(row.filled) >= max(width - (not row.cells[0]), 1) or over_row_names(row, data)

    start = next(i for i, row in enumerate(rows) if row in data and is_data(row))
    while start and is_data(rows[start - 1]):  # rows that are faulty, or hold only gaps
        start -= 1
    wide = [i for i, row in enumerate(rows) if is_wide(row)]
    if header is False:
        return None, rows[min([start, *(i for i in wide if not rows[i].comment)]) :]
    names = {name.casefold() for name in named if not (name.isdecimal() and int(name) < width)}
    names = {name for name in names if not re.fullmatch(r"-\d+", name)}
    for i in [*sorted(wide, key=lambda i: rows[i].comment), *range(start)]:
        found = names & {cell.casefold().strip("'") for cell in rows[i].cells}
        if found and (i <= start or any(map(is_name, found))):
            return rows[i], rows[i + 1 :]
    above = [i for i in wide if i < start and all(row.comment for row in rows[i + 1 : start])]
    above = [i for i in above if not rows[i].comment or len(rows[i].cells) <= length]
    if above:
        place = min(above[::-1], key=lambda i: rows[i].comment)
        if width == 1 and not (header or rows[place].comment):
            _refuse_if(bool(_WORD_AND_VALUE.fullmatch(rows[place].cells[0])), rows[place])
        return rows[place], rows[place + 1 :]
    first, others = rows[start], [row for row in data if row.line > rows[start].line]
    if header or _names_columns(first, others, numeric, named):
        return first, rows[start + 1 :]
    return None, rows[start:]


def over_row_names(row: Row, data: list[Row]) -> bool:
    """Whether this is R's header, which has no cell above the rows' names."""
    names = [other.cells[0] for other in data]
    if len(row.filled) != len(data[0].cells) - 1 or not all(map(is_name, row.cells)):
        return False
    counting = len(names) > 2 and names == [str(i + 1) for i in range(len(names))]
    unquoted = len(row.cells) > 1 and (counting or all(map(is_name, names)))
    return len(set(names)) == len(names) and (data[0].quoted or unquoted)


def _names_columns(first: Row, others: list[Row], numeric: list[int], named: Sequence[str]) -> bool:
    """Whether a first row with numbers in it is a header. If it may be either, refuse it."""
    cells = [first.cells[place] for place in numeric if place in first.filled]
    below = [row.cells[place] for row in others for place in numeric[-len(cells) :]]
    labels = np.array([int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10])
    steps, has_word = np.diff(labels), any(map(is_name, cells))
    doubt = has_word
    if len(labels) and others and all(cell.isdecimal() or is_name(cell) for cell in cells):
        from_zero = labels.tolist() == list(range(len(labels)))  # pandas' names for columns
        years = (
            all(map(_is_year, map(str, labels)))
            and all(0 < abs(step) <= 25 for step in steps)
            and 2 * sum(map(_is_year, below)) < len(below)
        )
        has_corner = not first.cells[0] or any(map(is_name, first.cells))
        if (from_zero and (has_word or not first.cells[0])) or (
            years and has_corner and steps.size
        ):
            return True
        even = len(labels) > 2 and len(set(steps)) == 1 and steps[0] > 0
        unlike_the_rest = not any(cell.isdecimal() for cell in below)
        doubt |= (from_zero and len(labels) > 3) or ((from_zero or even) and unlike_the_rest)
        doubt |= years and len(first.cells) > 1
        doubt |= len(set(cells)) == len(cells) and not set(named).isdisjoint(cells)
    _refuse_if(doubt, first)
    return False


def _refuse_if(doubt: bool, row: Row) -> None:
    if doubt:
        raise ValueError(
            f"line {row.line} may be a header, column numbers or data: "
            f"give {option('header', True)} or {option('header', False)}"
        )


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(1[89]|2[01])\d\d", cell))
