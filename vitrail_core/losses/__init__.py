"""Losses. All are computed in fp32."""

from vitrail_core.losses.box_terms import BoxGIoU, BoxL1
from vitrail_core.losses.class_terms import FocalClasses, SoftmaxClasses
from vitrail_core.losses.distillation import hard_distillation, soft_distillation
from vitrail_core.losses.identities import IdentityAndTriplet
from vitrail_core.losses.kernels import KernelCriterion, KernelRank, SemanticFocal, SoftMaskBCE, SoftMaskDice
from vitrail_core.losses.lane_terms import CurveL1, LaneEnds
from vitrail_core.losses.mask_terms import MaskDice, MaskFocal, MaskTerm, MaskVectorL1
from vitrail_core.losses.patches import PatchError
from vitrail_core.losses.pixels import PixelCrossEntropy
from vitrail_core.losses.set_criterion import SetCriterion, SetTerm
from vitrail_core.losses.sigmoid import SigmoidCrossEntropy

__all__ = [
    "BoxGIoU",
    "BoxL1",
    "CurveL1",
    "FocalClasses",
    "IdentityAndTriplet",
    "KernelCriterion",
    "KernelRank",
    "LaneEnds",
    "MaskDice",
    "MaskFocal",
    "MaskTerm",
    "MaskVectorL1",
    "PatchError",
    "PixelCrossEntropy",
    "SemanticFocal",
    "SetCriterion",
    "SetTerm",
    "SigmoidCrossEntropy",
    "SoftMaskBCE",
    "SoftMaskDice",
    "SoftmaxClasses",
    "hard_distillation",
    "soft_distillation",
]
