"""Training methods and observers. Remove one from a recipe, and plain training remains."""

from callbacks.box_pictures import BoxPictures
from callbacks.checkpoints import Checkpoints
from callbacks.class_pictures import ClassPictures
from callbacks.distillation import Distillation
from callbacks.lane_pictures import LanePictures
from callbacks.mask_pictures import MaskPictures
from callbacks.match_pictures import MatchPictures
from callbacks.progress import Progress
from callbacks.pseudo_labels import PseudoLabels
from callbacks.token_similarity import TokenSimilarity

__all__ = [
    "BoxPictures",
    "Checkpoints",
    "ClassPictures",
    "Distillation",
    "LanePictures",
    "MaskPictures",
    "MatchPictures",
    "Progress",
    "PseudoLabels",
    "TokenSimilarity",
]
