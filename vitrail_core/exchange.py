"""What DataModules, networks, LightningModules and callbacks hand to one another."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from vitrail_core.classes import Classes
from vitrail_core.coco.annotations import Annotations
from vitrail_core.lanes.labels import Frame
from vitrail_core.masks import Masks
from vitrail_core.preprocessing import AnyPreprocessing, Rescaling, Stretching
from vitrail_core.reid.sightings import Numbers, RetrievalSet
from vitrail_core.resizing import Shape
from vitrail_core.semantic.legend import Legend


@dataclass(frozen=True)
class DatasetFacts:
    classes: Classes
    preprocessing: AnyPreprocessing
    class_ids: tuple[int | None, ...] = ()  # the dataset's own id for each column, if it has such ids
    things: tuple[bool, ...] = ()  # for panoptic data: whether each column is a thing, as opposed to stuff
    unscored_ids: dict[int, int] = field(default_factory=dict)  # by column, for classes that only training has

    @property
    def lasting_ids(self) -> tuple[int | None, ...]:
        """Those that go with the weights."""
        return tuple(self.unscored_ids.get(column, number) for column, number in enumerate(self.class_ids))


@dataclass(frozen=True, kw_only=True)
class BoxFacts(DatasetFacts):
    truth: Annotations  # of the evaluation split
    training_counts: NDArray[np.int64]  # objects in each training image; empty if the model is only evaluated


@dataclass(frozen=True, kw_only=True)
class SemanticFacts(DatasetFacts):
    preprocessing: Rescaling
    legend: Legend
    columns: tuple[int, ...]  # of each of the legend's classes
    mask_names: tuple[str, ...]  # of the evaluation split, without their suffix
    passes: str  # how an image is shown to the network, in words


@dataclass(frozen=True, kw_only=True)
class LaneFacts(DatasetFacts):
    truth: list[Frame]  # of the evaluation split
    shapes: NDArray[np.int64]  # [N, 2]: the (height, width) of its frames
    training_counts: list[int]  # lanes in each training frame; empty if the model is only evaluated


Learnt = Literal["identities", "cameras", "orientations"]


@dataclass(frozen=True, kw_only=True)
class IdentityFacts(DatasetFacts):
    preprocessing: Stretching
    retrieval: RetrievalSet
    learns: Learnt  # what the classes are


class ClassTrainBatch(NamedTuple):
    images: Tensor  # [B, 3, S, S], normalised and mixed
    targets: Tensor  # [B, K], probabilities
    share: float  # size against the step's mean micro-batch; not 1 only if the global batch splits unevenly
    seed: int  # for dropout
    digest: str = ""  # of the images, if the DataModule gives one


class ClassEvalBatch(NamedTuple):
    images: Tensor  # [B, 3, S, S], normalised
    labels: Tensor  # [B]; PADDING marks an image that only keeps a process in step with the others
    indices: Tensor  # [B]: each image's place in the split, or PADDING


PADDING = -1


class ClassLogits(NamedTuple):
    logits: Tensor  # [B, K], the prediction
    heads: tuple[Tensor, ...]  # [B, K] each: the class head, then the distillation head if there is one


class Reconstruction(NamedTuple):
    """Of each image's M hidden patches."""

    predicted: Tensor  # [B, M, P²·3]
    true: Tensor  # [B, M, P²·3], as in the normalised image
    hidden: Tensor  # [B, M]: their places among all patches


class Objects(NamedTuple):
    """A micro-batch's targets, padded to the G objects of its fullest image."""

    labels: Tensor  # [B, G]
    boxes: Tensor  # [B, G, 4]: (cx, cy, w, h), as fractions of the unpadded image
    counts: tuple[int, ...]
    normaliser: float  # the objects that it would hold if the global batch's were spread evenly
    sizes: Tensor  # [B, 2]: the unpadded (height, width)
    masks: Tensor | None = None  # bool [B, G, H, W], padded as the images are
    thing_counts: tuple[int, ...] = ()  # for panoptic data, where an image's things come before its stuff


class SceneTrainBatch(NamedTuple):
    images: Tensor  # [B, 3, H, W], normalised, then padded with zeros below and to the right
    sizes: Tensor | None  # [B, 2]: the unpadded (height, width); None if no image is padded
    targets: Objects | Tensor  # or class maps [B, H, W], with IGNORED where there is no class
    share: float
    seed: int


class EvalPass(NamedTuple):
    images: Tensor  # [B, 3, H, W]
    mirrored: bool = False
    weight: int = 1


class SceneEvalBatch(NamedTuple):
    passes: tuple[EvalPass, ...]  # normalised and never padded; there are several only for multi-scale testing
    indices: tuple[int, ...]  # each image's place in the split, or PADDING
    originals: tuple[Shape, ...]
    truths: tuple[Any, ...] = ()  # on the host, at the original size: class maps or panoptic `Segments`

    @property
    def images(self) -> Tensor:
        return self.passes[0].images


