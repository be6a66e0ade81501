"""Small datasets, written in the real formats, that need no download."""

from collections.abc import Callable
from pathlib import Path

from datamodules.demo.digits import write_digits
from datamodules.demo.roads import write_roads
from datamodules.demo.scenes import write_panoptic_scenes, write_scenes, write_semantic_scenes
from datamodules.demo.vehicles import write_vehicles

WRITERS: dict[str, Callable[[Path], None]] = {
    "digits": write_digits,
    "scenes": write_scenes,
    "panoptic-scenes": write_panoptic_scenes,
    "semantic-scenes": write_semantic_scenes,
    "roads": write_roads,
    "vehicles": write_vehicles,
}
