"""Telling the user what was done to their table, and which option settles a doubt."""

import warnings
from collections.abc import Iterable

import pandas as pd


class Notes:
    """Sentences for ``Data.notes``. Those on lost rows or made-up values also make one warning."""

    def __init__(self) -> None:
        self.sentences: list[str] = []
        self.serious: list[str] = []

    def add(self, sentence: str, serious: bool = False) -> None:
        self.sentences.append(sentence)
        if serious:
            self.serious.append(sentence)

    def warn(self) -> None:
        """Warn at the line that called the public function."""
        if self.serious:
            warnings.warn(" ".join(self.serious), stacklevel=3)


def option(name: str, value: bool | str) -> str:
    """An option as Python and the command spell it."""
    if isinstance(value, bool):
        return f"{name}={value} (--{name if value else f'no-{name}'})"
    return f"{name}={value!r} (--{name} {value!r})"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(words: Iterable[str], most: int = 8) -> str:
    words = list(words)
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return ", ".join(words)


def row_name(index: pd.Index, place: int) -> str:
    """A file's line, or a frame's row."""
    return f"{'line' if index.name == 'line' else 'row'} {index[place]}"
