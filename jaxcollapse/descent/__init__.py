"""Global gradient descent on any objective. It knows nothing of theory or sampling."""

from .ridge import Optimum, Trajectory, minimize_ridge

__all__ = ["Optimum", "Trajectory", "minimize_ridge"]
