"""A result, or any selection from one, as plain arrays over (n, T, λ)."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from ..core import checks
from ..driver.results.grid import CELL
from .style import SYMBOLS, number


@dataclass(frozen=True)
class Cells:
    """A result with all three axes, each in rising order, whatever was selected from it."""

    result: xr.Dataset

    @classmethod
    def of(cls, result: xr.Dataset) -> "Cells":
        checks.instance("result", result, xr.Dataset)
        if not {"n", "T"} <= result.coords.keys() or not {"risk_mean", "theory"} & result.keys():
            raise ValueError("result must come from simulate, with risk_mean or theory in it")
        result = result.drop_dims("seed", errors="ignore")
        if "ridge" not in result.coords:
            result = result.assign_coords(ridge=result["lam"].variable.to_base_variable())
        if stray := set(result[cls(result).risk].dims) - set(CELL):
            raise ValueError(f"result has an axis {stray.pop()!r}: select one value of it")
        if 0 in result.sizes.values():
            raise ValueError("result is an empty selection")
        keys = [key for key in (*CELL, "ell") if key in result.coords and result[key].ndim]
        return cls(result.sortby(keys) if keys else result)

    def __getitem__(self, name: str) -> np.ndarray:
        """A variable or coordinate over all the cells; NaN if the result has none."""
        found = self.result[name].variable if name in self.result else xr.Variable((), np.nan)
        return found.set_dims(self.sizes).values.astype(float)

    @property
    def sizes(self) -> dict[str, int]:
        return {axis: self.result.sizes.get(axis, 1) for axis in CELL}

    @property
    def varying(self) -> list[str]:
        return [axis for axis, size in self.sizes.items() if size > 1]

    @property
    def risk(self) -> str:
        """The variable that holds the simulated risk or, with no simulation, the predicted one."""
        return "risk_mean" if "risk_mean" in self.result else "theory"

    def along(self, over: str | None) -> tuple[str, str, np.ndarray]:
        """The axis that ``over`` runs along, by default the longest, its name and its values."""
        options = (None, *CELL, *["ell"] * ("ell" in self.result.coords))
        if checks.choice("over", over, options) is None:
            over = self.name(max(reversed(CELL), key=self.sizes.__getitem__))
        assert over is not None
        return "lam" if over == "ell" else over, over, self["ridge" if over == "lam" else over]

    def name(self, axis: str) -> str:
        """What labels an axis: ``ell`` takes the place of ``lam`` under a Schedule."""
        return "ell" if axis == "lam" and "ell" in self.result.coords else axis

    def values(self, axis: str) -> np.ndarray | None:
        """An axis's coordinate; None for ridges that follow some function of T."""
        if self.name(axis) in self.result.coords:
            return np.atleast_1d(self.result[self.name(axis)]).astype(float)
        return self["ridge"][0, 0] if self.sizes["T"] == 1 else None

    def captions(self, axis: str) -> list[str]:
        """A legend entry for each place on an axis."""
        if (values := self.values(axis)) is None:
            count = self.sizes[axis]
            return [rf"$\lambda{f'_{{{i + 1}}}' * (count > 1)}(T)$" for i in range(count)]
        return [f"${SYMBOLS[self.name(axis)]} = {number(value)}$" for value in values]

    def title(self, *shown: str) -> str:
        """The values that the whole plot shares."""
        fixed = [axis for axis in CELL if axis not in (*shown, *self.varying)]
        return ",  ".join(self.captions(axis)[0] for axis in fixed)
