"""DeiT: "Training data-efficient image transformers & distillation through attention" (Touvron et al., 2021)."""

from torch import Tensor, nn

from vitrail_core.backbones import VisionTransformer
from vitrail_core.exchange import ClassLogits


class DeiT(nn.Module):
    """A ViT with stochastic depth and, optionally, a second token whose head learns from a teacher."""

    HEADS = ("head", "distillation_head")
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
        distillation_token: bool = False,
        drop_path: float = 0.0,
        norm_eps: float = 1e-6,
    ) -> None:
        super().__init__()
        tokens = ("class", "distillation") if distillation_token else ("class",)
        self.backbone = VisionTransformer(
            image_size,
            patch_size,
            width,
            depth,
            heads,
            mlp_width,
            tokens=tokens,
            drop_path=drop_path,
            norm_eps=norm_eps,
        )
        self.head = nn.Linear(width, num_classes)
        self.distillation_head = nn.Linear(width, num_classes) if distillation_token else None
        initialise_linears(self)

    def forward(self, images: Tensor) -> ClassLogits:
        tokens = self.backbone.encode(images, first=len(self.backbone.tokens))
        by_class = self.head(tokens[:, 0])
        if self.distillation_head is None:
            return ClassLogits(by_class, (by_class,))
        by_distillation = self.distillation_head(tokens[:, 1])
        return ClassLogits((by_class + by_distillation) / 2, (by_class, by_distillation))

    def adapt(self, tensors: dict[str, Tensor], prefix: str) -> str | None:
        """Give a plain ViT's weights a distillation token. The class token is one that already works."""
        tokens = prefix + "backbone.tokens."
        if self.distillation_head is None or tokens + "distillation.content" in tensors:
            return None
        for name in [name for name in tensors if name.startswith(tokens + "class.")]:
            tensors[name.replace(".class.", ".distillation.")] = tensors[name]
        return "distillation token copied from the class token"


def initialise_linears(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=0.02)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
