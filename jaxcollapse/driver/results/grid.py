"""The axes of a result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ...core import Schedule, checks

CELL = ("n", "T", "lam")


@dataclass(frozen=True)
class Axes:
    """The dimensions of a result's cells, in order, and their coordinates."""

    sizes: dict[str, int]
    coords: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    def label(self, cells: ArrayLike) -> xr.Variable:
        """A variable from its values in the order of the cells, whatever their shape."""
        return xr.Variable(tuple(self.sizes), np.reshape(cells, self.shape))

    def dataset(self, inputs: xr.Dataset, **variables: Any) -> xr.Dataset:
        """These variables, beside the variables and attributes that name their run."""
        return indexed(xr.Dataset(dict(inputs.variables) | variables, self.coords, inputs.attrs))


@dataclass(frozen=True)
class Grid:
    """Generations, sample sizes, and the ridge at each T and each place on the ``lam`` axis.

    Attributes:
        labels: the coordinate of that axis: ``lam`` for fixed values, ``ell`` for a ``Schedule``,
            and none for any other function of T.
    """

    n: np.ndarray
    T: np.ndarray
    ridge: np.ndarray
    labels: dict[str, xr.Variable]

    @classmethod
    def of(cls, n: Any, T: Any, lam: Any) -> "Grid":
        """Check the user's axes. Each is one number or a list; ``lam`` may be a function of T."""
        n, T = _axis("n", n, checks.generation), _axis("T", T, checks.count)
        if callable(lam):
            rows = [_axis("lam", lam(size), checks.penalty) for size in T]
            if len({len(row) for row in rows}) > 1:
                raise ValueError("lam must give the same number of values at every T")
            ridge, labels = np.array(rows), {}
            if isinstance(lam, Schedule):
                ell = _axis("ell", lam.ell, checks.non_negative)
                labels = {"ell": xr.Variable("lam", ell, {"scale": float(lam.scale)})}
        else:
            lam = _axis("lam", lam, checks.penalty)
            ridge, labels = (
                np.broadcast_to(lam, (len(T), len(lam))),
                {"lam": xr.Variable("lam", lam)},
            )
        return cls(n.astype(np.int64), T.astype(np.int64), ridge, labels)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.n), len(self.T), self.ridge.shape[1]

    def coords(self) -> dict[str, Any]:
        """The coordinates, with ``ridge`` among them."""
        ridge = ("T", "lam"), np.array(self.ridge)
        return {"n": self.n, "T": self.T, "ridge": ridge, **self.labels}

    @property
    def axes(self) -> Axes:
        return Axes(dict(zip(CELL, self.shape, strict=True)), self.coords())

    def dataset(self) -> xr.Dataset:
        return self.axes.dataset(xr.Dataset())


def indexed(result: xr.Dataset) -> xr.Dataset:
    """Make ``result.sel(ell=...)`` work where there is such a coordinate."""
    unindexed = "ell" in result.coords and result["ell"].ndim and "ell" not in result.xindexes
    return result.set_xindex("ell") if unindexed else result


def _axis(name: str, values: Any, rule: checks.Rule) -> np.ndarray:
    if isinstance(values, range) and len(values) > 10**7:
        raise ValueError(f"{name} must have at most 10**7 values, but has {len(values):,}")
    return np.atleast_1d(checks.concrete(name, rule(name, values, (0, 1)))).astype(np.float64)
