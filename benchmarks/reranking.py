"""k-reciprocal re-ranking against the dense method that the field's repositories share."""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.contest import EAGER, Contest
from benchmarks.setting import Setting
from benchmarks.turns import Form, Turns
from vitrail_core.reid.reciprocal import Reranking

QUERIES, GALLERY, WIDTH = 1678, 11_579, 768  # VeRi-776, with ViT-B's features


def reranking_contest(setting: Setting) -> Contest:
    return Contest("dense", QUERIES + GALLERY, partial(_contend, setting.device), EAGER, tolerance=1e-5)


def _contend(device: torch.device, form: Form, turns: Turns) -> None:
    """The answer is on fewer features in fp64, where rounding cannot swap two neighbours."""
    method: Any = Reranking() if form is Form.OURS else dense_reranking
    turns.answer = np.asarray(method(generated_features(1500).double(), 200))
    features = generated_features(QUERIES + GALLERY).to(device)
    for _ in turns:
        method(features, QUERIES)


def generated_features(count: int) -> Tensor:
    """Identity, camera and noise, with VeRi's 66 images for each identity."""
    generator = torch.Generator().manual_seed(0)
    features = 2.5 * torch.randn(count, WIDTH, generator=generator)
    for kinds, strength in ((count // 66, 0.8), (20, 0.6)):
        looks = strength * torch.randn(kinds, WIDTH, generator=generator)
        features += looks[torch.randint(kinds, (count,), generator=generator)]
    return F.normalize(features)


def dense_reranking(features: Tensor, queries: int, k1: int = 20, k2: int = 6, original: float = 0.3) -> Any:
    """As usually written: torch for the distances, then NumPy with N×N matrices, a full sort and loops over items."""
    lengths = features.square().sum(1)
    distances = (lengths[:, None] + lengths).addmm_(features, features.T, alpha=-2).cpu().numpy()
    distances = distances / distances.max(1, keepdims=True)
    order = distances.argsort(1).astype(np.int32)
    jaccard = dense_jaccard(distances, order, k1 + 1, round(k1 / 2) + 1, k2, queries)
    return ((1 - original) * jaccard + original * distances[:queries])[:, queries:]


def dense_jaccard(distances: Any, order: Any, whole: int, half: int, k2: int, rows: int) -> Any:
    def reciprocal(item: int, count: int) -> Any:
        near = order[item, :count]
        return near[(order[near, :count] == item).any(1)]

    codes = np.zeros(distances.shape, np.float32)
    for item in range(len(order)):
        members = own = reciprocal(item, whole)
        for theirs in (reciprocal(other, half) for other in own):
            if 3 * len(np.intersect1d(theirs, own)) > 2 * len(theirs):
                members = np.append(members, theirs)
        members = np.unique(members)
        weights = np.exp(-distances[item, members])
        codes[item, members] = weights / weights.sum()
    averaged = np.empty_like(codes)
    for item in range(len(order)):
        averaged[item] = codes[order[item, :k2]].mean(0)
    holders = [np.flatnonzero(column) for column in averaged.T]
    shared = np.zeros((rows, len(order)), np.float32)
    for item in range(rows):
        for place in np.flatnonzero(averaged[item]):
            shared[item, holders[place]] += np.minimum(averaged[item, place], averaged[holders[place], place])
    return 1 - shared / (2 - shared)
