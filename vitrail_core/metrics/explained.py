"""How much of the hidden patches a reconstruction gets right."""

import torch
from torch import Tensor
from torchmetrics import Metric


class Explained(Metric):
    """1 − the squared error over the targets' own square, and at least 0. Predicting zeros scores 0."""

    full_state_update = False
    sums: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("sums", torch.zeros(2), dist_reduce_fx="sum")

    def update(self, predicted: Tensor, targets: Tensor, counted: Tensor) -> None:
        """[B, M, D] twice, and whether each image counts."""
        squares = torch.stack([predicted.float() - targets, targets]).square().mean((2, 3))
        self.sums += (squares * counted).sum(1)

    def compute(self) -> dict[str, Tensor]:
        return {"explained": (1 - self.sums[0] / self.sums[1].clamp(min=1e-12)).clamp(min=0)}
