"""The Transformer of "Attention Is All You Need" (Vaswani et al., 2017), on the shared blocks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vitrail_core.blocks import DecoderLayer, EncoderLayer, LayerSpec, initialise_matrices, sine_positions_1d

PAD, START, END = range(3)


class Transformer(nn.Module):
    """Sequences are [B, length] token numbers, filled up with PAD. Both embeddings and the output share one table."""

    TASK = "sequences"

    def __init__(
        self,
        vocabulary: int,
        width: int = 512,
        depth: int = 6,
        heads: int = 8,
        mlp_width: int = 2048,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        spec = LayerSpec(width, heads, mlp_width, pre_norm=False, activation="relu", dropout=dropout)
        self.embedding, self.dropout = nn.Embedding(vocabulary, width), nn.Dropout(dropout)
        self.encoder = nn.ModuleList(EncoderLayer(spec) for _ in range(depth))
        self.decoder = nn.ModuleList(DecoderLayer(spec) for _ in range(depth))
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        initialise_matrices(self)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """[B, length, vocabulary]: logits of the token after each of the `target`, which begins with START."""
        return self.decode(target, self.encode(source), source == PAD)

    def embed(self, tokens: Tensor) -> Tensor:
        x, width = self.embedding(tokens), self.embedding.embedding_dim
        return self.dropout(x * width**0.5 + sine_positions_1d(tokens.shape[1], width, x.device).to(x.dtype))

    def encode(self, source: Tensor) -> Tensor:
        x, padding = self.embed(source), source == PAD
        for layer in self.encoder:
            x = layer(x, padding=padding)
        return x

    def decode(self, target: Tensor, memory: Tensor, memory_padding: Tensor) -> Tensor:
        x = self.embed(target)
        for layer in self.decoder:  # the causal mask also hides the padding, which comes last
            x = layer(x, memory, memory_padding=memory_padding, causal=True)
        return F.linear(x, self.embedding.weight)

    @torch.no_grad()
    def greedy(self, source: Tensor, longest: int) -> Tensor:
        """[B, at most `longest`]: the likeliest token at each step, up to and including END, and then PAD."""
        memory, target = self.encode(source), source.new_full((len(source), 1), START)
        while target.shape[1] <= longest and not (ended := (target == END).any(1, keepdim=True)).all():
            following = END + self.decode(target, memory, source == PAD)[:, -1:, END:].argmax(-1)
            target = torch.cat([target, following.masked_fill(ended, PAD)], dim=1)
        return target[:, 1:]
