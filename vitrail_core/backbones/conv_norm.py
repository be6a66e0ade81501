"""Convolution, norm, skip connection and ReLU, in as few passes over the activations as the moment allows."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from vitrail_core.packing import PackedConvolution, can_pack


class ConvNorms(nn.Module):
    """Runs a network's pairs. A norm with fixed statistics is applied to the weights, not to the activations.

    Where nothing is learning, the folded weights are kept: until they are changed, moved or trained again.
    """

    def __init__(self) -> None:
        super().__init__()
        self._packed: dict[nn.Conv2d, tuple[object, PackedConvolution]] = {}

    def train(self, mode: bool = True) -> Self:
        self._packed.clear()
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_packed": {}}

    def forward(self, x: Tensor, conv: nn.Conv2d, norm: Any, skip: Tensor | None = None, relu: bool = True) -> Tensor:
        """relu(norm(conv(x)) + skip). It may overwrite `skip`."""
        if not isinstance(norm, FrozenBatchNorm2d) and (norm.training or not isinstance(norm, nn.BatchNorm2d)):
            x = norm(conv(x))
        else:
            device = x.device.type
            x = x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x
            learning = x.requires_grad or (conv.weight.requires_grad and (self.training or torch.is_grad_enabled()))
            if not learning and can_pack(x):
                return self._packed_for(x, conv, norm)(x, skip, relu)
            x = F.conv2d(x, *_folded(conv, norm, x.dtype), conv.stride, conv.padding, conv.dilation, conv.groups)
        x = x if skip is None else x.add_(skip)
        return x.relu_() if relu else x

    def _packed_for(self, x: Tensor, conv: nn.Conv2d, norm: Any) -> PackedConvolution:
        sources = (conv.weight, norm.weight, norm.bias, norm.running_mean, norm.running_var)
        stamp = (x.dtype, *((source.data_ptr(), source.is_inference() or source._version) for source in sources))
        if conv not in self._packed or self._packed[conv][0] != stamp:
            with torch.no_grad():
                self._packed[conv] = stamp, PackedConvolution(conv, *_folded(conv, norm, x.dtype), x)
        return self._packed[conv][1]


def _folded(conv: nn.Conv2d, norm: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    weight = (conv.weight * scale.view(-1, 1, 1, 1)).to(dtype, memory_format=torch.channels_last)
    return weight, torch.addcmul(norm.bias, norm.running_mean, scale, value=-1).to(dtype)
