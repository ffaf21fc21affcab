"""The one reader of text tables."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..core import checks
from . import cells
from .dialect import Dialect, Row, dialect_of
from .frames import INDEX, Column, kept_places
from .header import header_and_body, over_row_names
from .notes import Notes, counted, option

_SAMPLE = 100  # the lines that settle the layout
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT_FLOATS = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}  # then the default
_BLANK = re.compile(r'(?:[\s,;|]|"")*|#\s*')
_REMARK = re.compile(r'((?:^|[,;\t|])[-+\d.eE ]*[\d.])(?:(?: +#|# )[^"]*|\t# [^\W\d][^\t]*)$')


def read_table(
    path: Path,
    notes: Notes,
    target: Column | None = None,
    drop: Sequence[Column] = (),
    *,
    header: bool | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    comments: bool | None = None,
) -> pd.DataFrame:
    """The cells under the header, by line number. ``target`` and ``drop`` help to find it."""
    if decimal is not None:
        checks.choice("decimal", decimal, (".", ","))
    if separator is not None and len(separator := separator.replace("\\t", "\t")) != 1:
        raise ValueError(f"separator must be one character, not {separator!r}")
    if header not in (None, True, False) or type(header) is int:  # pandas' 0 would mean True
        raise ValueError(f"header must be True or False, not {header!r}")
    lines = _lines(path, remarks=comments is not False)
    sample = dict(itertools.islice(lines.items(), _SAMPLE))
    named = [column.strip() for column in (target, *drop) if isinstance(column, str)]
    try:
        dialect = dialect_of(sample, separator, decimal)
        head, body = header_and_body(dialect.rows(sample, comments is not False), header, named)
        if not body:
            raise ValueError("there are no rows below the header")
        if titles := [n for n in sample if n < (head or body[0]).line and sample[n][0] != "#"]:
            notes.add(f"Skipped {counted(len(titles), 'line')} above the table.")
        lines = {number: line for number, line in lines.items() if number >= body[0].line}
        if comments is not False:
            first = {"0", head.cells[0].casefold() if head else "0"}
            labelled = not first.isdisjoint(str(column).casefold() for column in drop)
            _remove_comments(lines, dialect, head or body[0], labelled, comments, notes)
        body = [row for row in body if row.line in lines]
        if not body:
            raise ValueError("there are no numbers in it")
        names = _names(head, body)
        shown = cells.marks_shown(cell for row in body for cell in row.cells)
        mark = "." if dialect.separator == "," else decimal or min(shown, default=None)
        frame = _parse(lines, dialect, names, mark if decimal in (None, mark) else None)
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"a quotation is broken, or the file is truncated ({error})") from error
    written = [[row.cells[p] for row in body if p < len(row.cells)] for p in names]
    return _with_points(frame, written, kept_places(frame, drop), dialect.separator, decimal)


def _lines(path: Path, remarks: bool) -> dict[int, str]:
    """The lines that hold anything, by number, less any remark after their last number."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        lines = {n: line.rstrip("\n") for n, line in enumerate(file, 1)}
    lines |= {n: "nan" for n, line in lines.items() if line == '""'}  # pandas' gap in one column
    if any("\0" in line for line in lines.values()):
        raise ValueError("not UTF-8 text; save it as CSV UTF-8, .npy or .npz")
    return {
        n: _REMARK.sub(r"\1", line) if remarks and "#" in line else line
        for n, line in lines.items()
        if not _BLANK.fullmatch(line)
    }


