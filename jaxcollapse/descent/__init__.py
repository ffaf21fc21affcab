"""Global gradient descent on any objective. It knows nothing of theory or sampling."""

from .box import Descent, minimize_box
from .log_lambda import log_grid, minimize_ridge
from .valleys import Optimum, Sweep, Trajectory, descend_valleys

__all__ = [
    "Descent",
    "Optimum",
    "Sweep",
    "Trajectory",
    "descend_valleys",
    "log_grid",
    "minimize_box",
    "minimize_ridge",
]
