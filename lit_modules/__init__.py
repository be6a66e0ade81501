"""One LightningModule for each task. The network and the loss are handed in."""

from lit_modules.classification import Classification
from lit_modules.detection import Detection
from lit_modules.lanes import LaneDetection
from lit_modules.reconstruction import MaskedReconstruction
from lit_modules.reidentification import ReIdentification
from lit_modules.segmentation import InstanceSegmentation, PanopticSegmentation, SemanticSegmentation
from lit_modules.task import Task

__all__ = [
    "Classification",
    "Detection",
    "InstanceSegmentation",
    "LaneDetection",
    "MaskedReconstruction",
    "PanopticSegmentation",
    "ReIdentification",
    "SemanticSegmentation",
    "Task",
]
