"""What a recipe hands to a network as its `backbone`."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


class Backbone(nn.Module, ABC):
    """`SET_BY_WEIGHTS` names the arguments that trained weights depend on but that no tensor's shape shows.

    Those that are `ADAPTABLE` are the weights' only in evaluation, since training can start from other values.
    """

    SET_BY_WEIGHTS: tuple[str, ...] = ()
    ADAPTABLE: tuple[str, ...] = ()
    widths: tuple[int, ...]  # the channels of its maps, at strides 4, 8, 16 and 32

    @abstractmethod
    def forward(self, images: Tensor, levels: int = 4) -> list[Tensor]:
        """[B, 3, H, W] → the coarsest `levels` maps, fine to coarse."""

    def pooled(self, images: Tensor) -> Tensor:
        """[B, 3, H, W] → [B, the last width]"""
        return self(images, levels=1)[0].mean((2, 3))


def as_map(tokens: Tensor, grid: tuple[int, ...]) -> Tensor:
    """[B, T + rows·columns, D] → channels-last [B, D, rows, columns], without the T tokens that are no patch."""
    return tokens[:, -grid[0] * grid[1] :].unflatten(1, grid).permute(0, 3, 1, 2)
