"""Generated vehicles in VeRi-776's layout. The test set has its own vehicles, and its own, harsher cameras."""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from vitrail_core.files import write_files, write_text

SIDE, DRAWN_SIDE = 40, 120
ORIENTATIONS = 4  # facing left, facing right, front, rear


class Split(NamedTuple):
    vehicles: range
    cameras: range
    passes: int  # cameras that see each vehicle
    frames: int  # of one pass
    harshness: float  # of the cameras' colour casts


TRAINING, TEST = Split(range(1, 201), range(1, 7), 3, 3, 0.12), Split(range(201, 261), range(7, 13), 5, 5, 0.3)


class Vehicle(NamedTuple):
    colours: Any  # [3, 3]: body, cabin and stripe
    height: float
    cabin: tuple[float, float]  # where it starts and ends, along the body
    stripe: float  # how high up


class Camera(NamedTuple):
    gains: Any  # [3]
    haze: Any  # [3]
    road: Any  # [3]
    zoom: float
    blur: float


def write_vehicles(root: Path, seed: int = 0) -> None:
    training, test = _passes(root / "image_train", TRAINING, seed), _passes(root / "image_test", TEST, seed)
    queries = [names[len(names) // 2] for names, _ in test]
    write_files(root / "image_query", {name: (root / "image_test" / name).read_bytes() for name in queries})
    lists = {
        "name_query.txt": queries,
        "name_test.txt": [name for names, _ in test for name in names],
        "test_track_VeRi.txt": [" ".join([f"t{number:04d}", *names]) for number, (names, _) in enumerate(test)],
        "keypoint_train.txt": [
            f"VeRi/image_train/{name}{' -1' * 40} {view}" for names, view in training for name in names
        ],
    }
    for file, lines in lists.items():
        write_text(root / file, "\n".join(lines) + "\n")


def _passes(folder: Path, split: Split, seed: int) -> list[tuple[list[str], int]]:
    """The image names and the orientation of each pass of a vehicle before a camera."""
    cameras = {number: _camera(np.random.default_rng([seed, 0, number]), split.harshness) for number in split.cameras}
    passes = []
    for number in split.vehicles:
        rng = np.random.default_rng([seed, 1, number])
        cabin = (rng.uniform(0.1, 0.4), rng.uniform(0.65, 0.95))
        vehicle = Vehicle(rng.uniform(20, 235, (3, 3)), rng.uniform(0.2, 0.34), cabin, rng.uniform(0.25, 0.8))
        for camera in sorted(rng.choice(split.cameras, split.passes, replace=False)):
            orientation, start = int(rng.integers(ORIENTATIONS)), int(rng.integers(10**7))
            frames = {
                f"{number:04d}_c{camera:03d}_{start + 5 * frame:08d}_0.jpg": _shot(
                    rng, vehicle, cameras[camera], orientation
                )
                for frame in range(split.frames)
            }
            write_files(folder, frames)
            passes.append((list(frames), orientation))
    return passes


def _camera(rng: np.random.Generator, harshness: float) -> Camera:
    gains, haze = np.exp(rng.uniform(-harshness, harshness, 3)), 100 * rng.uniform(-harshness, harshness, 3)
    road = rng.uniform(70, 150) + 150 * rng.uniform(-harshness, harshness, 3)
    return Camera(gains, haze, road, rng.uniform(0.85, 1.05), rng.uniform(0.5, 1 + 5 * harshness))


def _shot(rng: np.random.Generator, vehicle: Vehicle, camera: Camera, orientation: int) -> bytes:
    image: Any = np.full((DRAWN_SIDE, DRAWN_SIDE, 3), camera.road, np.float32)
    from_side = orientation < 2
    scale, origin = camera.zoom * rng.uniform(0.9, 1.05), np.array([0.5, 0.8]) + rng.uniform(-0.05, 0.05, 2)
    axes = scale * np.array([(-0.9, 0.9, 0.62, 0.62)[orientation], -1])

    def paint(left: float, right: float, bottom: float, top: float, colour: Any) -> None:
        corners = (origin + axes * np.array([[left - 0.5, bottom], [right - 0.5, top]])) * DRAWN_SIDE
        first, second = corners.round().astype(int).tolist()
        cv2.rectangle(image, first, second, tuple(map(float, colour)), cv2.FILLED)

    (body, cabin, stripe), height = vehicle.colours, vehicle.height
    start, end = vehicle.cabin if from_side else (0.1, 0.9)
    paint(0, 1, 0, height, body)
    paint(start, end, height, height + 0.28, cabin)
    paint(start + 0.07, end - 0.07, height + 0.02, height + 0.14, (70, 55, 45))
    paint(0, 1, height * vehicle.stripe - 0.04, height * vehicle.stripe + 0.04, stripe)
    for left in (0.08, 0.74):
        paint(left, left + 0.18, -0.08, 0.05 * from_side, (20, 20, 20))
        if not from_side:
            paint(
                left, left + 0.18, height - 0.08, height - 0.02, (200, 250, 250) if orientation == 2 else (30, 30, 220)
            )
    image = cv2.resize(cv2.GaussianBlur(image, (0, 0), camera.blur), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    image = image * camera.gains * rng.uniform(0.9, 1.1) + camera.haze + rng.normal(0, 5, image.shape)
    return cv2.imencode(".jpg", image.clip(0, 255).astype(np.uint8))[1].tobytes()
