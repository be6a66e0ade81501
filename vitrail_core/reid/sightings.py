"""What is known about the images of a re-identification set."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
JUNK = "-1"  # Market-1501's identity for a box that is neither right nor wrong


@dataclass(frozen=True)
class Sightings:
    """The images of one folder."""

    folder: Path
    names: NDArray[np.str_]  # from the folder
    identities: NDArray[np.str_]
    cameras: Numbers | None

    def __len__(self) -> int:
        return len(self.names)

    def path(self, index: int) -> Path:
        return self.folder / self.names[index]

    def paths(self) -> list[Path]:
        return list(map(self.path, range(len(self))))

    def only(self, kept: NDArray[np.bool_]) -> Sightings:
        cameras = None if self.cameras is None else self.cameras[kept]
        return Sightings(self.folder, self.names[kept], self.identities[kept], cameras)


class Circumstances(NamedTuple):
    """All that adaptation and post-processing may know about a test set. It holds no identity."""

    queries: int
    cameras: Numbers | None  # [N]
    tracklets: Numbers | None  # [gallery], numbered from 0


@dataclass(frozen=True)
class RetrievalSet:
    query: Sightings
    gallery: Sightings
    circumstances: Circumstances
    identities: Numbers  # [N]; −1 for junk
    sources: Numbers  # [N]: the cameras or, where there are none, a number that only copies of an image share

    def __len__(self) -> int:
        return len(self.identities)

    def path(self, index: int) -> Path:
        return self.query.path(index) if index < len(self.query) else self.gallery.path(index - len(self.query))
