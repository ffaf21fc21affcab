"""The user's own files: NumPy's formats and text tables."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..sources import Data
from .arrays import from_arrays, numbers
from .table import Table, find, read_table

_NUMPY = (".npy", ".npz")
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


def load(
    path: str | os.PathLike,
    target: str | int | None = None,
    *,
    drop: Sequence[str | int] = (),
    **options: Any,
) -> Data:
    """A data set from a text table, a ``.npy`` matrix or a ``.npz`` archive.

    Args:
        target: the target's column, by name or by position (0 is the first, -1 the last). An
            archive holds ``X`` and ``y``, and perhaps ``X_test`` and ``y_test``; there ``target``
            names an array to use in place of ``y``.
        drop: columns to leave out, such as an identifier.
        options: ``held_out``, ``key`` and ``scaling``, as in ``from_arrays``.
    """
    drop = [drop] if isinstance(drop, str | int) else drop
    with reading(path) as file:
        if file.suffix.lower() not in _NUMPY:
            table = read_table(file, target, drop)
        elif isinstance(content := _read_numpy(file), dict):
            if drop:
                raise ValueError("drop applies to tables, not to an archive of arrays")
            return from_arrays(*_named_arrays(content, target), **options)
        elif content.ndim == 2:
            table = Table.of(numbers("the array", content), target, drop)
        else:
            raise ValueError(f"expected a matrix of rows, but the shape is {content.shape}")
        if table.target is None:
            raise ValueError("target must say which column to predict, by name or position")
        if table.values.shape[1] < 2:
            raise ValueError("there is no feature column beside the target")
        X = np.delete(table.values, table.target, axis=1)
        return from_arrays(X, table.values[:, table.target], **options)


def read_array(path: str | os.PathLike, ndim: int | None = None) -> np.ndarray:
    """A spectrum, ``w0`` or covariance from a NumPy file or a text table.

    One row or one column gives a vector. ``ndim`` insists on a vector (1) or a matrix (2).
    """
    with reading(path) as file:
        content = _read_numpy(file) if file.suffix.lower() in _NUMPY else read_table(file).values
        if isinstance(content, dict):
            if len(content) != 1:
                raise ValueError(f"expected one array, but found {len(content)}")
            (content,) = content.values()
        array = numbers("the array", content)
        array = np.atleast_2d(array.squeeze()) if ndim == 2 else np.atleast_1d(array.squeeze())
        if array.ndim > (ndim or 2):
            wanted = "one row or one column" if ndim == 1 else "a matrix"
            hint = "; if its commas are decimal marks, use points" * (array.shape[1:] == (2,))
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
    except OSError as error:
        raise ValueError(f"{file}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error


def _read_numpy(file: Path) -> np.ndarray | dict[str, np.ndarray]:
    with file.open("rb") as stream:
        try:
            content = np.load(stream, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
        except ValueError as error:
            if "pickle" in str(error):
                raise ValueError(
                    "this is not a plain NumPy array, and pickled objects are never loaded"
                ) from None
            raise EOFError(error) from error


def _named_arrays(arrays: dict[str, np.ndarray], target: str | int | None) -> list[Any]:
    """X, y, X_test and y_test, in any letter case; the first two may end in ``_train``."""
    names = [name.removesuffix("_train") for name in arrays]
    stems = "X", "y" if target is None else str(target).removesuffix("_train")
    wanted = [*stems, *(f"{stem}_test" for stem in stems)]
    places = [find(name, names) for name in wanted]
    for name, place in zip(stems, places, strict=False):
        if place is None:
            raise ValueError(f"no array is named {name!r}; there are {', '.join(arrays)}")
    values = list(arrays.values())
    return [None if place is None else values[place] for place in places]
