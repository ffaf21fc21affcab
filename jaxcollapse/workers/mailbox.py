"""Arrays go to a worker through a mapped file, since a pipe would cost as much as a quick fit."""

import pickle
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

BYTES = 2**22  # what does not fit goes through the pipe, and its fit then takes far longer anyway
ALIGNMENT = 64


class Letter(NamedTuple):
    """A pickle whose arrays lie in a mailbox, until the next letter is put there."""

    path: Path
    pickled: bytes
    places: list[slice]

    def open(self) -> Any:
        box = _mapped(self.path)
        return pickle.loads(self.pickled, buffers=[box[place] for place in self.places])


def put(path: Path, content: object) -> Letter:
    """Write a letter to the mailbox at ``path``, which is made on first use."""
    box, places = _mapped(path), list[slice]()

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        start = -(-places[-1].stop // ALIGNMENT) * ALIGNMENT if places else 0
        if (stop := start + buffer.raw().nbytes) > BYTES:
            return True
        box[start:stop] = buffer.raw()
        places.append(slice(start, stop))
        return False

    return Letter(path, pickle.dumps(content, 5, buffer_callback=stays_in_pickle), places)


@cache
def _mapped(path: Path) -> memoryview:
    if not path.exists():
        path.write_bytes(bytes(BYTES))  # so that a full disk is an error here, and no crash later
    return np.memmap(path, np.uint8, "r+").data
