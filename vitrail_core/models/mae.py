"""MAE: "Masked Autoencoders Are Scalable Vision Learners" (He et al., 2022)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vitrail_core.backbones import VisionTransformer
from vitrail_core.blocks import EncoderLayer, LayerSpec, sine_code
from vitrail_core.errors import require
from vitrail_core.exchange import ClassLogits, Reconstruction
from vitrail_core.models.deit import initialise_linears
from vitrail_core.patching import patches_of, take


class Mae(nn.Module):
    """The encoder sees only the visible patches. A small decoder predicts the pixels of the others.

    Attention has no order, so the hidden patches go first in the decoder, whose last layer computes them alone.
    """

    TASK = "reconstruction"
    SET_BY_WEIGHTS = ("heads", "norm_eps")
    decoder_positions: Tensor

    def __init__(
        self,
        image_size: int,
        patch_size: int = 16,
        width: int = 768,
        depth: int = 12,
        heads: int = 12,
        mlp_width: int = 3072,
        decoder_width: int = 512,
        decoder_depth: int = 8,
        decoder_heads: int = 16,
        mask_ratio: float = 0.75,
        norm_eps: float = 1e-6,
    ) -> None:
        super().__init__()
        self.backbone = VisionTransformer(image_size, patch_size, width, depth, heads, mlp_width, norm_eps=norm_eps)
        side = image_size // patch_size
        self.patch_size, self.visible = patch_size, int(side**2 * (1 - mask_ratio))
        require(side * patch_size == image_size, f"{image_size} px is not a whole number of patches")
        require(
            0 < self.visible < side**2 and decoder_depth > 0, "some patches must be hidden, some seen, and some decoded"
        )
        _fix(self.backbone.positions, "grid", fixed_positions(side, width))
        _fix(self.backbone.tokens["class"], "position", torch.zeros(1, width))
        spec = LayerSpec(decoder_width, decoder_heads, 4 * decoder_width, norm_eps=norm_eps)
        self.to_decoder = nn.Linear(width, decoder_width)
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, decoder_width))
        self.register_buffer("decoder_positions", fixed_positions(side, decoder_width).flatten(0, 1))
        self.decoder = nn.ModuleList(EncoderLayer(spec) for _ in range(decoder_depth))
        self.decoder_norm, self.to_pixels = spec.norm(), nn.Linear(decoder_width, 3 * patch_size**2)
        initialise_linears(self)
        for matrix in (self.backbone.patches, *(each for each in self.modules() if isinstance(each, nn.Linear))):
            nn.init.xavier_uniform_(matrix.weight.flatten(1))

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Reconstruction:
        """The patches with the least `noise`, which is [B, patches], are the visible ones."""
        patches, encoder = patches_of(images, self.patch_size), self.backbone
        order = (torch.rand(patches.shape[:2], device=images.device) if noise is None else noise).argsort(1)
        visible, hidden = order[:, : self.visible], order[:, self.visible :]
        kernel = encoder.patches.weight.permute(0, 2, 3, 1).flatten(1)
        x = (
            F.linear(take(patches, visible), kernel, encoder.patches.bias)
            + encoder.positions.grid.flatten(0, 1)[visible]
        )
        x = torch.cat([encoder.tokens["class"]().expand(len(x), -1, -1), x], dim=1)
        for layer in encoder.layers:
            x = layer(x)
        x = self.to_decoder(encoder.norm(x)) + F.pad(self.decoder_positions[visible], (0, 0, 1, 0))
        x = torch.cat([self.mask_token + self.decoder_positions[hidden], x], dim=1)
        for layer in self.decoder:
            x = layer(x, first=hidden.shape[1] if layer is self.decoder[-1] else None)
        return Reconstruction(self.to_pixels(self.decoder_norm(x)), take(patches, hidden), hidden)


class FineTunedMae(nn.Module):
    """The encoder alone. The patches' mean goes through a new norm, and the positions now train."""

    HEADS = ("head",)
    ADDED = ("norm",)
    SET_BY_WEIGHTS = ("heads", "norm_eps")

    def __init__(
        self,
        num_classes: int,
        image_size: int,
        patch_size: int = 16,
        width: int = 768,
        depth: int = 12,
        heads: int = 12,
        mlp_width: int = 3072,
        drop_path: float = 0.1,
        norm_eps: float = 1e-6,
    ) -> None:
        super().__init__()
        self.backbone = VisionTransformer(
            image_size,
            patch_size,
            width,
            depth,
            heads,
            mlp_width,
            drop_path=drop_path,
            norm_eps=norm_eps,
            final_norm=False,
        )
        self.norm, self.head = self.backbone.spec.norm(), nn.Linear(width, num_classes)
        initialise_linears(self)
        nn.init.normal_(self.head.weight, std=2e-5)

    def forward(self, images: Tensor) -> ClassLogits:
        logits = self.head(self.norm(self.backbone.encode(images)[:, 1:].mean(1)))
        return ClassLogits(logits, (logits,))


def fixed_positions(side: int, width: int) -> Tensor:
    """[side, side, width]: the sines of the column, its cosines, and then the same of the row."""
    require(width % 4 == 0, f"fixed positions need a width that divides by 4, not {width}")
    code = sine_code(torch.arange(side), width // 2).unflatten(1, (-1, 2)).mT.flatten(1)
    return torch.cat(torch.broadcast_tensors(code[None], code[:, None]), dim=-1)


def _fix(module: nn.Module, name: str, values: Tensor) -> None:
    delattr(module, name)
    module.register_buffer(name, values)
