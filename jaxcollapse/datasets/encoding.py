"""From a table's columns to features: numbers with their gaps filled, and one-hot categories."""

import re

import numpy as np
import pandas as pd

from . import cells
from .notes import Notes, counted, listed

MOST_CATEGORIES = 100
_IDENTIFIER = re.compile(r"'((?i:(.*[\W_])?id|rownames)|.*[a-z]I[Dd])'")  # as in messages: quoted
_AS_CATEGORY = "name it in categorical (--categorical)"


def encode(frame: pd.DataFrame, notes: Notes) -> tuple[np.ndarray, list[str]]:
    """The matrix of features, with NaN for a gap, and the column that each came from."""
    blocks, sources, empty = [], [], []
    for name, column in frame.items():
        values, words = cells.parse(column)
        if isinstance(column.dtype, pd.CategoricalDtype):
            block = _one_hot(column, notes)
        elif words.any():
            _require_category(column, values, words)
            block = _one_hot(column, notes)
        elif np.isnan(values).all():
            empty.append(str(name))
            continue
        elif _IDENTIFIER.fullmatch(str(name)) and len(np.unique(values)) == len(values):
            raise ValueError(
                f"column {name} is named like an identifier, and differs in every row; "
                "drop it (--drop), or rename it if it is a measurement"
            )
        else:
            block = values[:, None]
        blocks.append(block)
        sources += [str(name)] * block.shape[1]
    if not blocks:
        raise ValueError("every feature column is empty")
    if empty:
        notes.add(f"Left out {counted(len(empty), 'empty column')}: {listed(empty)}.", serious=True)
    return np.hstack(blocks), sources


def fill_gaps(X: np.ndarray, sources: list[str], pool: np.ndarray, notes: Notes) -> None:
    """Put the median of the pool's rows in each gap, in place. It follows any change of unit."""
    gaps = np.isnan(X)
    counts = []
    for j in np.flatnonzero(gaps.any(0)):
        known = X[:, j] if gaps[pool, j].all() else X[pool, j]
        X[gaps[:, j], j] = np.nanmedian(known)
        counts.append(f"{gaps[:, j].sum():,} in {sources[j]}")
    if counts:
        filled = counted(gaps.sum(), "missing value")
        notes.add(f"Filled {filled} with the column's median: {listed(counts)}.", serious=True)


def _require_category(column: pd.Series, values: np.ndarray, words: np.ndarray) -> None:
    """Refuse numbers with a stray word, and text that does not fall into a few groups."""
    numbers, counts = values[np.isfinite(values)], cells.as_text(column[words]).value_counts()
    infinite = column.dtype.kind == "f"
    if infinite or len(numbers) >= words.sum() or len(np.unique(numbers)) >= len(counts):
        cells.refuse_words(column, words, f"correct it, drop the column, or {_AS_CATEGORY}")
    if not look_like_categories(counts):
        raise ValueError(
            f"column {column.name} holds the text {counts.index[0]!r:.40} and "
            f"{counted(len(counts) - 1, 'other value')} in {counted(len(column), 'row')}, like "
            f"an identifier, a date or free text; drop it (--drop), or {_AS_CATEGORY}"
        )


def look_like_categories(counts: pd.Series) -> bool:
    """Whether values that occur this often fall into a few groups."""
    return len(counts) <= MOST_CATEGORIES and 2 * (counts == 1).sum() <= counts.sum()


def categories(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's number among the sorted categories, and their names.

    Spellings of a word make one category, but codes such as Aa and aa stay apart.
    """
    text = cells.as_text(column).str.normalize("NFKC")
    text = text.mask(text.str.lower().isin(cells.GAPS), "")
    codes, _ = pd.factorize(text.mask(text.str.len() > 2, text.str.casefold()), sort=True)
    return codes, text.groupby(codes).first()


def _one_hot(column: pd.Series, notes: Notes) -> np.ndarray:
    codes, levels = categories(column)
    shown = listed((f"{level!r:.30}" if level else "missing" for level in levels), 5)
    notes.add(f"One-hot encoded {column.name} as {counted(len(levels), 'column')}: {shown}.")
    return np.equal.outer(codes, range(len(levels))).astype(np.float64)
