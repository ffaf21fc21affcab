"""Monte Carlo as pure functions. It never imports the theory, so that each tests the other."""

from .one_seed import relabel, sample_risk
from .parts import draw_data, excess_risk, ridge

__all__ = ["draw_data", "excess_risk", "relabel", "ridge", "sample_risk"]
