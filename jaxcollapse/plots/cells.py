"""A result, or any selection from one, as plain arrays over the swept axes, n, T and λ."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from ..core import checks
from ..driver.results.grid import CELL
from ..driver.sweeps import description
from .style import caption


@dataclass(frozen=True)
class Cells:
    """A result with n, T, λ and any further axes, each rising, whatever was selected from it."""

    result: xr.Dataset

    @classmethod
    def of(cls, result: xr.Dataset) -> "Cells":
        checks.instance("result", result, xr.Dataset)
        if "risk_star" in result and not {"risk_mean", "theory"} & result.keys():
            result = result.assign(theory=result["risk_star"])  # an optimum without its curves
        if not {"n", "T"} <= result.coords.keys() or not {"risk_mean", "theory"} & result.keys():
            raise ValueError("result must come from simulate, with risk_mean or theory in it")
        result = result.drop_dims("seed", errors="ignore")
        if "ridge" not in result.coords and "lam" in result.coords:
            result = result.assign_coords(ridge=result["lam"].variable.to_base_variable())
        further = [axis for axis in cls(result).sizes if axis not in CELL]
        for axis in further:
            if axis not in result.coords or result[axis].dtype.kind not in "iuf":
                raise ValueError(f"result has an axis {axis!r}: select one value of it")
        if 0 in result.sizes.values():
            raise ValueError("result is an empty selection")
        keys = [key for key in (*further, *CELL) if key in result.coords and key in result.dims]
        if "ell" in result.coords and result["ell"].ndim:
            keys.append("ell")
        return cls(result.sortby(keys) if keys else result)

    def __getitem__(self, name: str) -> np.ndarray:
        """A variable or coordinate over all the cells; NaN if the result has none."""
        found = self.result[name].variable if name in self.result else xr.Variable((), np.nan)
        return found.set_dims(self.sizes).values.astype(float)

    @property
    def sizes(self) -> dict[str, int]:
        further = [str(axis) for axis in self.result[self.risk].dims if axis not in CELL]
        return {axis: self.result.sizes.get(axis, 1) for axis in (*further, *CELL)}

    @property
    def varying(self) -> list[str]:
        return [axis for axis, size in self.sizes.items() if size > 1]

    @property
    def risk(self) -> str:
        """The variable that holds the simulated risk or, with no simulation, the predicted one."""
        return "risk_mean" if "risk_mean" in self.result else "theory"

    def along(self, over: str | None) -> tuple[str, str, np.ndarray]:
        """The axis that ``over`` runs along, by default the longest, its name and its values."""
        named = [k for k in ("ell", *description.swept(self.result)) if k in self.result.coords]
        options = None, *dict.fromkeys([*self.sizes, *named])
        if checks.choice("over", over, options) is None:
            over = self.name(max(reversed(self.sizes), key=self.sizes.__getitem__))
        assert over is not None
        if over in ("lam", "ell"):
            return "lam", over, self["ridge" if over == "lam" else over]
        followed = [str(dim) for dim in self.result[over].dims]  # a tie runs along its leader
        if len(followed) > 1 or not (followed or over in CELL):
            raise ValueError(f"over is {over!r}, which does not vary along one axis here")
        return followed[0] if followed else over, over, self[over]

    def name(self, axis: str) -> str:
        """What labels an axis: ``ell`` takes the place of ``lam`` under a Schedule."""
        return "ell" if axis == "lam" and "ell" in self.result.coords else axis

    def values(self, axis: str) -> np.ndarray | None:
        """An axis's coordinate; None for ridges that follow some function of T."""
        if self.name(axis) in self.result.coords:
            return np.atleast_1d(self.result[self.name(axis)]).astype(float)
        ridges = self["ridge"].reshape(-1, self.sizes["lam"])
        return ridges[0] if (ridges == ridges[0]).all() else None

    def captions(self, axis: str) -> list[str]:
        """A legend entry for each place on an axis."""
        if (values := self.values(axis)) is not None:
            return [caption(self.name(axis), value) for value in values]
        if self.sizes[axis] == 1:
            return [r"$\lambda(T)$"]
        return [rf"$\lambda_{{{i + 1}}}(T)$" for i in range(self.sizes[axis])]

    def title(self, *shown: str) -> str:
        """The values that the whole plot shares."""
        coords = self.result.coords
        names = [*description.swept(self.result), *self.sizes]
        fixed = [
            name
            for name in dict.fromkeys(names)
            if name not in (*shown, *self.varying)
            and ("ridge" in coords if name == "lam" else name in coords and coords[name].size == 1)
        ]
        return ",  ".join(self.captions(name)[0] for name in fixed)

    def line(self, along: str, **places: int) -> tuple[int | slice, ...]:
        """The index of the cells along one axis, at these places on others."""
        return tuple(slice(None) if axis == along else places.get(axis, 0) for axis in self.sizes)