def _remove_comments(
    lines: dict[int, str],
    dialect: Dialect,
    top: Row,
    dropped: bool,
    sure: bool | None,
    notes: Notes,
) -> None:
    """Delete lines that start with ``# ``, unless it belongs to a row's label, as in ``# 1``."""
    marked = {n: lines.pop(n) for n in list(lines) if lines[n].startswith("# ")}
    rows = [row for n, line in marked.items() for row in dialect.rows({n: line}, comments=False)]
    rows = [r for r in rows if len(r.cells) == len(top.cells) and r.cells[0] != "#"]
    rows = [row for row in rows if any(map(cells.is_number, row.cells[1:]))]
    if not rows:
        return
    others = dialect.rows(dict(itertools.islice(lines.items(), _SAMPLE)))
    if sure or not (dropped or not any(cells.is_number(row.cells[0]) for row in others)):
        notes.add(f"Skipped {counted(len(rows), 'row')} commented out with '# '.")
        return
    if others and not all(row.cells[0][2:].isdecimal() for row in rows):
        raise ValueError(
            f"line {rows[0].line} may be a comment or a row: "
            f"give {option('comments', True)} or {option('comments', False)}"
        )
    notes.add(
        f"Kept {counted(len(rows), 'row')} labelled like {rows[0].cells[0]!r}; "
        f"{option('comments', True)} skips them.",
        serious=bool(others),
    )
    kept = sorted((lines | {row.line: marked[row.line] for row in rows}).items())
    lines.clear()
    lines.update(kept)


def _names(head: Row | None, body: list[Row]) -> dict[int, str]:
    """The columns' names, by their place in a line. With no header they are empty."""
    if head is None:
        filled = {place for row in body[:-1] or body for place in row.filled}
        return dict.fromkeys(range(min(filled), max(filled) + 1), "")
    shift = int(over_row_names(head, body) and any(row.cells[-1] for row in body))
    names = {place + shift: re.sub("^'(.*)'$", r"\1", head.cells[place]) for place in head.filled}
    before = min(names) - 1
    return {before: INDEX} | names if any(before in row.filled for row in body) else names


def _parse(
    lines: dict[int, str], dialect: Dialect, names: dict[int, str], mark: str | None
) -> pd.DataFrame:
    """Split the lines with pandas, and refuse one with too few or too many cells.

    If the decimal ``mark`` is known, columns of plain numbers are converted on the way.
    """
    separator, last = dialect.separator, max(names)
    counts = (len(s.split()) if separator == " " else s.count(separator) for s in lines.values())
    places = range(max(last + 1, *counts) + 1)  # room for the longest line
    frame = pd.read_csv(
        io.BytesIO("\n".join([separator.join(map(str, places)), *lines.values()]).encode()),
        sep=r"\s+" if separator == " " else separator,
        quotechar=dialect.quote,
        skipinitialspace=True,
        dtype=None if mark else object,
        decimal=mark or ".",
        na_values={str(p): ["", "NA", "nan", "NaN"] if p in names else [""] for p in places},
        keep_default_na=False,
        low_memory=False,
        **_EXACT_FLOATS,
    )
    numbers, spans = np.array(list(lines)), np.ones(len(frame), int)
    if len(frame) < len(lines):  # quoted cells run over several lines
        spans += sum(cells.as_text(c).str.count("\n").to_numpy() for _, c in frame.items())
    frame.index = pd.Index(numbers[np.cumsum(spans) - spans], name="line")
    spare = frame.iloc[:, [place for place in places if place not in names]]
    long = spare.dropna(axis=1, how="all").apply(cells.as_text).ne("").any(axis=1)
    for number in frame.index[long | (frame.iloc[:, last].isna() & (spans == 1))]:
        (row,) = dialect.rows({number: lines[number]}, comments=False)
        if long[number] or len(row.cells) <= last:
            cause = "is a separator inside a value?" if long[number] else "is the file truncated?"
            raise ValueError(
                f"line {number} has {counted(len(row.filled), 'value')}, but the table has "
                f"{counted(len(names), 'column')} parted by {separator!r}; {cause}"
            )
    return frame.iloc[:, list(names)].set_axis(list(names.values()), axis=1)


def _with_points(
    frame: pd.DataFrame, sample: list[list[str]], used: list[int], separator: str, mark: str | None
) -> pd.DataFrame:
    """Settle the decimal mark on the columns in use, and rewrite numbers that are still text."""
    texts = {p: cells.as_text(frame.iloc[:, p]) for p in used if frame.dtypes.iloc[p].kind == "O"}
    written = [texts[p].unique() if p in texts else sample[p] for p in used]
    mark = mark or cells.decimal_mark(written, separator)
    for place, text in texts.items():
        frame.isetitem(place, cells.with_points(text, mark))
    return frame
