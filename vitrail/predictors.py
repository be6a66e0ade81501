"""From one image's pixels to a task's answers, in those pixels, and to a picture of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from callbacks.box_pictures import Mark, draw_boxes
from callbacks.lane_pictures import draw_lanes
from callbacks.sheets import Line, contact_sheet, drawable_name, pictures_of
from datamodules.transforms.geometry import resize_and_centre, resize_exactly
from datamodules.transforms.normalising import normalise
from datamodules.tusimple.split import shrinkage
from vitrail_core.attention_maps import has_query_maps, has_rollout, query_maps, rollout
from vitrail_core.classes import display_name
from vitrail_core.images import Pixels
from vitrail_core.lanes.curves import curves_at_rows
from vitrail_core.models import ScaledViT
from vitrail_core.weights import Weights

LONGEST_DRAWN, TILE, MOST_TILES = 1280, 400, 12
LANE_ROWS = 72


class Finding(NamedTuple):
    """One answer: what is written of it, and the query that gave it."""

    record: dict[str, Any]
    label: int
    query: int = 0


class Predictor(ABC):
    KEY: str  # under which an image's findings are written

    def __init__(self, network: Any, weights: Weights, preprocessing: Any, threshold: float) -> None:
        self.network, self.weights, self.preprocessing, self.threshold = network, weights, preprocessing, threshold
        self.device = next(network.parameters()).device

    @abstractmethod
    def resized(self, pixels: Pixels) -> Pixels: ...

    @abstractmethod
    def findings(self, outputs: Any, height: int, width: int) -> list[Finding]: ...

    @abstractmethod
    def draw(self, picture: Image.Image, findings: list[Finding], height: int, width: int) -> Image.Image: ...

    def prepared(self, pixels: Pixels) -> Tensor:
        """[3, H, W], as the network takes it"""
        resized = torch.tensor(self.resized(pixels), device=self.device)
        return normalise(resized[None], self.preprocessing)[0].permute(2, 0, 1)

    @torch.no_grad()
    def __call__(self, pixels: Pixels) -> list[Finding]:
        found = self.findings(self.network(self.prepared(pixels)[None]), *pixels.shape[:2])
        return sorted(found, key=lambda finding: -finding.record["score"])

    def picture(self, pixels: Pixels, findings: list[Finding]) -> Image.Image:
        return self.draw(_shrunk(pixels, LONGEST_DRAWN), findings, *pixels.shape[:2])

    @property
    def shows_attention(self) -> bool:
        return has_query_maps(self.network)

    def attention(self, pixels: Pixels, findings: list[Finding]) -> Image.Image:
        """All findings, and then each beside where its query looked."""
        maps, picture = query_maps(self.network, self.prepared(pixels)), _shrunk(pixels, TILE)

        def tiles() -> Iterator[tuple[Image.Image, list[Line]]]:
            yield self.draw(picture.copy(), findings, *pixels.shape[:2]), [Line(f"{len(findings)} found")]
            for each in findings[: MOST_TILES - 1]:
                yield (
                    self.draw(_lit(picture, maps[each.query]), [each], *pixels.shape[:2]),
                    [Line(f"query {each.query}")],
                )

        pictures, captions = zip(*tiles(), strict=True)
        return contact_sheet(pictures, captions, TILE, columns=3)


class ClassPredictor(Predictor):
    KEY = "classes"

    def resized(self, pixels: Pixels) -> Pixels:
        return resize_and_centre(pixels, self.preprocessing)

    def findings(self, outputs: Any, height: int, width: int) -> list[Finding]:
        logits = outputs.logits[0]
        chances = logits.sigmoid() if isinstance(self.network, ScaledViT) else logits.softmax(-1)
        labels = logits.topk(min(5, len(logits))).indices
        return [
            Finding({"id": name or label, "name": display_name(name), "score": score}, label)
            for score, label in zip(chances[labels].tolist(), labels.tolist(), strict=True)
            for name in [self.weights.classes[label]]
        ]

    def draw(self, picture: Image.Image, findings: list[Finding], height: int, width: int) -> Image.Image:
        return contact_sheet([picture], [self._caption(findings)], TILE)

    @property
    def shows_attention(self) -> bool:
        return has_rollout(self.network)

    def attention(self, pixels: Pixels, findings: list[Finding]) -> Image.Image:
        image = self.prepared(pixels)
        seen = pictures_of(image[None], self.preprocessing)[0].resize((TILE, TILE))
        captions = [self._caption(findings[:1]), [Line("attention rollout")]]
        return contact_sheet([seen, _lit(seen, rollout(self.network, image))], captions, TILE)

    def _caption(self, findings: list[Finding]) -> list[Line]:
        return [
            Line(f"{each.record['score']:.0%} {drawable_name(self.weights.classes, each.label)}") for each in findings
        ]


class BoxPredictor(Predictor):
    KEY = "boxes"

    def resized(self, pixels: Pixels) -> Pixels:
        height, width = self.preprocessing.shape(*pixels.shape[:2])
        return resize_exactly(pixels, height, width, "bilinear")

    def findings(self, outputs: Any, height: int, width: int) -> list[Finding]:
        boxes, scores, labels = (part[0].cpu() for part in self.network.select(outputs))
        corners = boxes.double().clamp(0, 1).view(-1, 2, 2) * torch.tensor([width, height])
        boxes = torch.cat([corners[:, 0], corners[:, 1] - corners[:, 0]], dim=1).round(decimals=2)
        ids = self.weights.class_ids or range(len(self.weights.classes))
        return [
            Finding({"id": ids[label], "name": self.weights.classes[label], "score": score, "bbox": box}, label, query)
            for query, (box, score, label) in enumerate(
                zip(boxes.tolist(), scores.tolist(), labels.tolist(), strict=True)
            )
            if score >= self.threshold and label >= 0 and ids[label] is not None
        ]

    def draw(self, picture: Image.Image, findings: list[Finding], height: int, width: int) -> Image.Image:
        corners = (np.reshape(each.record["bbox"], (2, 2)).cumsum(0) / (width, height) for each in findings)
        marks = [
            Mark(box.ravel().tolist(), each.label, each.record["score"])
            for box, each in zip(corners, findings, strict=True)
        ]
        return draw_boxes(picture, self.weights.classes, marks, [])


class LanePredictor(Predictor):
    KEY = "lanes"

    def resized(self, pixels: Pixels) -> Pixels:
        picture, size = Image.fromarray(pixels), self.preprocessing.size
        return cv2.resize(np.asarray(picture.reduce(shrinkage(pixels.shape[:2], size))), size[::-1]).view(np.uint8)

    def findings(self, outputs: Any, height: int, width: int) -> list[Finding]:
        curves, rows = self.network.select(outputs), (np.arange(LANE_ROWS) * height / LANE_ROWS).round(2)
        lanes = curves_at_rows(curves.parameters[0].cpu(), rows, height, width)
        return [
            Finding({"score": score, "points": np.column_stack([x, rows])[inside].tolist()}, 0, query)
            for query, (x, score) in enumerate(zip(lanes, curves.scores[0].tolist(), strict=True))
            if score > self.threshold and (inside := (x >= 0) & (x <= width)).any()
        ]

    def draw(self, picture: Image.Image, findings: list[Finding], height: int, width: int) -> Image.Image:
        return draw_lanes(picture, [np.divide(each.record["points"], (width, height)) for each in findings], [])


PREDICTORS: dict[str, type[Predictor]] = {
    "classification": ClassPredictor,
    "detection": BoxPredictor,
    "lanes": LanePredictor,
}


def _shrunk(pixels: Pixels, longest: int) -> Image.Image:
    (picture := Image.fromarray(pixels)).thumbnail((longest, longest))
    return picture


def _lit(picture: Image.Image, weights: Tensor) -> Image.Image:
    """A heat map over the picture in grey."""
    heat = (255 * (weights - weights.min()) / (weights.max() - weights.min()).clamp(min=1e-12)).byte().cpu().numpy()
    colours = cv2.applyColorMap(cv2.resize(heat, picture.size), cv2.COLORMAP_INFERNO)[..., ::-1]
    return Image.blend(picture.convert("L").convert("RGB"), Image.fromarray(colours), 0.65)
