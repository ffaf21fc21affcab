"""Readers: MNIST, the user's own data, and arrays such as a spectrum."""

from ..sources import Data
from .arrays import from_arrays
from .files import load, read_array
from .gram import from_gram
from .idx import mnist

__all__ = ["Data", "from_arrays", "from_gram", "load", "mnist", "read_array"]
