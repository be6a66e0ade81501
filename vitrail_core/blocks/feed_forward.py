"""The position-wise network of a transformer layer."""

from typing import Literal

from torch import Tensor, nn

from vitrail_core.blocks.dropout import Dropout, draws_its_own_masks, keep_mask
from vitrail_core.linear import Linear, linear

Activation = Literal["gelu", "relu"]


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden_width: int, activation: Activation = "gelu", dropout: float = 0.0) -> None:
        super().__init__()
        self.expand = Linear(width, hidden_width)
        self.activation = nn.GELU() if activation == "gelu" else nn.ReLU(inplace=True)
        self.dropout = Dropout(dropout)
        self.contract = Linear(hidden_width, width)

    def forward(self, x: Tensor) -> Tensor:
        hidden, rate = self.expand(x.flatten(0, -2)), self.dropout.p  # flat, or working in place would cost a copy
        if self.training and isinstance(self.activation, nn.ReLU) and draws_its_own_masks(x, rate):
            # ReLU passes no gradient through a zero, so autograd need not see the mask, nor keep it.
            hidden.detach().mul_(keep_mask(hidden, rate))
            return linear(self.activation(hidden), self.contract.weight / (1 - rate), self.contract.bias).view_as(x)
        return self.contract(self.dropout(self.activation(hidden))).view_as(x)
