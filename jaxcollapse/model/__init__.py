"""Descriptions of a problem and of the workflow that relabels it. The lowest layer."""

from .features import Features, Gaussian, Rademacher, StudentT
from .learner import Design, Learner
from .problem import Problem
from .schedule import Schedule
from .workflow import Workflow
from .workflows import Accumulate, Blend, Chain, StagedWorkflow, at

__all__ = [
    "Accumulate",
    "Blend",
    "Chain",
    "Design",
    "Features",
    "Gaussian",
    "Learner",
    "Problem",
    "Rademacher",
    "Schedule",
    "StagedWorkflow",
    "StudentT",
    "Workflow",
    "at",
]
