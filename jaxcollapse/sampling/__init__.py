"""Monte Carlo as pure functions. It never imports the theory, so that each tests the other."""

from .literal import draw_data, excess_risk, ridge
from .sample import relabel, sample_risk

__all__ = ["draw_data", "excess_risk", "relabel", "ridge", "sample_risk"]
