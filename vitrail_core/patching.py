"""Images as rows of patches."""

from torch import Tensor


def patches_of(images: Tensor, size: int) -> Tensor:
    """[B, 3, H, W] → [B, patches, size²·3], each by row, column and channel."""
    return images.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)


def images_of(patches: Tensor, side: int) -> Tensor:
    """The reverse, for square images of that `side`."""
    size = round((patches.shape[2] / 3) ** 0.5)
    return (
        patches.view(-1, side // size, side // size, size, size, 3).permute(0, 5, 1, 3, 2, 4).reshape(-1, 3, side, side)
    )


def take(patches: Tensor, places: Tensor) -> Tensor:
    """[B, N, D] and [B, M] → [B, M, D]"""
    return patches.take_along_dim(places[..., None], dim=1)
