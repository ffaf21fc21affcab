"""Results on disk: netCDF, and tidy CSV. A file is replaced whole or not at all."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import xarray as xr

from .grid import CELL, indexed
from .layout import FORMAT_VERSION

PathLike = str | os.PathLike[str]


def load(path: PathLike) -> xr.Dataset:
    """Read a saved run into memory."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        result = xr.load_dataset(path, engine="netcdf4")
    except (OSError, RuntimeError) as error:
        raise ValueError(f"{path} is not a netCDF file, or is damaged") from error
    if "format_version" not in result.attrs or "jaxcollapse_version" not in result.attrs:
        raise ValueError(f"{path} is not a run saved by jaxcollapse")
    if (found := result.attrs["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {found}: upgrade jaxcollapse to read it")
    return indexed(result)


def save(result: xr.Dataset, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a result as netCDF. A file with anything else in it is kept unless ``overwrite``."""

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
    """Write one row for each (n, T, λ) or, with ``samples``, for each seed of each."""
    if samples and "risk" not in result:
        raise ValueError("samples were not kept: this run was made with summary=True")
    names = ["risk"] if samples else ["risk_mean", "risk_stderr", "theory"]
    chosen = result[names].drop_indexes("ell", errors="ignore").drop_vars("lam", errors="ignore")
    chosen = chosen.expand_dims([axis for axis in CELL if axis not in chosen.dims])
    table = chosen.to_dataframe(["seed"] * samples + list(CELL)).reset_index()
    table["lam"] = table.pop("ridge")
    columns = [name for name in ("seed", *CELL, "ell") if name in table] + names
    write_bytes(table[columns].to_csv(index=False, lineterminator="\n").encode(), path, overwrite)


def write_bytes(content: bytes, path: PathLike, overwrite: bool = False) -> None:
    """Write any file, with the care that ``save`` takes."""
    with claim(path) as target:
        if overwrite or not _holds(target, lambda path: path.read_bytes() == content):
            _replace(target, lambda draft: draft.write_bytes(content))


def write_netcdf(result: xr.Dataset, target: Path) -> None:
    """Replace a claimed file."""
    _replace(target, lambda draft: result.to_netcdf(draft, engine="netcdf4"))


@contextmanager
def claim(path: PathLike) -> Iterator[Path]:
    """Hold a path against other writers, after proving that it can be written."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is a folder or a device, not a file")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"), timeout=0)
    try:
        tempfile.TemporaryFile(dir=target.parent).close()  # filelock can report this as "locked"
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(f"cannot write {path}: another run is writing it") from None
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield target
    finally:
        with suppress(OSError):  # Windows cannot delete an open file
            Path(lock.lock_file).unlink()
        lock.release()


def _holds(target: Path, same: Callable[[Path], bool]) -> bool:
    if target.exists() and not same(target):
        raise FileExistsError(f"{target} holds something else: choose another name, or overwrite")
    return target.exists()


def _replace(target: Path, write: Callable[[Path], object]) -> None:
    draft = target.with_name(f".{target.name}.draft")
    try:
        write(draft)
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
