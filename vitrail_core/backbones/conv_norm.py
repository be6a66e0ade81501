"""Convolution, norm, skip connection and ReLU, in as few passes over the activations as the moment allows."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from vitrail_core.packing import PackedConvolution, can_pack, is_traced


class ConvNorms(nn.Module):
    """Runs a network's pairs. A norm with fixed statistics is applied to the weights, not to the activations.

    What follows from tensors that are not learning is kept: until they are changed, moved or trained again.
    """

    def __init__(self) -> None:
        super().__init__()
        self._kept: dict[nn.Module, tuple[object, Any]] = {}

    def train(self, mode: bool = True) -> Self:
        self._kept.clear()
        return super().train(mode)

    def _apply(self, *given: Any, **options: Any) -> Self:
        self._kept.clear()  # on a move, which may bring other values to the same addresses
        return super()._apply(*given, **options)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kept": {}}

    def forward(self, x: Tensor, conv: nn.Conv2d, norm: Any, skip: Tensor | None = None, relu: bool = True) -> Tensor:
        """relu(norm(conv(x)) + skip). It may overwrite `skip`."""
        if not isinstance(norm, FrozenBatchNorm2d) and (norm.training or not isinstance(norm, nn.BatchNorm2d)):
            return _finished(norm(conv(x)), skip, relu)
        device = x.device.type
        x = x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x
        statistics = (norm.weight, norm.bias, norm.running_mean, norm.running_var)
        if is_traced() or self._learns(norm.weight):
            return _convolved(conv, *_folded(conv, *_affine(norm, x.dtype)), x, skip, relu)
        if x.requires_grad or self._learns(conv.weight):
            affine = self._keep(norm, x, statistics, lambda: _affine(norm, x.dtype))
            return _convolved(conv, *_folded(conv, *affine), x, skip, relu)

        def frozen() -> Callable[..., Tensor]:
            folded = _folded(conv, *_affine(norm, x.dtype))
            return PackedConvolution(conv, *folded, x) if can_pack(x) else partial(_convolved, conv, *folded)

        return self._keep(conv, x, (conv.weight, *statistics), frozen)(x, skip, relu)

    def _learns(self, weight: Tensor) -> bool:
        return weight.requires_grad and (self.training or torch.is_grad_enabled())

    def _keep(self, owner: nn.Module, x: Tensor, sources: tuple[Tensor, ...], make: Callable[[], Any]) -> Any:
        stamp = (x.dtype, *((source.data_ptr(), source.is_inference() or source._version) for source in sources))
        if owner not in self._kept or self._kept[owner][0] != stamp:
            with torch.no_grad():
                self._kept[owner] = stamp, make()
        return self._kept[owner][1]


def _affine(norm: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The [C, 1, 1, 1] scale and the [C] shift."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale.view(-1, 1, 1, 1), torch.addcmul(norm.bias, norm.running_mean, scale, value=-1).to(dtype)


def _folded(conv: nn.Conv2d, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    return (conv.weight * scale).to(shift.dtype, memory_format=torch.channels_last), shift


def _convolved(conv: nn.Conv2d, weight: Tensor, bias: Tensor, x: Tensor, skip: Tensor | None, relu: bool) -> Tensor:
    return _finished(F.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups), skip, relu)


def _finished(x: Tensor, skip: Tensor | None, relu: bool) -> Tensor:
    x = x if skip is None else x.add_(skip)
    return x.relu_() if relu else x
