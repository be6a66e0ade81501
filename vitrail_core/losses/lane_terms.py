"""The terms of LSTR's loss that fit a curve to a lane."""

from torch import Tensor

from vitrail_core.exchange import LaneOutputs, LaneTargets
from vitrail_core.lanes.curves import curve_x
from vitrail_core.losses.set_criterion import DistanceTerm


class CurveL1(DistanceTerm):
    """The weighted sum of |Δx| over a lane's points, wherever the curve says that it ends."""

    NEEDS = "curves"

    def compared(self, outputs: LaneOutputs, targets: LaneTargets) -> tuple[Tensor, Tensor]:
        return outputs.curves, targets.points

    def distance(self, predicted: Tensor, true: Tensor) -> Tensor:
        x, y, weight = true.unbind(-1)
        return (weight * (curve_x(predicted, y) - x).abs()).sum(-1)


class LaneEnds(DistanceTerm):
    """|Δα| + |Δβ|"""

    NEEDS = "curves"

    def compared(self, outputs: LaneOutputs, targets: LaneTargets) -> tuple[Tensor, Tensor]:
        return outputs.curves[..., :2], targets.ends

    def distance(self, predicted: Tensor, true: Tensor) -> Tensor:
        return (predicted - true).abs().sum(-1)
