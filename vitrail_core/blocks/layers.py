"""The encoder layer and the decoder layer, each pre-norm (ViT) or post-norm (DETR).

A paper with an attention of its own hands it in. It is called as `MultiHeadAttention` would be, with any further
keyword arguments of the layer's call. Those are passed on whole, so they do not mix with stochastic depth.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from vitrail_core.blocks.attention import MultiHeadAttention
from vitrail_core.blocks.dropout import Dropout
from vitrail_core.blocks.feed_forward import Activation, FeedForward
from vitrail_core.blocks.stochastic_depth import add_branch


@dataclass(frozen=True)
class LayerSpec:
    """What the layers of one stack have in common."""

    width: int
    heads: int
    mlp_width: int
    pre_norm: bool = True
    activation: Activation = "gelu"
    dropout: float = 0.0  # inside the feed-forward network, and on every branch's output
    attention_dropout: float = 0.0
    qkv_bias: bool = True
    norm_eps: float = 1e-5

    @classmethod
    def of_detr(cls, width: int, heads: int, mlp_width: int, dropout: float) -> LayerSpec:
        return cls(width, heads, mlp_width, False, "relu", dropout, attention_dropout=dropout)

    def attention(self) -> MultiHeadAttention:
        return MultiHeadAttention(self.width, self.heads, self.attention_dropout, self.qkv_bias)

    def feed_forward(self) -> FeedForward:
        return FeedForward(self.width, self.mlp_width, self.activation, self.dropout)

    def norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.width, self.norm_eps)


class _ResidualLayer(nn.Module):
    def __init__(self, spec: LayerSpec, drop_path: float) -> None:
        super().__init__()
        self.pre_norm = spec.pre_norm
        self.dropout = Dropout(spec.dropout)
        self.drop_path = drop_path

    def residual(
        self,
        norm: nn.Module,
        branch: Callable[..., Tensor],
        x: Tensor,
        *context: Tensor | None,
        first: int | None = None,
    ) -> Tensor:
        """x + branch(norm(x), *context), or norm(x + branch(x, *context)); for the `first` tokens if given."""

        def wrapped(x: Tensor, *context: Tensor | None) -> Tensor:
            return self.dropout(branch(norm(x) if self.pre_norm else x, *context))

        skip = x if first is None else x[:, :first]
        x = add_branch(skip, wrapped, (x, *context), self.drop_path if self.training else 0.0)
        return x if self.pre_norm else norm(x)


class EncoderLayer(_ResidualLayer):
    """Self-attention, then the feed-forward network."""

    def __init__(self, spec: LayerSpec, drop_path: float = 0.0, attention: nn.Module | None = None) -> None:
        super().__init__(spec, drop_path)
        self.attention_norm = spec.norm()
        self.attention = attention or spec.attention()
        self.feed_forward_norm = spec.norm()
        self.feed_forward = spec.feed_forward()

    def forward(
        self,
        x: Tensor,  # [B, N, D]
        positions: Tensor | None = None,  # [B or 1, N, D]
        padding: Tensor | None = None,  # [B, N]
        first: int | None = None,
        **to_attention: Any,
    ) -> Tensor:
        """With `first`, only that many leading tokens are updated and returned. They still see all."""

        def attend(x: Tensor, positions: Tensor | None, padding: Tensor | None) -> Tensor:
            if first is None:
                return self.attention(x, positions, padding=padding, **to_attention)
            query_positions = None if positions is None else positions[:, :first]
            return self.attention(x[:, :first], query_positions, x, positions, padding, **to_attention)

        x = self.residual(self.attention_norm, attend, x, positions, padding, first=first)
        return self.residual(self.feed_forward_norm, self.feed_forward, x)


class DecoderLayer(_ResidualLayer):
    """Self-attention, attention to the memory, then the feed-forward network."""

    def __init__(
        self,
        spec: LayerSpec,
        drop_path: float = 0.0,
        attention: nn.Module | None = None,
        cross_attention: nn.Module | None = None,
    ) -> None:
        super().__init__(spec, drop_path)
        self.attention_norm = spec.norm()
        self.attention = attention or spec.attention()
        self.cross_attention_norm = spec.norm()
        self.cross_attention = cross_attention or spec.attention()
        self.feed_forward_norm = spec.norm()
        self.feed_forward = spec.feed_forward()

    def forward(
        self,
        x: Tensor,  # [B, Q, D]
        memory: Tensor,  # [B, N, D]
        positions: Tensor | None = None,  # [B or 1, Q, D]
        memory_positions: Tensor | None = None,  # [B or 1, N, D]
        padding: Tensor | None = None,  # [B, Q]
        memory_padding: Tensor | None = None,  # [B, N]
        causal: bool = False,
        groups: int = 1,
        **to_cross_attention: Any,
    ) -> Tensor:
        """The queries may be so many `groups` in a row, which do not see one another."""

        def attend(x: Tensor, positions: Tensor | None, padding: Tensor | None) -> Tensor:
            if groups == 1:
                return self.attention(x, positions, padding=padding, causal=causal)
            apart = partial(_in_groups, images=len(x), groups=groups)
            return self.attention(apart(x), apart(positions), padding=apart(padding), causal=causal).view_as(x)

        read = partial(self.cross_attention, **to_cross_attention)
        x = self.residual(self.attention_norm, attend, x, positions, padding)
        x = self.residual(self.cross_attention_norm, read, x, positions, memory, memory_positions, memory_padding)
        return self.residual(self.feed_forward_norm, self.feed_forward, x)


def _in_groups(tokens: Tensor | None, images: int, groups: int) -> Tensor | None:
    """[B or 1, groups·Q, …] → [B·groups, Q, …]"""
    return None if tokens is None else tokens.expand(images, *tokens.shape[1:]).unflatten(1, (groups, -1)).flatten(0, 1)
