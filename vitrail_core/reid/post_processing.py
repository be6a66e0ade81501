"""DMT's test-time steps. All but the first use the test set as a whole, so their figures are never the plain ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vitrail_core.errors import require
from vitrail_core.reid.features import Features
from vitrail_core.reid.neighbours import squared_distances
from vitrail_core.reid.reciprocal import Reranking
from vitrail_core.reid.sightings import Circumstances, Numbers
from vitrail_core.reid.tracklets import weighted_tracklets
from vitrail_core.reid.whitening import whiten_by_camera

SAME_CAMERA = 10.0
# In the order of the paper's table: each step, and the options that turn it off.
STEPS: dict[str, dict[str, Any]] = {
    "augmentation test": {"augmentation_test": False},
    "re-ranking": {"reranking": False},
    "weighted tracklets": {"tracklets": False},
    "camera verification": {"camera_verification": False},
    "inter-camera fusion": {"fusion": 0.0},
    "camera bias": {"camera_bias": 0.0},
    "orientation bias": {"orientation_bias": 0.0},
}


class Evidence(NamedTuple):
    """What one run's networks make of a test set."""

    identity: Features
    camera: Features | None = None
    orientation: Features | None = None


@dataclass(frozen=True)
class PostProcessing:
    """False or zero turns a step off. So does a lack of what it needs, such as tracklets."""

    augmentation_test: bool = True
    reranking: bool = True
    tracklets: bool = True
    camera_verification: bool = True
    fusion: float = 0.18  # the ridge of the whitening
    camera_bias: float = 0.1
    orientation_bias: float = 0.05
    of_tracklets: Reranking = Reranking(7, 2, 0.6)
    of_images: Reranking = Reranking(50, 15, 0.3)

    def __post_init__(self) -> None:
        require(min(self.fusion, self.camera_bias, self.orientation_bias) >= 0, "fusion and biases cannot be negative")

    def distances(self, evidence: Evidence, known: Circumstances) -> Tensor:
        """[queries, gallery]. An ensemble's are the sum of its members'."""
        steps = self.possible(evidence, known)
        distances = steps._fused(evidence.identity, known)
        # Pairs that merely share a background or a pose lose their advantage.
        for weight, features in ((steps.camera_bias, evidence.camera), (steps.orientation_bias, evidence.orientation)):
            if weight and features:
                distances.sub_(steps._fused(features, known), alpha=weight)
        if steps.camera_verification and known.cameras is not None:
            verify_cameras(distances, known.cameras)
        return distances

    def possible(self, evidence: Evidence, known: Circumstances) -> PostProcessing:
        steps = self
        for name in lacking(evidence, known):
            steps = replace(steps, **STEPS[name])
        return steps

    def one_by_one(self) -> Iterator[tuple[str, PostProcessing]]:
        """Each step that is on, with those before it."""
        names = [name for name, off in STEPS.items() if replace(self, **off) != self]
        for place, name in enumerate(names, 1):
            yield name, replace(self, **{key: value for later in names[place:] for key, value in STEPS[later].items()})

    def _fused(self, features: Features, known: Circumstances) -> Tensor:
        chosen = features.augmented if self.augmentation_test and features.augmented is not None else features.plain
        distances = self._matched(chosen, known)
        if self.fusion and known.cameras is not None:
            distances.lerp_(
                self._matched(whiten_by_camera(chosen, known.cameras, self.fusion, known.queries), known), 0.5
            )
        return distances

    def _matched(self, features: Tensor, known: Circumstances) -> Tensor:
        query, gallery, tracklets = features[: known.queries], features[known.queries :], None
        if self.tracklets:
            tracklets = torch.as_tensor(known.tracklets, device=features.device)
            gallery = weighted_tracklets(query, gallery, tracklets)
        if self.reranking:
            distances = (self.of_tracklets if self.tracklets else self.of_images)(
                torch.cat([query, gallery]), len(query)
            )
        else:
            distances = squared_distances(query, gallery)
        return distances if tracklets is None else distances[:, tracklets]


def lacking(evidence: Evidence, known: Circumstances) -> dict[str, str]:
    """The steps that cannot be taken, and what there is none of."""
    needs = {
        "augmentation test": (evidence.identity.augmented, "augmented features"),
        "weighted tracklets": (known.tracklets, "tracklet file"),
        "camera verification": (known.cameras, "cameras in the images' names"),
        "inter-camera fusion": (known.cameras, "cameras in the images' names"),
        "camera bias": (evidence.camera, "camera model"),
        "orientation bias": (evidence.orientation, "orientation model"),
    }
    return {name: what for name, (needed, what) in needs.items() if needed is None}


def verify_cameras(distances: Tensor, cameras: Numbers) -> None:
    """In place: a match cannot be from the query's own camera."""
    own = torch.from_numpy(cameras).to(distances.device)
    distances.add_(own[: len(distances), None] == own[len(distances) :], alpha=SAME_CAMERA)
