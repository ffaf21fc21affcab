"""The user's own files: NumPy's formats and text tables."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..sources import Data
from . import archives, cells
from .arrays import as_list, from_arrays, numbers
from .encoding import encode
from .frames import Column, examples, for_messages, kept_places
from .notes import Notes, option, row_name
from .preparation import Preparation
from .table import read_table

_NUMPY = (".npy", ".npz")
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


def load(
    path: str | os.PathLike | pd.DataFrame,
    target: Column | None = None,
    *,
    drop: Sequence[Column] = (),
    categorical: Sequence[Column] = (),
    held_out: float = 0.2,
    key: int = 0,
    scaling: str = "columns",
    center: bool = True,
    task: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    comments: bool | None = None,
) -> Data:
    """A data set from a text table, a pandas frame, a ``.npy`` matrix or a ``.npz`` archive.

    In a table or a frame, categories are one-hot encoded, missing features are filled in, and
    rows with no target are left out. The result's ``notes`` say what was done.

    Args:
        target: the target's column, by name or by position (0 is the first, -1 the last). An
            archive holds ``X`` and ``y``, and perhaps ``X_test`` and ``y_test``; there ``target``
            names an array to use in place of ``y``.
        drop: columns to leave out, such as an identifier.
        categorical, held_out, key, scaling, center, task: as in ``from_arrays``.
        header, decimal, separator, comments: for a text table that could be read in two ways:
            whether it has a header, its decimal mark, its separator, and whether a line that
            starts with ``# `` is a comment.

    >>> frame = pd.DataFrame({"soil": ["clay", "sand"] * 5, "rain": range(10), "crop": range(10)})
    >>> load(frame, "crop").notes
    ("One-hot encoded 'soil' as 2 columns: 'clay', 'sand'.",)
    """
    preparation, notes = Preparation(held_out, key, scaling, center, task), Notes()
    drop, categorical = as_list(drop), as_list(categorical)
    layout: dict[str, Any] = dict(
        header=header, decimal=decimal, separator=separator, comments=comments
    )

    def from_frame(frame: pd.DataFrame) -> Data:
        features, y = examples(frame, target, drop, categorical, notes, task)
        X, sources = encode(features, notes)
        return preparation.apply(X, y, None, sources, notes)

    if isinstance(path, pd.DataFrame):
        _refuse_layout(layout)
        data = from_frame(path)
    else:
        with reading(path) as file:
            if file.suffix.lower() not in _NUMPY:
                data = from_frame(read_table(file, notes, target, drop, **layout))
            else:
                _refuse_layout(layout)
                arrays = archives.arguments(archives.read_numpy(file), target, drop, categorical)
                data = from_arrays(**arrays, **asdict(preparation))
    notes.warn()
    return data


def read_array(
    path: str | os.PathLike,
    ndim: int | None = None,
    *,
    header: bool | None = None,
    decimal: str | None = None,
) -> np.ndarray:
    """A spectrum, ``w0`` or covariance from a NumPy file or a text table.

    One row or one column gives a vector. ``ndim`` insists on a vector (1) or a matrix (2).
    ``header`` and ``decimal`` are as in ``load``. Nothing is filled in or left out.
    """
    with reading(path) as file:
        if file.suffix.lower() in _NUMPY:
            content = archives.read_numpy(file)
        else:
            content = _matrix(
                read_table(file, Notes(), comments=True, header=header, decimal=decimal)
            )
        if isinstance(content, dict):
            if len(content) != 1:
                raise ValueError(f"expected one array, but found {len(content)}")
            (content,) = content.values()
        array = numbers("the array", content)
        array = np.atleast_2d(array.squeeze()) if ndim == 2 else np.atleast_1d(array.squeeze())
        if array.ndim > (ndim or 2):
            wanted = "one row or one column" if ndim == 1 else "a matrix"
            hint = f"; if its commas are decimal marks, give {option('decimal', ',')}"
            hint = hint if array.shape[1:] == (2,) else ""
            raise ValueError(f"expected {wanted}, but the shape is {array.shape}{hint}")
        return array if array.dtype == np.float32 else array.astype(np.float64)


@contextmanager
def reading(path: str | os.PathLike) -> Iterator[Path]:
    """Turn whatever goes wrong with a file into a ValueError that names it."""
    file = Path(path).expanduser()
    try:
        if file.suffix.lower() in _PICKLES:
            raise ValueError("pickles can run code, so they are never loaded; use .npz or CSV")
        if file.suffix.lower() in _WORKBOOKS:
            raise ValueError("this is a workbook; save the sheet as CSV UTF-8")
        yield file
    except UnicodeDecodeError as error:
        raise ValueError(f"{file}: not UTF-8 text; save it as CSV UTF-8, .npy or .npz") from error
    except (EOFError, zipfile.BadZipFile, zlib.error, tokenize.TokenError) as error:
        raise ValueError(f"{file}: the file is truncated or damaged ({error})") from error
    except (MemoryError, OverflowError) as error:
        cause = "it is damaged, or claims more data than fits in memory"
        raise ValueError(f"{file}: {cause} ({error})") from error
    except OSError as error:
        raise ValueError(f"{file}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error


def _refuse_layout(layout: dict[str, Any]) -> None:
    for name, value in layout.items():
        if value is not None:
            raise ValueError(f"{name} applies only to a text table")


def _matrix(frame: pd.DataFrame) -> np.ndarray:
    """Every cell as a number."""
    columns = []
    for _, column in for_messages(frame).iloc[:, kept_places(frame, ())].items():
        values, words = cells.parse(column)
        cells.refuse_words(column, words, "correct it")
        if (gaps := np.isnan(values)).any():
            line = row_name(column.index, int(gaps.argmax()))
            raise ValueError(f"{line}, column {column.name} has a missing value; fill it in")
        columns.append(values)
    return np.column_stack(columns)
