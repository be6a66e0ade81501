"""The loss of "Scaling Vision Transformers"."""

import torch.nn.functional as F
from torch import Tensor, nn


class SigmoidCrossEntropy(nn.Module):
    """Summed over the classes, and averaged over the batch."""

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        # torch's own form rounds away most of what the many very rare classes add.
        return (F.softplus(logits) - targets * logits).sum(1).mean()
