"""A netCDF file with a checksum of all that it holds.

The checksum sits in a group of its own. xarray reads only the root, so it sees the result and
nothing else, and a file that it writes from a selection carries no stale checksum.
"""

import hashlib
import math
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import xarray as xr

SEAL = "checksum"
SLAB = 2**22  # values hashed at a time


def library() -> ModuleType:
    """netCDF4, which only saving and loading need.

    HDF5's locks fail on many cluster file systems. They guard nothing here, where a file is never
    changed in place.
    """
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    try:
        import netCDF4
    except ImportError as error:
        raise ImportError("a saved run needs netCDF4: pip install netCDF4") from error
    return netCDF4


def write(result: xr.Dataset, path: Path) -> None:
    """Write a result, and seal it with the checksum of what the file then holds."""
    netCDF4 = library()
    try:
        result.to_netcdf(path, engine="netcdf4")
        with netCDF4.Dataset(path, "a") as file:
            digest = _digest(file)
            file.createGroup(SEAL).sha256 = digest
    except (OSError, RuntimeError) as error:
        with path.open("ab") as stream:  # HDF5 hides a full disk or a quota; a plain write names it
            stream.write(bytes(2**20))
        raise OSError(f"the netCDF library failed ({error})") from error


def read(path: Path) -> xr.Dataset:
    """The file's contents, in memory. A file that other tools wrote has no checksum to check."""
    netCDF4 = library()
    if not _heaps_are_sound(path.read_bytes()):
        raise ValueError(f"{path} is damaged")
    try:
        with netCDF4.Dataset(path) as file:
            if SEAL not in file.groups or file[SEAL].sha256 == _digest(file):
                return xr.load_dataset(path, engine="netcdf4")
    except (OSError, RuntimeError, AttributeError, UnicodeError) as error:
        raise ValueError(f"{path} is not a netCDF file, or is damaged") from error
    raise ValueError(f"{path} is damaged, or was edited: it no longer matches its checksum")


def _heaps_are_sound(content: bytes) -> bool:
    """HDF5 loops for ever on a zeroed entry in a global heap, the one part that it does not check.

    A heap and each entry have a 16-byte header that ends in a size. Entry 0 is the free space.
    """
    for heap in re.finditer(b"GCOL\x01\0\0\0(.{8})", content, re.DOTALL):
        place, end = heap.end(), heap.start() + int.from_bytes(heap[1], "little")
        while place + 16 <= min(end, len(content)):
            number, size = struct.unpack_from("<H6xQ", content, place)
            if number == size == 0:
                return False
            place += 16 + 8 * math.ceil(size / 8) if number else size
    return True


def _digest(file: Any) -> str:
    """SHA-256 of every name, shape, attribute and value, as stored."""
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    digest = hashlib.sha256()
    for part in _parts(file):
        values = np.asarray(part)
        if values.dtype.kind in "OUS":
            digest.update(ascii(values.tolist()).encode())
        else:
            digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).tobytes())
    return digest.hexdigest()


def _parts(file: Any) -> Iterator[Any]:
    yield from _attributes(file)
    for name, variable in sorted(file.variables.items()):
        yield [name, *variable.dimensions, *map(str, variable.shape)]
        yield from _attributes(variable)
        if not variable.shape:
            yield variable[...]
            continue
        step = max(SLAB // max(math.prod(variable.shape[1:]), 1), 1)
        for start in range(0, len(variable), step):
            yield variable[start : start + step]


def _attributes(owner: Any) -> Iterator[Any]:
    for name in sorted(owner.ncattrs()):
        yield name
        yield owner.getncattr(name)
