"""Where the numbers of a text table are: its separator, titles and header."""

import csv
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing", "?", "-", "."}
_SEPARATORS = ("\t", ";", "|", ",", " ")  # a tie goes to the earlier: 1,5;2,5 is two numbers
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d+|\.)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# A number with a slip or a unit in it is a bad value, to be reported: never a title to be skipped.
_NEARLY_A_NUMBER = re.compile(r"\W{0,2}(\d[\d\W]*(\w[\d\W]*)?|inf(inity)?)|#.*[!?]", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool

    @property
    def filled(self) -> list[int]:
        return [place for place, cell in enumerate(self.cells) if cell]


def split(lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[Row]:
    """The rows that hold anything. A line that starts with ``# `` may be a header, not data."""
    comments: set[int] = set()

    def prepared() -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            if line.startswith("# "):
                comments.add(number)
            line = line.removeprefix("# ")
            if line.strip() == '""':  # how pandas writes a missing value in a single column
                line = "nan"
            yield line.strip().expandtabs() if separator == " " else line

    reader = csv.reader(prepared(), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(reader.line_num, cells, reader.line_num in comments)
    except csv.Error as error:
        if strict:
            problem = f"line {reader.line_num} has a broken quotation, or the file is truncated"
            raise ValueError(f"{problem} ({error})") from error


def separator_of(lines: list[str]) -> str:
    """The separator that yields the most numbers."""

    def score(separator: str) -> int:
        rows = [row for row in split(lines, separator, strict=False) if not row.comment]
        counts = [sum(map(is_number, row.cells)) for row in rows]
        if separator == " ":  # spaces also part the words of titles and of text cells
            return sum(n for n, row in zip(counts, rows, strict=True) if n >= len(row.cells) - 1)
        return sum(counts)

    return max(_SEPARATORS, key=score)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_name(cell: str) -> bool:
    return not (cell.lower() in MISSING or is_number(cell) or _NEARLY_A_NUMBER.fullmatch(cell))


def header_and_start(rows: list[Row], target: str | None) -> tuple[Row | None, int]:
    """The header, if there is one, and the place in ``rows`` where the data starts."""
    data = [row for row in rows if not row.comment and any(map(is_number, row.cells))]
    if not data:
        raise ValueError("there are no numbers in it")
    width = max(statistics.multimode(len(row.filled) for row in data))
    typical = next(row for row in reversed(data) if len(row.filled) == width)
    numeric = [place for place in typical.filled if is_number(typical.cells[place])]

    def cells(row: Row) -> list[str]:
        return [row.cells[place] for place in numeric if place < len(row.cells)]

    def is_data(row: Row) -> bool:
        values = [cell for cell in cells(row) if cell]
        if row.comment or (values and all(map(is_name, values))):
            return False
        return any(map(is_number, values)) or 2 * len(row.filled) > width

    def is_wide(row: Row) -> bool:
        return len(row.filled) >= width - (not row.cells[0])

    start = next(i for i, row in enumerate(rows) if is_data(row) and row in data)
    while start and is_data(rows[start - 1]):  # rows of missing values alone
        start -= 1
    if target is not None and is_name(target):
        for place in reversed(range(start + 1)):
            if is_wide(rows[place]) and target.casefold() in map(str.casefold, rows[place].cells):
                return rows[place], place + 1
    if start and is_wide(rows[start - 1]):
        above = rows[start - 1]
        fits = above.filled[-1] <= max(row.filled[-1] for row in data)
        return (above if fits or not above.comment else None), start
    first = [cell for cell in rows[start].cells if cell]
    counting = [cell for cell in first if not is_name(cell)]
    if counting == [str(place) for place in range(len(counting))]:  # pandas' names for columns
        if any(map(is_name, cells(rows[start]))) or len(first) == width - 1:
            return rows[start], start + 1
        if len(data) > 1 and (len(first) > 3 or all("." in cell for cell in cells(typical))):
            raise ValueError(
                f"line {rows[start].line} may be column numbers or data: "
                "delete it if it is a header, or else write its 0 as 0.0"
            )
    return None, start
