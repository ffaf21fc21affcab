"""The driver: batches, devices, progress and saving."""

from .execution.cluster import connect
from .execution.memory import TooLargeError
from .labelled.optima import optimum
from .labelled.prediction import predict
from .repeat import rerun
from .results.storage import load, save, to_csv
from .simulated_optimum import optimal_lambda_mc
from .simulation import simulate
from .tuning_rows import rows_to_tune

__all__ = [
    "TooLargeError",
    "connect",
    "load",
    "optimal_lambda_mc",
    "optimum",
    "predict",
    "rerun",
    "rows_to_tune",
    "save",
    "simulate",
    "to_csv",
]
