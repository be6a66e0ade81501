"""Pictures of what a lane network is fed and what it finds."""

from typing import Any

import numpy as np
from lightning import Trainer
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from callbacks.scene_pictures import ScenePictures
from callbacks.sheets import Line, class_colour
from vitrail_core.exchange import LaneFacts
from vitrail_core.lanes.curves import curves_at_rows

Points = NDArray[np.floating]
"""[P, 2]: (x, y) as fractions of the picture"""


class LanePictures(ScenePictures[tuple[Image.Image, Line]]):
    """Found lanes are coloured lines, and annotated ones are white dots."""

    TILE, COLUMNS = 480, 3

    def __init__(self, facts: LaneFacts, count: int = 9) -> None:
        super().__init__(facts, count)

    def training_picture(self, batch: Any, place: int) -> Image.Image:
        lanes = batch.targets.points[place, : batch.targets.counts[place]].cpu().numpy()
        return draw_lanes(self.picture(batch.images[place]), [], [lane[lane[:, 2] > 0, :2] for lane in lanes])

    def scene(self, outputs: Any, batch: Any, place: int) -> tuple[Image.Image, Line]:
        index, curves = int(batch.indices[place]), outputs["curves"]
        frame, (height, width) = self.facts.truth[index], self.facts.shapes[index].tolist()

        def points(lanes: NDArray[np.float64], rows: NDArray[np.float64]) -> list[Points]:
            return [np.column_stack([x / width, rows / height])[(x >= 0) & (x <= width)] for x in lanes]

        rows = np.linspace(0, height, 100)
        found = curves_at_rows(curves.parameters[place][curves.is_lane[place]].cpu(), rows, height, width)
        picture = draw_lanes(self.picture(batch.images[place]), points(found, rows), points(frame.lanes, frame.rows))
        return picture, Line(f"{len(found)} found, {len(frame.lanes)} annotated")

    def show(self, trainer: Trainer, scenes: list[tuple[Image.Image, Line]]) -> None:
        self.publish(trainer, "predictions", [picture for picture, _ in scenes], [[line] for _, line in scenes])


def draw_lanes(picture: Image.Image, lines: list[Points], dotted: list[Points]) -> Image.Image:
    draw = ImageDraw.Draw(picture)
    for number, lane in enumerate(lines):
        if len(lane) > 1:
            draw.line((lane * picture.size).ravel().tolist(), class_colour(number), width=3, joint="curve")
    for lane in dotted:
        for point in (lane * picture.size).tolist():
            draw.circle(point, 2, "white", "black")
    return picture
