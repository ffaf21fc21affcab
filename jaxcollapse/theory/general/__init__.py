"""The general stage: shifted, weighted or verified rows, and random projections."""

from .change import change, uncovered
from .mixture import Mixture

__all__ = ["Mixture", "change", "uncovered"]
