"""The box terms of set prediction."""

from torch import Tensor

from vitrail_core.boxes import generalised_iou, to_corners
from vitrail_core.exchange import BoxOutputs, Objects
from vitrail_core.losses.set_criterion import DistanceTerm


class _BoxDistance(DistanceTerm):
    NEEDS = "boxes"

    def compared(self, outputs: BoxOutputs, targets: Objects) -> tuple[Tensor, Tensor]:
        return outputs.boxes, targets.boxes


class BoxL1(_BoxDistance):
    """Between centres and sizes, or between `corners`."""

    def __init__(self, weight: float, cost: float | None = None, corners: bool = False) -> None:
        super().__init__(weight, cost)
        self.corners = corners

    def distance(self, predicted: Tensor, true: Tensor) -> Tensor:
        difference = to_corners(predicted) - to_corners(true) if self.corners else predicted - true
        return difference.abs().sum(-1)


class BoxGIoU(_BoxDistance):
    def distance(self, predicted: Tensor, true: Tensor) -> Tensor:
        return 1 - generalised_iou(to_corners(predicted), to_corners(true))
