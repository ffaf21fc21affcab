"""The driver: batches, devices, progress and saving."""

from .cluster import connect
from .linear import rerun, simulate
from .memory import TooLargeError
from .storage import load, save, to_csv
from .tuning import optimal_lambda_mc

__all__ = [
    "TooLargeError",
    "connect",
    "load",
    "optimal_lambda_mc",
    "rerun",
    "save",
    "simulate",
    "to_csv",
]
