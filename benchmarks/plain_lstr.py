"""LSTR in its plain eager form, from torch.nn alone: the baseline for speed, and the tests' second opinion.

Its tensors have the names of the authors' checkpoint. It takes BGR images, and class 1 is a lane.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock
from torchvision.ops import FrozenBatchNorm2d

WIDTH, HEADS, HIDDEN, QUERIES = 32, 2, 128, 7


class PlainLstr(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 7, 2, 3, bias=False), FrozenBatchNorm2d(16)
        self.layer1 = nn.Sequential(BasicBlock(16, 16))
        self.layer2, self.layer3, self.layer4 = map(_halving_stage, (16, 32, 64))
        self.input_proj, self.query_embed = nn.Conv2d(128, WIDTH, 1), nn.Embedding(QUERIES, WIDTH)
        self.transformer = nn.Transformer(WIDTH, HEADS, 2, 2, HIDDEN, dropout=0, batch_first=True)
        self.transformer.encoder.norm = None
        self.class_embed = nn.Linear(WIDTH, 2)
        self.specific_embed, self.shared_embed = _Head(), _Head()

    def forward(self, images: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Logits and curves of the last layer. `mask` is [B, H, W], true outside the picture."""
        x = F.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, 2, 1)
        x = self.input_proj(self.layer4(self.layer3(self.layer2(self.layer1(x)))))
        hidden = (
            x.new_zeros(len(x), *x.shape[2:]) if mask is None else F.interpolate(mask[None].float(), x.shape[2:])[0]
        )
        positions, padding = _positions(1 - hidden.float()), hidden.flatten(1) > 0
        x = x.flatten(2).transpose(1, 2)
        for layer in self.transformer.encoder.layers:
            x = layer.norm1(x + layer.self_attn(x + positions, x + positions, x, padding)[0])
            x = layer.norm2(x + layer.linear2(layer.linear1(x).relu()))
        queries = self.query_embed.weight.expand(len(x), -1, -1)
        t = queries.new_zeros(queries.shape) + 0 * x[:, :1]  # Inductor fails to freeze a constant state (torch 2.14)
        for layer in self.transformer.decoder.layers:
            t = layer.norm1(t + layer.self_attn(t + queries, t + queries, t)[0])
            t = layer.norm2(t + layer.multihead_attn(t + queries, x + positions, x, padding)[0])
            t = layer.norm3(t + layer.linear2(layer.linear1(t).relu()))
        t = self.transformer.decoder.norm(t)
        own, shared = self.specific_embed(t), self.shared_embed(t).mean(1, keepdim=True).expand(-1, QUERIES, -1)
        return self.class_embed(t), torch.cat([own[..., :2], shared, own[..., 2:]], dim=-1)


class _Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, width) for width in (WIDTH, WIDTH, 4))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers[2](self.layers[1](self.layers[0](x).relu()).relu())


def _halving_stage(width: int) -> nn.Sequential:
    shortcut = nn.Sequential(nn.Conv2d(width, 2 * width, 1, 2, bias=False), nn.BatchNorm2d(2 * width))
    return nn.Sequential(BasicBlock(width, 2 * width, 2, shortcut), BasicBlock(2 * width, 2 * width))


def _positions(real: Tensor) -> Tensor:
    codes = []
    for axis in (1, 2):
        count = real.cumsum(axis)
        turn = 2 * math.pi * count / (count.narrow(axis, -1, 1) + 1e-6)
        angles = turn[..., None] / 10000 ** (torch.arange(8, device=real.device) / 8)
        codes.append(torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(3))
    return torch.cat(codes, dim=3).flatten(1, 2)