class BoxOutputs(NamedTuple):
    """In training, L counts all supervised layers. Otherwise there is only the last."""

    logits: Tensor  # [L, B, Q, K]; a softmax head adds a last column for "no object"
    boxes: Tensor  # fp32 [L, B, Q, 4]: (cx, cy, w, h), as fractions of the unpadded image
    proposals: BoxOutputs | None = None  # of a first stage that knows no classes


class VectorOutputs(NamedTuple):
    logits: Tensor
    boxes: Tensor
    states: Tensor  # [L, B, Q, D]
    vectors: Callable[[Tensor], Tensor]  # from the states that are wanted to their masks' coefficients


class MaskOutputs(NamedTuple):
    logits: Tensor
    masks: Masks
    boxes: Tensor | None = None


class KernelOutputs(NamedTuple):
    """Of N kernels: those for things, then one for each stuff class."""

    logits: Tensor | None  # [L, B, N, K]
    masks: Masks
    stuff_kernels: Tensor  # [K]: each class's own kernel; −1 for things
    semantic: Tensor | None = None  # [B, K, h, w]
    proposals: KernelOutputs | None = None  # the first masks, which have no classes


class PixelLogits(NamedTuple):
    """[B, K, h, w] each, at any size. The last of `main` is the prediction, and outside training there is no other."""

    main: tuple[Tensor, ...]
    auxiliary: tuple[Tensor, ...]
    frame: Shape | None = None  # that they cover, if the network padded its input


class Detections(NamedTuple):
    boxes: Tensor  # [B, D, 4]: (x0, y0, x1, y1), as fractions of the image
    scores: Tensor  # [B, D]
    labels: Tensor  # [B, D]: columns of the head; PADDING where there is no detection


class IndexedBatch(NamedTuple):
    images: Tensor  # [B, 3, H, W], normalised
    indices: Tensor  # [B]: each image's place in the split, or PADDING


class LaneTargets(NamedTuple):
    """A micro-batch's lanes, padded to G lanes of P points. Coordinates are fractions of the image."""

    labels: Tensor  # [B, G], all 0
    points: Tensor  # [B, G, P, 3]: (x, y, weight), from top to bottom; padding weighs 0
    ends: Tensor  # [B, G, 2]: the y of the top of the image's highest lane, and of this lane's bottom
    counts: tuple[int, ...]
    normaliser: float  # as for `Objects`


class LaneTrainBatch(NamedTuple):
    images: Tensor  # [B, 3, H, W], normalised
    spans: Tensor  # [B, H, 2]: each row shows the frame from this column up to that; rotation brought in the rest
    targets: LaneTargets
    share: float
    seed: int


class LaneOutputs(NamedTuple):
    logits: Tensor  # [L, B, Q, 2]: lane, no lane
    curves: Tensor  # fp32 [L, B, Q, 8], as `curve_x` takes them


class Curves(NamedTuple):
    parameters: Tensor  # [B, Q, 8]
    scores: Tensor  # [B, Q]

    @property
    def is_lane(self) -> Tensor:
        return self.scores > 0.5


class IdentityBatch(NamedTuple):
    images: Tensor  # [B, 3, H, W], normalised
    labels: Tensor  # of the whole global batch
    first: int  # where the images start in that
    share: float
    seed: int


class Embeddings(NamedTuple):
    pooled: Tensor  # [B, D], which the triplet loss reads
    features: Tensor  # [B, D], after the neck: what retrieval compares
    logits: Tensor | None  # [B, K], in training


class Unlabelled(NamedTuple):
    """What may be known of a test set's N images, in an order that owes nothing to their identities."""

    cameras: Numbers  # [N]
    tracklets: Numbers  # [N], from 0; an image that is in none has one to itself
    digest: str  # of the images and of both


class Term(NamedTuple):
    """One summand of the loss. It is logged without its weight."""

    value: Tensor
    weight: float = 1.0


@runtime_checkable
class LossReviser(Protocol):
    """A callback that adds, drops or reweights loss terms, which Lightning's own hooks cannot do."""

    def revise_loss(self, terms: dict[str, Term], batch: Any, output: Any) -> dict[str, Term]: ...


@runtime_checkable
class Relabellable(Protocol):
    """A DataModule that can train on its test images, under labels that someone else makes up."""

    @property
    def identities(self) -> int:
        """How many labels one batch needs."""

    def unlabelled(self) -> Unlabelled: ...

    def unlabelled_batches(self) -> Iterator[IndexedBatch]:
        """This process's share, on its device. B indices go with 2B images: the plain ones, then a mirrored view."""

    def relabel(self, labels: Numbers | None) -> None:
        """[N], negative for an image that is left out. None goes back to the training set."""


@runtime_checkable
class HasSupport(Protocol):
    """A DataModule that can show its training images as it shows those for validation."""

    def support_labels(self) -> Numbers | None:
        """Of all training images, if there are any."""

    def support_batches(self, chosen: Numbers) -> Iterator[IndexedBatch]:
        """This process's share of the `chosen` images, on its device, with their places among those."""
