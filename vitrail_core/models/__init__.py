"""One file for each paper.

Optional class attributes tell `vitrail_core.weights` about a network: `TASK` is "classification" unless stated,
`HEADS` holds the patterns of the submodules that belong to one class list, `ADDED` those that starting weights may
lack, and `SET_BY_WEIGHTS` names the arguments that trained weights depend on but that no tensor's shape shows.

A detector takes `images` and their unpadded `sizes`, and returns `BoxOutputs`, which its `select` turns into
`Detections`. It has a number of `queries`, and a `backbone` that a classifier's weights can start.

A segmenter is called in the same way. `PixelLogits` or `MaskOutputs` suffice for semantic segmentation. For the other
two tasks it has `instances` or `segments`, which answer for one image of a batch, at its original size.
"""

from vitrail_core.models.classifier import Classifier
from vitrail_core.models.conditional_detr import ConditionalDetr
from vitrail_core.models.deformable_detr import DeformableDetr
from vitrail_core.models.deit import DeiT
from vitrail_core.models.detr import Detr
from vitrail_core.models.dmt import Dmt
from vitrail_core.models.knet import KNet
from vitrail_core.models.lstr import Lstr
from vitrail_core.models.mae import FineTunedMae, Mae
from vitrail_core.models.maskformer import MaskFormer
from vitrail_core.models.panoptic_detr import PanopticDetr
from vitrail_core.models.scaled_vit import ScaledViT
from vitrail_core.models.semantic_knet import SemanticKNet
from vitrail_core.models.setr import Setr
from vitrail_core.models.solq import Solq
from vitrail_core.models.sparse_rcnn import SparseRcnn
from vitrail_core.models.timm_classifier import TimmClassifier
from vitrail_core.models.transformer import Transformer
from vitrail_core.models.vit import ViT
from vitrail_core.models.yolos import Yolos

__all__ = [
    "Classifier",
    "ConditionalDetr",
    "DeformableDetr",
    "DeiT",
    "Detr",
    "Dmt",
    "FineTunedMae",
    "KNet",
    "Lstr",
    "Mae",
    "MaskFormer",
    "PanopticDetr",
    "ScaledViT",
    "SemanticKNet",
    "Setr",
    "Solq",
    "SparseRcnn",
    "TimmClassifier",
    "Transformer",
    "ViT",
    "Yolos",
]
