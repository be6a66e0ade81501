"""ViT: "An Image is Worth 16x16 Words" (Dosovitskiy et al., 2021)."""

from torch import Tensor, nn

from vitrail_core.backbones import VisionTransformer
from vitrail_core.blocks import FeedForward, MultiHeadAttention
from vitrail_core.exchange import ClassLogits

TRUNCATED_NORMAL_STD = 0.87962566  # of a unit normal cut at ±2


class ViT(nn.Module):
    HEADS = ("head",)
    SET_BY_WEIGHTS = ("heads", "norm_eps")

    def __init__(
        self,
        num_classes: int,
        image_size: int,
        patch_size: int,
        width: int,
        depth: int,
        heads: int,
        mlp_width: int,
        dropout: float = 0.0,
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
            dropout=dropout,
            norm_eps=norm_eps,
            grid_resize="bilinear-corners",
        )
        self.head = nn.Linear(width, num_classes)
        initialise_as_flax(self)
        nn.init.zeros_(self.get_parameter("backbone.tokens.class.content"))

    def forward(self, images: Tensor) -> ClassLogits:
        logits = self.head(self.backbone.pooled(images))
        return ClassLogits(logits, (logits,))


def initialise_as_flax(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, MultiHeadAttention):
            for matrix in (*module.qkv.weight.detach().chunk(3), module.out.weight):
                nn.init.xavier_uniform_(matrix)
            nn.init.zeros_(module.qkv.bias)
            nn.init.zeros_(module.out.bias)
        elif isinstance(module, FeedForward):
            for linear in (module.expand, module.contract):
                nn.init.xavier_uniform_(linear.weight)
                nn.init.normal_(linear.bias, std=1e-6)
    kernel = network.get_parameter("backbone.patches.weight")
    std = kernel[0].numel() ** -0.5 / TRUNCATED_NORMAL_STD  # LeCun normal
    nn.init.trunc_normal_(kernel, std=std, a=-2 * std, b=2 * std)
    for name in ("backbone.patches.bias", "head.weight", "head.bias"):
        nn.init.zeros_(network.get_parameter(name))
