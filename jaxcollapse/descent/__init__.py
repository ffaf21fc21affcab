"""Global gradient descent on any objective. It knows nothing of theory or sampling."""

from .box import Descent, minimize_box
from .log_lambda import Optimum, Trajectory, minimize_ridge

__all__ = ["Descent", "Optimum", "Trajectory", "minimize_box", "minimize_ridge"]
