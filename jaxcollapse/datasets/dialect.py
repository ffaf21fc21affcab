"""The separator and quotation mark of a text table, judged from its first lines."""

import csv
import re
import statistics
from typing import NamedTuple

from .cells import is_number

_SEPARATORS = ("\t", ";", "|", ",", " ")  # a tie goes to the earlier: 1,5;2,5 is two numbers
_SINGLE_QUOTED = re.compile(r"(^|[\t;|, ])'[^']+'([\t;|, ]|$)")


class Row(NamedTuple):
    """A row from ``line`` to ``end``. It may start with ``# `` or with a quotation mark."""

    line: int
    end: int
    cells: list[str]
    comment: bool
    quoted: bool

    @property
    def filled(self) -> list[int]:
        return [place for place, cell in enumerate(self.cells) if cell]


class Dialect(NamedTuple):
    separator: str
    quote: str

    def rows(self, lines: dict[int, str], comments: bool = True) -> list[Row]:
        """Split a few numbered lines. One that starts with ``# `` may yet be a header."""
        numbers = list(lines)
        texts = [line.removeprefix("# ") if comments else line for line in lines.values()]
        if self.separator == " ":
            texts = [text.strip().expandtabs() for text in texts]
        reader = csv.reader(
            texts, delimiter=self.separator, quotechar=self.quote, skipinitialspace=True
        )
        rows, done = [], 0
        for cells in reader:
            first, last, done = numbers[done], numbers[reader.line_num - 1], reader.line_num
            comment = comments and lines[first].startswith("# ")
            quoted = lines[first].startswith(self.quote)
            rows.append(Row(first, last, [cell.strip() for cell in cells] or [""], comment, quoted))
        return rows


def dialect_of(lines: dict[int, str], separator: str | None, decimal: str | None) -> Dialect:
    """The quotation mark, and the separator that yields the most numbers in rows of one width."""
    text = "\n".join(lines.values())
    quote = "'" if '"' not in text and any(map(_SINGLE_QUOTED.search, lines.values())) else '"'
    below_titles = list(lines)[len(lines) // 3] if lines else 0

    def score(dialect: Dialect) -> int:
        if dialect.separator == decimal and quote not in text:
            return 0
        rows, width = with_numbers(dialect.rows(lines))
        rows = [row for row in rows if len(row.cells) == width and row.end >= below_titles]
        if dialect.separator == " ":  # spaces also part the words of text cells
            other = rf"{quote}.*?{quote}|(?<!\S)[-+\d.,eE]+(?!\S)"
            rows = [r for r in rows if not re.search("[;|,]", re.sub(other, "", lines[r.line]))]
        return sum(is_number(cell) for row in rows for cell in row.cells)

    return max((Dialect(s, quote) for s in separator or _SEPARATORS), key=score)


def with_numbers(rows: list[Row]) -> tuple[list[Row], int]:
    """The rows that hold a number, and their usual length. Comments count if no other does."""
    rows = [row for row in rows if any(map(is_number, row.cells))]
    rows = [row for row in rows if not row.comment] or [r for r in rows if len(r.cells) > 1]
    return rows, statistics.mode([len(row.cells) for row in reversed(rows)] or [0])
