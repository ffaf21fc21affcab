"""What every other layer shares: checks, precision, random numbers, and the parts of a stage."""

from .classifier import Classifier
from .design import Design, Pool
from .estimator import Estimator, EstimatorError, Model
from .features import Features, Gaussian, Rademacher, StudentT
from .learner import Learner
from .schedule import Schedule
from .source import Source
from .stage import Stage, StageOptions
from .synthetic import Synthetic
from .verifier import Verifier

__all__ = [
    "Classifier",
    "Design",
    "Estimator",
    "EstimatorError",
    "Features",
    "Gaussian",
    "Learner",
    "Model",
    "Pool",
    "Rademacher",
    "Schedule",
    "Source",
    "Stage",
    "StageOptions",
    "StudentT",
    "Synthetic",
    "Verifier",
]
