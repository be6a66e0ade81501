"""A class for each pixel: whole images or sliding windows, at one scale or several."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from vitrail_core.exchange import EvalPass, MaskOutputs, PixelLogits
from vitrail_core.inference.field import Field
from vitrail_core.linear import linear
from vitrail_core.resizing import Shape, padded_to

Network = Callable[[Tensor], Any]


def windows_of(side: int, step: float | None, batch: int) -> tuple[int, ...]:
    """`Predictor`'s arguments, for windows that move by a `step` of their side. Without one, images stay whole."""
    return (side, max(int(side * step), 1), batch) if step else ()


class Predictor:
    """With a `window`, the network sees squares of that side, `stride` apart, and `window_batch` at a time."""

    def __init__(self, network: Network, window: int | None = None, stride: int = 1, window_batch: int = 8) -> None:
        self.network, self.window, self.stride, self.window_batch = network, window, stride, window_batch
        self._gives_logits = False

    def __call__(self, passes: Sequence[EvalPass], originals: Sequence[Shape]) -> Iterator[Tensor]:
        """[H, W] for each image. Several passes are averaged as probabilities, at the original size."""
        scored = [(self._windows if self.window else self._whole)(each.images, originals) for each in passes]
        for shape, *fields in zip(originals, *scored, strict=True):
            if len(passes) > 1:
                fields = [self._vote(field, each) for field, each in zip(fields, passes, strict=True)]
            yield Field.mean(fields, [(0, 0)] * len(fields), shape).argmax()

    def _vote(self, scores: Field, test: EvalPass) -> Field:
        scores = scores.then(lambda band: band.softmax(-1)) if self._gives_logits else scores
        return scores.then(lambda band: test.weight * (band.flip(1) if test.mirrored else band))

    def _whole(self, images: Tensor, finals: Sequence[Shape]) -> list[Field]:
        outputs, shape = self.network(images), (images.shape[2], images.shape[3])
        self._gives_logits = isinstance(outputs, PixelLogits)
        if self._gives_logits:
            return [
                Field.of(logits).resized(outputs.frame or shape).cropped(shape).resized(final)
                for logits, final in zip(outputs.main[-1], finals, strict=True)
            ]
        return [_marginalised(outputs, image, shape, final) for image, final in enumerate(finals)]

    def _windows(self, images: Tensor, finals: Sequence[Shape]) -> list[Field]:
        assert self.window
        side, shape = self.window, (images.shape[2], images.shape[3])
        corners = [(top, left) for top in self._starts(shape[0]) for left in self._starts(shape[1])]
        crops = [
            padded_to(image[:, top : top + side, left : left + side], (side, side))
            for image in images
            for top, left in corners
        ]
        batches = torch.stack(crops).split(self.window_batch)
        fields = (field for batch in batches for field in self._whole(batch, [(side, side)] * len(batch)))
        return [Field.mean(list(islice(fields, len(corners))), corners, shape).resized(final) for final in finals]

    def _starts(self, length: int) -> list[int]:
        """The last window is moved back to end at the border."""
        spare = max(length - (self.window or 0), 0)
        return [min(step * self.stride, spare) for step in range(math.ceil(spare / self.stride) + 1)]


def _marginalised(outputs: MaskOutputs, image: int, shape: Shape, final: Shape) -> Field:
    """MaskFormer's Σ p(class)·p(mask) over the queries. "No object" is dropped, and the rest not renormalised.

    The sum and the last resize are both linear, so the resize may come first.
    """
    classes = outputs.logits[-1, image].float().softmax(-1)[:, :-1]
    logits = Field.of(outputs.masks.of_image(image, torch.arange(len(classes), device=classes.device)))
    masks = logits.resized(outputs.masks.frame).then(torch.sigmoid).cropped(shape).resized(final)
    return masks.then(lambda band: linear(band, classes.T), classes.shape[1])
