"""Scaled dot-product and multi-head attention (Vaswani et al., 2017)."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vitrail_core.blocks.dropout import draws_its_own_masks, keep_mask
from vitrail_core.errors import require
from vitrail_core.linear import Linear, linear

QUERY, KEY, VALUE = range(3)


def attend(
    q: Tensor, k: Tensor, v: Tensor, padding: Tensor | None = None, causal: bool = False, dropout: float = 0.0
) -> Tensor:
    """softmax(q·kᵀ/√d)·v, in one fused kernel wherever that is quicker.

    q is [B, heads, Q, d]; k and v are [B, heads, N, d]; `padding` is [B, N], true at keys to ignore.
    A query that can see no key gets zeros.
    """
    if not causal and (draws_its_own_masks(q, dropout) or (not dropout and _is_quicker_unfused(k))):
        return _attend_unfused(q, k, v, padding, dropout)
    if padding is None:  # the quickest kernels take no mask tensor
        return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=causal)
    return F.scaled_dot_product_attention(q, k, v, _visible(q, k, padding, causal), dropout_p=dropout)


def _is_quicker_unfused(k: Tensor) -> bool:
    """Training on a CPU, the fused kernel takes twice as long over a few hundred keys in bf16, or very few in fp32."""
    most = 320 if k.dtype == torch.bfloat16 else 16
    return k.is_cpu and k.requires_grad and not torch.compiler.is_compiling() and k.shape[-2] <= most


def _attend_unfused(q: Tensor, k: Tensor, v: Tensor, padding: Tensor | None, rate: float) -> Tensor:
    """A CPU has no fused kernel with dropout, and torch's fallback makes several more passes over the weights."""
    scores = q @ (k * q.shape[-1] ** -0.5).transpose(-2, -1)
    if padding is not None:
        scores = scores + padding[:, None, None, :].to(scores.dtype) * (torch.finfo(scores.dtype).min / 2)
        v = v * ~padding[:, None, :, None]
    weights = scores.softmax(-1)
    return (weights * keep_mask(weights, rate)) @ (v / (1 - rate)) if rate else weights @ v


