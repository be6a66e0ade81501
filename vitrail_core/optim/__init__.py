"""Optimisers and learning-rate schedules, as a recipe describes them."""

from vitrail_core.optim.adafactor import Adafactor
from vitrail_core.optim.muon import Muon
from vitrail_core.optim.optimizers import SGD, AdamW, Optimizer
from vitrail_core.optim.schedules import (
    EpochCosine,
    EpochSteps,
    HeadFirst,
    Polynomial,
    ReciprocalSqrt,
    Schedule,
    StepDecay,
    Trapezoid,
    WarmupCosine,
)

__all__ = [
    "SGD",
    "Adafactor",
    "AdamW",
    "EpochCosine",
    "EpochSteps",
    "HeadFirst",
    "Muon",
    "Optimizer",
    "Polynomial",
    "ReciprocalSqrt",
    "Schedule",
    "StepDecay",
    "Trapezoid",
    "WarmupCosine",
]
