"""Metrics that give the same figure on any number of processes."""

from vitrail_core.metrics.accuracy import TopAccuracy
from vitrail_core.metrics.box_ap import BoxAP
from vitrail_core.metrics.explained import Explained
from vitrail_core.metrics.lanes import LaneAccuracy
from vitrail_core.metrics.retrieval import Retrieval
from vitrail_core.metrics.segmentation import MaskAP, MeanIoU, PanopticQuality

__all__ = ["BoxAP", "Explained", "LaneAccuracy", "MaskAP", "MeanIoU", "PanopticQuality", "Retrieval", "TopAccuracy"]
