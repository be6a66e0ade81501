"""Generated roads in TuSimple's layout and at its size, so that its tolerance of 20 px means the same."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vitrail_core.lanes.labels import ABSENT, Frame, write_lanes

HEIGHT, WIDTH = 720, 1280
ROWS = np.arange(160.0, HEIGHT, 10)
SPLITS = {"label_data_roads.json": 640, "test_label.json": 128}
PAINTS = ((235, 235, 235), (60, 205, 235))  # BGR: white and yellow


def write_roads(root: Path, splits: dict[str, int] = SPLITS) -> None:
    for number, (file, count) in enumerate(splits.items()):
        frames = []
        for index in range(count):
            image, lanes = _road(np.random.default_rng([number, index]))
            path = root / "clips" / f"{number}{index:04d}" / "20.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes())
            frames.append(Frame(path.relative_to(root).as_posix(), ROWS, lanes, ""))
        write_lanes(root / file, frames)


def _road(rng: np.random.Generator) -> tuple[Any, Any]:
    """Two to four solid or dashed lines on a bending road, and cars that hide parts of them."""
    horizon, vanishing, bend = rng.uniform(210, 290), rng.uniform(560, 720), rng.uniform(-4000, 4000)
    spacing, drift = rng.uniform(1.9, 2.4), rng.uniform(-0.2, 0.2)  # in camera heights, and in lanes
    places = np.arange(-rng.integers(2), 2 + rng.integers(2)) - 0.5 + drift
    y = np.arange(horizon + 20, HEIGHT + 8, 4)

    def x(place: float, y: Any) -> Any:
        depth = np.maximum(y - horizon, 1)
        return vanishing + bend / (depth + 20) + place * spacing * depth

    def fill(left: float, right: float, y: Any, colour: Any) -> None:
        outline = np.concatenate([np.column_stack([x(left, y), y]), np.column_stack([x(right, y), y])[::-1]])
        cv2.fillPoly(image, [outline.round().astype(np.int32)], tuple(map(float, colour)))

    image: Any = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    cv2.rectangle(image, (0, 0), (WIDTH, HEIGHT), rng.uniform((30, 80, 50), (80, 140, 130)).tolist(), cv2.FILLED)
    cv2.rectangle(image, (0, 0), (WIDTH, int(horizon)), rng.uniform((180, 150, 110), 245).tolist(), cv2.FILLED)
    fill(places[0] - rng.uniform(0.1, 0.6), places[-1] + rng.uniform(0.1, 0.6), y, [rng.uniform(50, 120)] * 3)
    for place in places:
        dashes = (2000 / (y - horizon + 40) + rng.uniform(0, 3)) // 1.5
        painted = [y[dashes == dash] for dash in np.unique(dashes) if dash % 3] if rng.random() < 0.5 else [y]
        paint = PAINTS[int(rng.random() < 0.25)]
        for stretch in painted:
            fill(place - 0.025, place + 0.025, stretch, paint)
    for depth in np.sort(rng.uniform(30, 160, rng.integers(3))):
        centre, bottom, half = x(rng.choice(places[1:]) - 0.5, horizon + depth), horizon + depth, 0.55 * depth
        corners = np.array([[centre - half, bottom - 1.6 * half], [centre + half, bottom]], int).tolist()
        cv2.rectangle(image, corners[0], corners[1], rng.uniform(20, 235, 3).tolist(), cv2.FILLED)
    lanes = np.stack([x(place, ROWS) for place in places]).round()
    return image, np.where((y[0] <= ROWS) & (lanes >= 0) & (lanes < WIDTH), lanes, ABSENT)
