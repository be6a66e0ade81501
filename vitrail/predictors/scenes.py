"""Boxes and masks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from hotcoco import mask as rle
from PIL import Image
from torch import Tensor

from callbacks.drawing import Mark, draw_boxes, draw_segments, painted
from datamodules.transforms.geometry import resize_exactly
from vitrail.answers import Answer, Box, Finding, Region
from vitrail.predictors.base import Predictor, best_first
from vitrail_core.attention_maps import has_query_maps
from vitrail_core.exchange import EvalPass
from vitrail_core.images import Pixels
from vitrail_core.inference import semantic
from vitrail_core.resizing import Shape
from vitrail_core.segments import Segments


class _ScenePredictor[Found: Finding](Predictor[Found]):
    def resized(self, pixels: Pixels) -> Pixels:
        height, width = self.preprocessing.shape(*pixels.shape[:2])
        return resize_exactly(pixels, height, width, "bilinear")

    def _id(self, label: int) -> int | None:
        return self.weights.class_ids[label] if self.weights.class_ids else label

    def _is_class(self, label: int) -> bool:
        """A head with COCO's raw ids has columns that stand for nothing."""
        return label >= 0 and (bool(self.classes[label]) or self._id(label) is not None)

    def _marked(self, picture: Image.Image, answer: Answer[Any]) -> Image.Image:
        corners = (np.reshape(each.bbox, (2, 2)).cumsum(0) / (answer.width, answer.height) for each in answer)
        marks = [Mark(box.ravel().tolist(), each.label, each.score) for box, each in zip(corners, answer, strict=True)]
        return draw_boxes(picture, self.weights, marks[::-1], [])


class BoxPredictor(_ScenePredictor[Box]):
    KEY = "boxes"

    def findings(self, images: Tensor, shapes: list[Shape]) -> Iterator[list[Box]]:
        detections = (part.cpu() for part in self.network.select(self.network(images)))
        for boxes, scores, labels, shape in zip(*detections, shapes, strict=True):
            corners = boxes.double().clamp(0, 1).view(-1, 2, 2) * torch.tensor(shape[::-1])
            boxes = torch.cat([corners[:, 0], corners[:, 1] - corners[:, 0]], dim=1).round(decimals=2)
            rows = enumerate(zip(boxes.tolist(), scores.tolist(), labels.tolist(), strict=True))
            yield best_first(
                Box(self._id(label), self.classes[label], score, tuple(box), label=label, query=query)
                for query, (box, score, label) in rows
                if score >= self.threshold and self._is_class(label)
            )

    def drawn(self, picture: Image.Image, answer: Answer[Box]) -> Image.Image:
        return self._marked(picture, answer)

    @property
    def shows_attention(self) -> bool:
        return has_query_maps(self.network)


class _MaskPredictor(_ScenePredictor[Region]):
    KEY = "segments"

    def drawn(self, picture: Image.Image, answer: Answer[Region]) -> Image.Image:
        regions, shape = answer.found[::-1], (answer.height, answer.width)
        segments = painted(map(Region.mask, regions), [each.label for each in regions], shape)
        return draw_segments(picture, self.weights, segments)

    def _region(self, label: int, counts: str, shape: Shape, score: float | None = None) -> Region:
        mask = {"size": list(shape), "counts": counts}
        x, y, width, height = rle.to_bbox(mask).tolist()
        bbox = x, y, width, height
        return Region(self._id(label), self.classes[label], score, bbox, int(rle.area(mask)), mask, label=label)

    def _regions(self, segments: Segments) -> list[Region]:
        numbers, areas = np.asfortranarray(segments.numbers), segments.areas()
        return [
            self._region(label, rle.encode((numbers == place + 1).view(np.uint8))["counts"].decode(), numbers.shape)
            for place in (-areas).argsort(kind="stable").tolist()
            if areas[place] and self._is_class(label := int(segments.labels[place]))
        ]

    def _each_image(self, images: Tensor, shapes: list[Shape], answer: Any) -> Iterator[Any]:
        outputs = self.network(images)
        return (answer(outputs, image, tuple(images.shape[2:]), shape) for image, shape in enumerate(shapes))


class SemanticPredictor(_MaskPredictor):
    def findings(self, images: Tensor, shapes: list[Shape]) -> Iterator[list[Region]]:
        options = self.config["model"]
        windows = semantic.windows_of(self.preprocessing.size, options["window_step"], options["window_batch"])
        for labels in semantic.Predictor(self.network, *windows)([EvalPass(images)], shapes):
            yield self._regions(Segments(labels.int().add_(1).cpu().numpy(), np.arange(len(self.classes))))


class PanopticPredictor(_MaskPredictor):
    def findings(self, images: Tensor, shapes: list[Shape]) -> Iterator[list[Region]]:
        things = np.array(self.weights.things)
        for segments in self._each_image(images, shapes, self.network.segments):
            yield self._regions(segments.with_stuff_merged(things))


class InstancePredictor(_MaskPredictor):
    KEY = "instances"

    def findings(self, images: Tensor, shapes: list[Shape]) -> Iterator[list[Region]]:
        for found, shape in zip(self._each_image(images, shapes, self.network.instances), shapes, strict=True):
            regions = (
                self._region(label, counts, shape, score)
                for counts, score, label in zip(found.masks, found.scores.tolist(), found.labels.tolist(), strict=True)
                if score >= self.threshold and self._is_class(label)
            )
            yield best_first(each for each in regions if each.area)

    def drawn(self, picture: Image.Image, answer: Answer[Region]) -> Image.Image:
        return self._marked(super().drawn(picture, answer), answer)
