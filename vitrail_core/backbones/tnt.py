"""TNT: "Transformer in Transformer" (Han et al., 2021). A patch is a sentence, made of words."""

from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vitrail_core.backbones.vision_transformer import VisionTransformer
from vitrail_core.blocks import EncoderLayer, drop_rates
from vitrail_core.errors import require
from vitrail_core.patching import patches_of

WORDS_A_SIDE = 4


class Sentences(nn.Module):
    def __init__(self, patch_size: int, word_width: int, width: int) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.convolution = nn.Conv2d(3, word_width, 7, patch_size // WORDS_A_SIDE, padding=3)
        self.word_positions = nn.Parameter(0.02 * torch.randn(WORDS_A_SIDE**2, word_width))
        self.from_words = _from_words(word_width, width, bias=True)

    def grid_side(self, image_side: int) -> int:
        return image_side // self.patch_size

    def words(self, images: Tensor) -> Tensor:
        """[B, 3, H, W] → [B·patches, 16, c]. Each patch is convolved alone, so no word sees beyond its own."""
        patches = patches_of(images, self.patch_size).reshape(-1, self.patch_size, self.patch_size, 3)
        return self.convolution(patches.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1, 2) + self.word_positions


class Tnt(VisionTransformer):
    SET_BY_WEIGHTS = ("heads", "word_heads")

    def __init__(
        self,
        image_size: int | tuple[int, int],
        patch_size: int = 16,
        width: int = 384,
        depth: int = 12,
        heads: int = 6,
        word_width: int = 24,
        word_heads: int = 4,
        drop_path: float = 0.0,
    ) -> None:
        require(patch_size % WORDS_A_SIDE == 0, f"patch_size must be a multiple of {WORDS_A_SIDE}")
        super().__init__(
            image_size, patch_size, width, depth, heads, 4 * width, drop_path=drop_path, qkv_bias=False, norm_eps=1e-5
        )
        inner = replace(self.spec, width=word_width, heads=word_heads, mlp_width=4 * word_width)
        self.patches = Sentences(patch_size, word_width, width)
        self.word_layers = nn.ModuleList(EncoderLayer(inner, rate) for rate in drop_rates(drop_path, depth))
        self.from_words = nn.ModuleList(_from_words(word_width, width, bias=False) for _ in range(depth))

    def layer_outputs(self, images: Tensor, first: int | None = None, tokens: bool = True) -> Iterator[Tensor]:
        words, grid = self.patches.words(images), self.grid(images)
        x = self.sequence(self.patches.from_words(words).unflatten(0, (-1, *grid)), tokens)
        for word_layer, from_words, layer in zip(self.word_layers, self.from_words, self.layers, strict=True):
            words = word_layer(words)
            heard = from_words(words).unflatten(0, (x.shape[0], -1))
            x = x + F.pad(heard, (0, 0, x.shape[1] - heard.shape[1], 0))  # the class token has no words
            x = layer(x, first=first if layer is self.layers[-1] else None)
            yield x


def _from_words(word_width: int, width: int, bias: bool) -> nn.Module:
    flat = WORDS_A_SIDE**2 * word_width
    return nn.Sequential(nn.Flatten(), nn.LayerNorm(flat), nn.Linear(flat, width, bias), nn.LayerNorm(width))
