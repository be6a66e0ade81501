"""DETR's encoder and decoder, which the other set predictors borrow."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vitrail_core.blocks.attention import MultiHeadAttention
from vitrail_core.blocks.layers import DecoderLayer, EncoderLayer, LayerSpec
from vitrail_core.blocks.positions import sine_positions_2d
from vitrail_core.errors import require


class Memory(NamedTuple):
    """A feature map as a sequence, row by row."""

    tokens: Tensor  # [B, N, D]
    positions: Tensor  # [B or 1, N, D]
    padding: Tensor | None  # [B, N]

    @classmethod
    def of(cls, features: Tensor, images: Tensor, sizes: Tensor | None, offset: float = 0.0) -> Memory:
        """`features` is [B, D, h, w]. `sizes` is each image's unpadded [B, 2] (height, width), if any is padded."""
        if sizes is None:
            return cls._masked(features, None, offset)
        rows, columns = _nearest_pixels(images, features)
        padding = (rows >= sizes[:, :1])[:, :, None] | (columns >= sizes[:, 1:])[:, None, :]
        return cls._masked(features, padding, offset)

    @classmethod
    def within(cls, features: Tensor, images: Tensor, spans: Tensor | None) -> Memory:
        """For rotated images. `spans` is [B, H, 2]: the first real pixel of each row, and the one after the last."""
        if spans is None:
            return cls._masked(features, None)
        rows, columns = _nearest_pixels(images, features)
        first, end = spans[:, rows.long(), :, None].unbind(2)
        return cls._masked(features, (columns < first) | (columns >= end))

    @classmethod
    def _masked(cls, features: Tensor, padding: Tensor | None, offset: float = 0.0) -> Memory:
        counted = features.new_zeros(1, *features.shape[2:], dtype=torch.bool) if padding is None else padding
        positions = sine_positions_2d(counted, features.shape[1], offset).flatten(1, 2).to(features.dtype)
        tokens = features.permute(0, 2, 3, 1).flatten(1, 2)
        return cls(tokens, positions, None if padding is None else padding.flatten(1))


def _nearest_pixels(images: Tensor, features: Tensor) -> list[Tensor]:
    """The row and the column that each cell takes when a mask is shrunk by nearest neighbour."""
    return [
        F.interpolate(torch.arange(pixels, dtype=torch.float32, device=features.device)[None, None], cells)[0, 0]
        for pixels, cells in zip(images.shape[2:], features.shape[2:], strict=True)
    ]


class Encoder(nn.Module):
    def __init__(self, spec: LayerSpec, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(spec) for _ in range(depth))
        initialise_matrices(self)

    def forward(self, memory: Memory) -> Memory:
        tokens = memory.tokens
        for layer in self.layers:
            tokens = layer(tokens, memory.positions, memory.padding)
        return memory._replace(tokens=tokens)


class Decoder(nn.Module):
    """Learned queries, which are positions for a state that starts at zero.

    Training may have several `groups` of queries (Chen et al., 2023). Each is matched to the targets on its own, so
    that an object teaches several queries at once. Only the first group ever answers.
    """

    def __init__(self, spec: LayerSpec, depth: int, queries: int, groups: int = 1) -> None:
        super().__init__()
        require(min(depth, queries, groups) > 0, "the decoder needs at least one layer, one query and one group")
        self.queries = nn.Parameter(torch.randn(queries, spec.width))
        self.extra_queries = nn.Parameter(torch.randn((groups - 1) * queries, spec.width)) if groups > 1 else None
        self.layers = nn.ModuleList(DecoderLayer(spec) for _ in range(depth))
        self.norm = spec.norm()
        initialise_matrices(self)

    def forward(self, memory: Memory) -> Tensor:
        """[L, B, Q, D]: the normalised output of the last layer or, in training, of every group at every layer."""
        extra = self.extra_queries if self.training else None
        queries = (self.queries if extra is None else torch.cat([extra, self.queries]))[None].to(memory.tokens.dtype)
        groups = queries.shape[1] // len(self.queries)
        state = queries.new_zeros(memory.tokens.shape[0], *queries.shape[1:])
        states: list[Tensor] = []
        for layer in self.layers:
            state = layer(state, memory.tokens, queries, memory.positions, None, memory.padding, groups=groups)
            states += state.chunk(groups, dim=1) if groups > 1 else [state]
        return self.norm(torch.stack(states if self.training else states[-1:]))

    def adapt(self, tensors: dict[str, Tensor], prefix: str) -> str | None:
        """Weights serve any number of groups. New ones start as copies of the first, a little apart."""
        stored, own = tensors.pop(name := prefix + "extra_queries", None), self.extra_queries
        if own is None or (first := tensors.get(prefix + "queries")) is None or first.shape != self.queries.shape:
            return None
        fits = stored is not None and stored.shape == own.shape
        copies = first.repeat(len(own) // len(first), 1) + 0.1 * own.detach().to(first)
        tensors[name] = stored if stored is not None and fits else copies
        return None if fits else "extra groups of queries copied from the first"


def initialise_matrices(transformer: nn.Module) -> None:
    """Xavier-uniform matrices, with q, k and v counted as one, and attention biases of zero."""
    for module in transformer.modules():
        if isinstance(module, nn.Linear):
            nn.init.xavier_uniform_(module.weight)
        elif isinstance(module, MultiHeadAttention):
            nn.init.zeros_(module.qkv.bias)
            nn.init.zeros_(module.out.bias)
