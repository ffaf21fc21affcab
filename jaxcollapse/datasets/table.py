"""The one reader of text tables."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .layout import MISSING, Row, header_and_start, is_number, separator_of, split

_SAMPLE = 100  # the rows that settle the layout; the rest stream through
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
Column = str | int


class Table(NamedTuple):
    """Finite numbers, and the place of the target's column among them."""

    values: np.ndarray
    target: int | None

    @classmethod
    def of(cls, matrix: np.ndarray, target: Column | None, drop: Sequence[Column]) -> "Table":
        kept, place = _select([""] * matrix.shape[1], target, drop)
        return cls(matrix[:, kept], place)


def read_table(path: Path, target: Column | None = None, drop: Sequence[Column] = ()) -> Table:
    """Read the columns that are not dropped. Titles, empty rows and an index column are skipped."""
    with path.open(encoding="utf-8-sig") as file:
        lines = list(itertools.islice(file, _SAMPLE))
        if any("\0" in line for line in lines):
            raise ValueError("not UTF-8 text; save it as CSV UTF-8, .npy or .npz")
        rows = split(itertools.chain(lines, file), separator_of(lines))
        sample = list(itertools.islice(rows, _SAMPLE))
        header, start = header_and_start(sample, target if isinstance(target, str) else None)
        columns, names, index = _columns(header, [row for row in sample[start:] if not row.comment])
        kept, place = _select(names, target, drop)
        parser = _Parser({columns[i]: repr(names[i]) if names[i] else str(i) for i in kept})
        known = {*columns, *index}
        values = []
        for row in itertools.chain(sample[start:], rows):
            if row.comment:
                continue
            if len(row.cells) <= columns[-1] or not known.issuperset(row.filled):
                short = len(row.cells) <= columns[-1]
                cause = "is the file truncated?" if short else "is a separator inside a value?"
                raise ValueError(
                    f"line {row.line} has {len(row.filled)} values, but the table has "
                    f"{len(known)} columns; {cause}"
                )
            values.append(parser.parse(row))
    if not values:
        raise ValueError("there are no rows below the header")
    parser.check_marks()
    return Table(np.array(values), place)


def _columns(header: Row | None, body: list[Row]) -> tuple[list[int], list[str], list[int]]:
    """The places and names of the columns, and the place of an unnamed index before them."""
    if header is None:
        filled = {place for row in body[:-1] or body for place in row.filled}
        places = list(range(min(filled), max(filled) + 1))
        return places, [""] * len(places), []
    first = header.filled[0]
    index = [first - 1] if first and all(first - 1 in row.filled for row in body) else []
    if header.cells[first] == "Unnamed: 0":
        index.append(first)
    places = [place for place in header.filled if place not in index]
    return places, [header.cells[place] for place in places], index


def find(name: str, names: list[str]) -> int | None:
    """The place of a name, spelt exactly or else in another letter case."""
    for spelling in str, str.casefold:
        places = [i for i, other in enumerate(names) if spelling(other) == spelling(name.strip())]
        if len(places) > 1:
            raise ValueError(f"the name {name!r} appears {len(places)} times")
        if places:
            return places[0]
    return None


def _select(
    names: list[str], target: Column | None, drop: Sequence[Column]
) -> tuple[list[int], int | None]:
    def locate(argument: str, column: Column) -> int:
        if isinstance(column, str) and column and (place := find(column, names)) is not None:
            return place
        if re.fullmatch(r"-?\d+", str(column)) and -len(names) <= int(column) < len(names):
            return int(column) % len(names)
        listed = ", ".join(map(repr, names[:12])) + ", …" * (len(names) > 12)
        choices = f"the columns are {listed}" if any(names) else "there is no header"
        raise ValueError(
            f"{argument} {column!r} is not a column: {choices}; "
            f"positions run from 0 to {len(names) - 1}"
        )

    dropped = {locate("drop", column) for column in drop}
    kept = [place for place in range(len(names)) if place not in dropped]
    if target is None:
        return kept, None
    if (place := locate("target", target)) in dropped:
        raise ValueError(f"target {target!r} is also in drop")
    return kept, kept.index(place)


class _Parser:
    """Turns cells into numbers, and remembers the first of each kind of decimal mark."""

    def __init__(self, labels: dict[int, str]) -> None:
        self.labels = labels
        self.marks: dict[str, str] = {}

    def parse(self, row: Row) -> np.ndarray:
        cells = [row.cells[place] for place in self.labels]
        joined = "".join(cells)
        if "_" not in joined and ("." not in joined or "point" in self.marks):
            try:
                if np.isfinite(values := np.array(cells, np.float64)).all():
                    return values
            except ValueError:
                pass
        return np.array([self._cell(row, place) for place in self.labels])

    def _cell(self, row: Row, place: int) -> float:
        cell = row.cells[place]
        where = f"line {row.line}, column {self.labels[place]}"
        if cell.lower() in MISSING:
            raise ValueError(f"{where} has a missing value; fill it in or remove the row")
        if cell.lower() in ("true", "false"):
            return float(cell.lower() == "true")
        if not is_number(cell):
            raise ValueError(
                f"{where} holds the text {cell!r:.40}, not a plain finite number; "
                "correct it, or drop the column"
            )
        if "," in cell or "." in cell:
            mark = "point" if "." in cell else "either" if _THOUSANDS.fullmatch(cell) else "comma"
            self.marks.setdefault(mark, f"{cell!r} ({where})")
        if np.isinf(value := float(cell.replace(",", ".").replace("−", "-"))):
            raise ValueError(f"{where} holds {cell!r:.40}, which is too large")
        return value

    def check_marks(self) -> None:
        comma = self.marks.get("comma") or self.marks.get("either")
        fix = "use decimal points and no thousands separators"
        if comma and "point" in self.marks:
            raise ValueError(f"{comma} has a comma, but {self.marks['point']} a point; {fix}")
        if comma and "comma" not in self.marks:
            raise ValueError(f"the comma in {comma} may mark decimals or thousands; {fix}")