def attend_in_groups(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """For [B, groups, heads, N, d] tensors, with a [groups or 1, heads, N, N] bias on the scores."""
    if q.is_cpu and bias.requires_grad:  # a CPU has no fused kernel for a bias that learns, and the fallback is slow
        return ((q * q.shape[-1] ** -0.5) @ k.transpose(-2, -1)).add_(bias).softmax(-1) @ v
    axes = (0, 1) if len(bias) == 1 else (1, 2)  # whichever the bias need not be repeated along
    mixed = F.scaled_dot_product_attention(
        q.flatten(*axes), k.flatten(*axes), v.flatten(*axes), bias.flatten(0, 1)[None]
    )
    return mixed.unflatten(axes[0], q.shape[axes[0] : axes[1] + 1])


def attention_weights(q: Tensor, k: Tensor, padding: Tensor | None = None, causal: bool = False) -> Tensor:
    """The [B, heads, Q, N] probabilities behind `attend`, which the fused kernel never forms."""
    hidden = ~_visible(q, k, padding, causal)
    scores = (q @ k.transpose(-2, -1)).float() * q.shape[-1] ** -0.5
    return scores.masked_fill(hidden, -torch.inf).softmax(-1).masked_fill(hidden, 0.0)


def _visible(q: Tensor, k: Tensor, padding: Tensor | None, causal: bool) -> Tensor:
    visible = q.new_ones(q.shape[-2] if causal else 1, k.shape[-2], dtype=torch.bool)
    if causal:
        visible = visible.tril()
    return visible if padding is None else visible & ~padding[:, None, None, :]


class MultiHeadAttention(nn.Module):
    """Self-attention, or cross-attention when given a `memory`.

    Positions are added to queries and keys, never to values. In self-attention `positions` serves both.
    """

    def __init__(self, width: int, heads: int, dropout: float = 0.0, qkv_bias: bool = True) -> None:
        super().__init__()
        require(heads > 0 and width % heads == 0, f"width {width} does not divide into {heads} heads")
        self.heads = heads
        self.dropout = dropout
        self.qkv = Linear(width, 3 * width, bias=qkv_bias)
        self.out = Linear(width, width)
        self.recorded: list[Tensor] | None = None

    def forward(
        self,
        x: Tensor,  # [B, Q, D]
        positions: Tensor | None = None,  # [B or 1, Q, D]
        memory: Tensor | None = None,  # [B, N, D]
        memory_positions: Tensor | None = None,  # [B or 1, N, D]
        padding: Tensor | None = None,  # [B, N]
        causal: bool = False,
    ) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        if memory is None and positions is None:
            q, k, v = (split_heads(part, self.heads) for part in self.qkv(x).chunk(3, dim=-1))
        else:
            queries = _placed(x, positions)
            keys, values = (queries, x) if memory is None else (_placed(memory, memory_positions), memory)
            q = self._project(queries, QUERY)
            if 2 * q.shape[2] <= q.shape[3] < keys.shape[1] and not (causal or dropout) and self.recorded is None:
                return self.out(merge_heads(self._attend_with_few_queries(q, keys, values, padding)))
            k, v = self._project(keys, KEY), self._project(values, VALUE)
        if self.recorded is not None:
            self.recorded.append(attention_weights(q, k, padding, causal))
        return self.out(merge_heads(attend(q, k, v, padding, causal, dropout)))

    def _attend_with_few_queries(self, q: Tensor, keys: Tensor, values: Tensor, padding: Tensor | None) -> Tensor:
        """The same result without projecting N keys and values: q·(Wx) = (Wᵀq)·x, and Σ a(Wx) = W(Σ ax).

        The key bias drops out, since it shifts all of a query's scores alike.
        """
        matrices = self.qkv.weight.view(3, self.heads, -1, keys.shape[2])  # [3, heads, d, D]
        wide = torch.einsum("bhqd,hdw->bhqw", q, matrices[KEY]) * self.heads**0.5  # the scale stays 1/√d
        weights = attention_weights(wide.flatten(1, 2)[:, None], keys[:, None], padding)[:, 0]  # [B, heads·Q, N]
        pooled = (weights.to(values.dtype) @ values).unflatten(1, (self.heads, -1))
        mixed = torch.einsum("bhqw,hdw->bhqd", pooled, matrices[VALUE])
        if self.qkv.bias is None:
            return mixed
        seen = weights.sum(-1).view(*q.shape[:3], 1).to(mixed.dtype)  # 1, or 0 if all keys are padding
        return mixed + seen * self.qkv.bias.view(3, self.heads, 1, -1)[VALUE]

    def _project(self, tokens: Tensor, part: int) -> Tensor:
        bias = None if self.qkv.bias is None else self.qkv.bias.chunk(3)[part]
        return split_heads(linear(tokens, self.qkv.weight.chunk(3)[part], bias), self.heads)


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    """[B, N, D] → [B, heads, N, d]"""
    return tokens.unflatten(-1, (heads, -1)).transpose(1, 2)


def merge_heads(mixed: Tensor) -> Tensor:
    return mixed.transpose(1, 2).flatten(2)


def _placed(tokens: Tensor, positions: Tensor | None) -> Tensor:
    return tokens if positions is None else tokens + positions


@contextmanager
def recorded_attention(network: nn.Module) -> Iterator[list[Tensor]]:
    """Collect the [B, heads, Q, N] weights of every attention that runs inside the block, in order."""
    recorded: list[Tensor] = []
    with ExitStack() as stack, torch.compiler.set_stance("force_eager"):
        for module in network.modules():
            if isinstance(module, MultiHeadAttention):
                module.recorded = recorded
                stack.callback(setattr, module, "recorded", None)
        yield recorded
