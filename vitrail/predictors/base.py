"""What all predictors share: reading, batching, and pictures of attention."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import batched, groupby
from os import PathLike
from pathlib import Path
from typing import Any, overload

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from callbacks.sheets import Line, contact_sheet
from datamodules.transforms.normalising import normalise
from vitrail.answers import Answer, Finding
from vitrail.trained import Trained
from vitrail_core.attention_maps import query_maps
from vitrail_core.compiling import compile_network
from vitrail_core.errors import InputError, one_line
from vitrail_core.images import Pixels, pixels_of, view_image
from vitrail_core.resizing import Shape

SHORTEST_DRAWN, LONGEST_DRAWN, TILE, MOST_TILES = 320, 1280, 400, 12
CPU_BATCH_PIXELS = 16 * 224 * 224  # more than this at once falls out of a CPU's caches

Source = str | PathLike[str] | Image.Image | Pixels


class Predictor[Found: Finding](ABC):
    """Call it with an image for an `Answer`, or with several for a list. Images of one shape run as a batch.

    An image is a path, a Pillow image, or a uint8 RGB array of [height, width, 3].
    """

    KEY: str  # under which predictions.json has an image's findings
    DRAWS = True

    def __init__(self, trained: Trained, threshold: float, device: torch.device) -> None:
        self.network: Any = trained.network.to(device)
        self.preprocessing: Any = trained.preprocessing
        self.weights, self.config, self.threshold, self.device = trained.weights, trained.config, threshold, device
        self.classes = trained.weights.classes
        if self.config["compile"]:
            compile_network(self.network, self.preprocessing, frozen=True)

    @abstractmethod
    def resized(self, pixels: Pixels) -> Pixels: ...

    @abstractmethod
    def findings(self, images: Tensor, shapes: list[Shape]) -> Iterable[list[Found]]:
        """For each of a batch of normalised images, whose originals have these `shapes`."""

    def drawn(self, picture: Image.Image, answer: Answer[Found]) -> Image.Image:
        return picture

    @overload
    def __call__(self, images: Source) -> Answer[Found]: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, images: Iterable[Source]) -> list[Answer[Found]]: ...

    def __call__(self, images: Any) -> Any:
        if (
            isinstance(images, str)
            or not isinstance(images, Iterable)
            or (isinstance(images, np.ndarray) and images.ndim != 4)
        ):
            return self([images])[0]
        return [answer for _, answer in self.answers((None, *self.prepare(each)) for each in images)]

    def prepare(self, image: Source) -> tuple[Shape, Pixels]:
        """The work that needs no network, and so can be done ahead in another thread."""
        pixels = _pixels(image)
        return (pixels.shape[0], pixels.shape[1]), self.resized(pixels)

    def answers[T](self, prepared: Iterable[tuple[T, Shape, Pixels]]) -> Iterator[tuple[T, Answer[Found]]]:
        """In order. Each image comes with anything that the caller wants back beside its answer."""
        for (height, width, _), alike in groupby(prepared, lambda each: each[2].shape):
            most = self.config["data"]["eval_batch_size"]
            most = min(most, max(CPU_BATCH_PIXELS // (height * width), 1)) if self.device.type == "cpu" else most
            for batch in batched(alike, most, strict=False):
                tags, shapes, pixels = zip(*batch, strict=True)
                with torch.no_grad():
                    found = list(self.findings(self._normalised(pixels), list(shapes)))
                yield from (
                    (tag, Answer(shape[1], shape[0], own)) for tag, shape, own in zip(tags, shapes, found, strict=True)
                )

    def draw(self, image: Source, answer: Answer[Found]) -> Image.Image:
        return self.drawn(_sized(_pixels(image), SHORTEST_DRAWN, LONGEST_DRAWN), answer)

    @property
    def shows_attention(self) -> bool:
        return False

    def attention(self, image: Source, answer: Answer[Found]) -> Image.Image:
        """All findings, and then each beside where its query looked."""
        maps = query_maps(self.network, self._normalised([self.prepare(image)[1]])[0])
        picture = _sized(_pixels(image), TILE, TILE)
        tiles = [(self.drawn(picture.copy(), answer), [Line(f"{len(answer)} found")])]
        for each in answer.found[: MOST_TILES - 1]:
            alone = Answer(answer.width, answer.height, [each])
            tiles.append((self.drawn(lit(picture, maps[each.query]), alone), [Line(f"query {each.query}")]))
        return contact_sheet(tiles, TILE, columns=3)

    def _normalised(self, images: Iterable[Pixels]) -> Tensor:
        return normalise(torch.from_numpy(np.stack(list(images))).to(self.device), self.preprocessing).permute(
            0, 3, 1, 2
        )


def best_first(found: Iterable[Any]) -> list[Any]:
    return sorted(found, key=lambda each: -each.score)


def lit(picture: Image.Image, weights: Tensor) -> Image.Image:
    """A heat map over the picture in grey."""
    heat = (255 * (weights - weights.min()) / (weights.max() - weights.min()).clamp(min=1e-12)).byte().cpu().numpy()
    colours = cv2.applyColorMap(cv2.resize(heat, picture.size), cv2.COLORMAP_INFERNO)[..., ::-1]
    return Image.blend(picture.convert("L").convert("RGB"), Image.fromarray(colours), 0.65)


def _pixels(image: Source) -> Pixels:
    if isinstance(image, str | PathLike):
        return view_image(Path(image))
    if isinstance(image, Image.Image):
        try:
            return pixels_of(image.copy())
        except OSError as error:  # Pillow decodes only now
            raise InputError(f"Cannot read the image {getattr(image, 'filename', '')}: {one_line(error)}.") from None
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size):
        given = f"{getattr(image, 'dtype', type(image).__name__)} {list(getattr(image, 'shape', ()))}"
        raise InputError(f"An image is a path, a Pillow image or a uint8 array of [height, width, 3], not {given}.")
    return image


def _sized(pixels: Pixels, least: int, most: int) -> Image.Image:
    """With its long side within those bounds."""
    picture = Image.fromarray(pixels)
    scale = min(max(longest := max(picture.size), least), most) / longest
    return picture.resize([max(round(side * scale), 1) for side in picture.size], reducing_gap=2)
