"""MAE's loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vitrail_core.exchange import Reconstruction


class PatchError(nn.Module):
    """The mean squared error on the hidden patches. If `normalised`, each target loses its own mean and spread."""

    def __init__(self, normalised: bool = True) -> None:
        super().__init__()
        self.normalised = normalised

    def forward(self, outputs: Reconstruction) -> Tensor:
        return F.mse_loss(outputs.predicted.float(), self.targets(outputs))

    def targets(self, outputs: Reconstruction) -> Tensor:
        mean, spread = self._scale(outputs)
        return (outputs.true.float() - mean) / spread

    def as_pixels(self, outputs: Reconstruction) -> Tensor:
        """The predictions, given back what the targets were relieved of."""
        mean, spread = self._scale(outputs)
        return outputs.predicted.float() * spread + mean

    def _scale(self, outputs: Reconstruction) -> tuple[Tensor | float, Tensor | float]:
        if not self.normalised:
            return 0.0, 1.0
        variance, mean = torch.var_mean(outputs.true.float(), dim=-1, keepdim=True)
        return mean, (variance + 1e-6).sqrt()
