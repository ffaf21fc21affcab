"""Arrays that nobody can change, so that what is computed from them can be kept."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

Value = TypeVar("Value")

_memos: dict[int, dict[Hashable, Any]] = {}  # by the identity of each frozen array that is alive


def freeze(array: np.ndarray) -> np.ndarray:
    """A read-only view, whose flag cannot be set back. The caller must give up ``array``."""
    # Views of ``frozen`` refer to ``locked``, so a kept value never keeps ``frozen`` alive.
    locked = np.asarray(array.data.toreadonly())
    frozen = locked.view()
    _memos[id(frozen)] = {}
    weakref.finalize(frozen, _memos.pop, id(frozen))
    return frozen


def is_frozen(array: object) -> bool:
    """Whether ``freeze`` gave this very array. Its copies and slices are ordinary ones."""
    return id(array) in _memos


def once(arrays: Sequence[object], name: Hashable, compute: Callable[[], Value]) -> Value:
    """A function of these arrays alone. If they are frozen, it is kept until one of them goes."""
    if not all(map(is_frozen, arrays)):
        return compute()
    memo, entry = _memos[id(arrays[0])], (name, *map(id, arrays))
    if entry not in memo:
        memo[entry] = compute()
        for other in arrays[1:]:
            weakref.finalize(other, _forget, id(arrays[0]), entry)
    return memo[entry]


def _forget(owner: int, entry: Hashable) -> None:
    _memos.get(owner, {}).pop(entry, None)
