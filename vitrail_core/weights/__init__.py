"""Finding, reading, fitting and saving trained weights. Loading never runs code."""

from vitrail_core.weights.fitting import (
    build_network,
    load_exactly,
    require_no_frozen_backbone,
    require_no_frozen_start,
    start_from,
    task_of,
    task_of_weights,
)
from vitrail_core.weights.format import WEIGHTS_FILE, Weights, save_weights
from vitrail_core.weights.sources import read_weights

__all__ = [
    "WEIGHTS_FILE",
    "Weights",
    "build_network",
    "load_exactly",
    "read_weights",
    "require_no_frozen_backbone",
    "require_no_frozen_start",
    "save_weights",
    "start_from",
    "task_of",
    "task_of_weights",
]
