"""Monte Carlo as pure functions. It never imports the theory, so that each tests the other."""

from .sample import relabel, sample_risk
from .stages import draw_data, excess_risk, ridge

__all__ = ["draw_data", "excess_risk", "relabel", "ridge", "sample_risk"]
