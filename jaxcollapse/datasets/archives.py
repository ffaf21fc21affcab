"""NumPy's ``.npy`` and ``.npz`` files."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .arrays import numbers
from .frames import Column, find, locate, roles


def arguments(
    content: np.ndarray | dict[str, np.ndarray],
    target: Column | None,
    drop: list[Column],
    categorical: list[Column],
) -> dict[str, Any]:
    """What a NumPy file holds, as arguments of ``from_arrays``."""
    if isinstance(content, dict):
        if drop:
            raise ValueError("drop applies to tables, not to an archive of arrays")
        return _named_arrays(content, target) | {"categorical": categorical}
    if content.ndim != 2:
        raise ValueError(f"expected a matrix of rows, but the shape is {content.shape}")
    frame = pd.DataFrame(numbers("the array", content))
    features, place = roles(frame, target, drop)
    categories = [str(locate(frame, "categorical", column)) for column in categorical]
    X = frame[features] if categories else content[:, features]
    return {"X": X, "y": content[:, place], "categorical": categories}


def read_numpy(file: Path) -> np.ndarray | dict[str, np.ndarray]:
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


def _named_arrays(arrays: dict[str, np.ndarray], target: Column | None) -> dict[str, Any]:
    """X, y, X_test and y_test, in any letter case; the first two may end in ``_train``."""
    names = [name.removesuffix("_train") for name in arrays]
    stems = "X", "y" if target is None else str(target).removesuffix("_train")
    wanted = [*stems, *(f"{stem}_test" for stem in stems)]
    places = [find(name, names) for name in wanted]
    for name, place in zip(stems, places, strict=False):
        if place is None:
            raise ValueError(f"no array is named {name!r}; there are {', '.join(arrays)}")
    values = list(arrays.values())
    found = zip(("X", "y", "X_test", "y_test"), places, strict=True)
    return {name: values[place] for name, place in found if place is not None}
