"""Optimisers and learning-rate schedules, as a recipe describes them."""

from vitrail_core.optim.optimizers import SGD, AdamW, Optimizer
from vitrail_core.optim.schedules import EpochCosine, EpochSteps, Polynomial, Schedule, StepDecay, WarmupCosine

__all__ = [
    "SGD",
    "AdamW",
    "EpochCosine",
    "EpochSteps",
    "Optimizer",
    "Polynomial",
    "Schedule",
    "StepDecay",
    "WarmupCosine",
]
