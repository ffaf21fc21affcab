"""What every other layer shares: checks, precision, random numbers, and the parts of a stage."""

from .features import Features, Gaussian, Rademacher, StudentT
from .learner import Design, Learner
from .schedule import Schedule

__all__ = ["Design", "Features", "Gaussian", "Learner", "Rademacher", "Schedule", "StudentT"]
