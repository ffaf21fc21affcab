"""Results on disk: netCDF, and tidy CSV."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import xarray as xr

from . import atomic, netcdf, tidy
from .atomic import PathLike, claim
from .grid import indexed
from .layout import FORMAT_VERSION


def load(path: PathLike) -> xr.Dataset:
    """Read a saved run into memory, after checking it for damage.

    >>> import jaxcollapse as jc, pathlib, tempfile
    >>> result = jc.simulate(jc.Problem.isotropic(8, 0.3), jc.Chain(20, 0.2), 1, 30, 0.1, seeds=16)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jc.save(result, pathlib.Path(folder, "run.nc"))
    ...     jc.load(pathlib.Path(folder, "run.nc")).identical(result)
    True
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        result = netcdf.read(path)
    except ValueError:
        atomic.require_unlocked(path)  # then it is in use, not damaged
        raise
    if "format_version" not in result.attrs or "jaxcollapse_version" not in result.attrs:
        raise ValueError(f"{path} is not a run saved by jaxcollapse")
    if (found := result.attrs["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {found}: upgrade jaxcollapse to read it")
    return indexed(result)


def save(result: xr.Dataset, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a result, or a selection from one, as netCDF.

    A file with anything else in it is kept unless ``overwrite``. See ``load`` for an example.
    """

    def same(path: Path) -> bool:
        try:
            return load(path).identical(result)
        except ValueError:
            return False

    with claim(path) as target:
        if overwrite or not _holds(target, same):
            write_netcdf(result, target)


def to_csv(
    result: xr.Dataset, path: PathLike, *, samples: bool = False, overwrite: bool = False
) -> None:
    """Write one row for each (n, T, λ) or, with ``samples``, for each seed of each.

    >>> import jaxcollapse as jc, pathlib, tempfile
    >>> result = jc.simulate(jc.Problem.isotropic(8, 0.3), jc.Chain(20, 0.2), 1, 30, 0.1, seeds=16)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jc.to_csv(result, pathlib.Path(folder, "run.csv"))
    ...     pathlib.Path(folder, "run.csv").read_text().splitlines()[0]
    'n,T,lam,risk_mean,risk_stderr,theory'
    """
    write_bytes(tidy.as_csv(tidy.rows(result, samples)), path, overwrite)


def write_bytes(content: bytes, path: PathLike, overwrite: bool = False) -> None:
    """Write any file, with the care that ``save`` takes."""
    with claim(path) as target:
        if overwrite or not _holds(target, lambda path: path.read_bytes() == content):
            atomic.replace(target, lambda draft: draft.write_bytes(content))


def write_netcdf(result: xr.Dataset, target: Path) -> None:
    """Replace a claimed file."""
    atomic.replace(target, partial(netcdf.write, result))


def _holds(target: Path, same: Callable[[Path], bool]) -> bool:
    if target.exists() and not same(target):
        raise FileExistsError(f"{target} holds something else: choose another name, or overwrite")
    return target.exists()
