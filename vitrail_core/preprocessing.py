"""How pixels must be prepared for a network. This travels with the weights."""

from dataclasses import dataclass
from typing import Literal

from vitrail_core.errors import require

Interpolation = Literal["bilinear", "bicubic"]


@dataclass(frozen=True, kw_only=True)
class Normalisation:
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        require(len(self.mean) == len(self.std) == 3, "mean and std need one value for each of R, G and B")
        require(min(self.std) > 0, "std must be positive")
        for name in ("mean", "std"):  # JSON and YAML bring lists, which cannot be hashed
            object.__setattr__(self, name, tuple(getattr(self, name)))


@dataclass(frozen=True)
class Preprocessing(Normalisation):
    """Resize to `size / crop_fraction`, keep the central `size` square, and normalise.

    `squash` resizes both sides to that length; otherwise the short side gets it.
    """

    size: int = 224
    crop_fraction: float = 0.875
    squash: bool = False
    interpolation: Interpolation = "bicubic"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.size > 0, "size must be positive")
        require(0 < self.crop_fraction <= 1, "crop_fraction must be above 0 and at most 1")

    @property
    def resized_side(self) -> int:
        return int(self.size / self.crop_fraction + 1e-6)  # 224 / (224 / 249) falls just short of 249


@dataclass(frozen=True)
class Rescaling(Normalisation):
    """Resize the whole image bilinearly to a short side of `size`, or less if the long side would pass `longest`.

    DETR rounds the short side and then floors the long one; detectron2 rounds each to the `nearest`.
    YOLOS then rounds both down to a `multiple` of its patches.
    """

    size: int = 800
    longest: int = 1333
    nearest: bool = False
    multiple: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.size, self.longest, self.multiple) > 0, "size, longest and multiple must be positive")

    def shape(self, height: int, width: int) -> tuple[int, int]:
        return self.shape_at(height, width, self.size, self.longest)

    def shape_at(self, height: int, width: int, size: int, longest: float) -> tuple[int, int]:
        short, long = sorted((height, width))
        target = min(size, longest * short / long)
        if self.nearest:
            sides = [int(target * side / short + 0.5) for side in (height, width)]
        else:  # a strip so thin that rounding would stretch it far past the limit keeps to the limit
            sides = [int(min(max(round(target), 1) * side // short, 1.1 * longest)) for side in (height, width)]
        height, width = (max(side - side % self.multiple, self.multiple) for side in sides)
        return height, width


@dataclass(frozen=True)
class Stretching(Normalisation):
    """Resize the whole image to `size`, which is (height, width)."""

    size: tuple[int, int] = (256, 256)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.size) == 2 and min(self.size) > 0, "size must be a positive height and width")
        object.__setattr__(self, "size", tuple(self.size))


AnyPreprocessing = Preprocessing | Rescaling | Stretching
LSTR_STRETCHING = Stretching(
    (360, 640), mean=(0.47026115, 0.44719302, 0.40789654), std=(0.27809835, 0.27408164, 0.28863828)
)
