"""The loss of re-identification."""

import torch
import torch.nn.functional as F
from torch import Tensor, distributed, nn

from vitrail_core.errors import require
from vitrail_core.exchange import Embeddings, IdentityBatch, Term


class IdentityAndTriplet(nn.Module):
    """Cross-entropy, and the batch-hard triplet loss over the global batch with the weight `triplet`."""

    def __init__(self, triplet: float = 1.0) -> None:
        super().__init__()
        require(triplet >= 0, "triplet cannot be negative")
        self.triplet = triplet

    def forward(self, outputs: Embeddings, batch: IdentityBatch) -> dict[str, Term]:
        assert outputs.logits is not None
        own = slice(batch.first, batch.first + len(batch.images))
        terms = {"identity": Term(F.cross_entropy(outputs.logits.float(), batch.labels[own]))}
        if self.triplet:
            pooled = _of_all_processes(outputs.pooled.float(), own, len(batch.labels))
            terms["triplet"] = Term(soft_margin_triplet(pooled, batch.labels), self.triplet)
        return terms


def soft_margin_triplet(features: Tensor, labels: Tensor) -> Tensor:
    """The mean of log(1 + exp(farthest positive − nearest negative)). A batch of one identity gives 0."""
    with torch.autocast(features.device.type, enabled=False):
        lengths = features.square().sum(1)
        distances = torch.addmm(lengths[:, None] + lengths, features, features.T, alpha=-2).clamp(min=1e-12).sqrt()
    same = labels[:, None] == labels
    return F.softplus(distances.where(same, 0).amax(1) - distances.where(~same, torch.inf).amin(1)).mean()


def _of_all_processes(features: Tensor, own: slice, total: int) -> Tensor:
    """[B, D] → [total, D]. Every process then has the whole loss, so its own rows' gradient needs no second exchange.

    That gradient is scaled up, because a process's loss counts only by its share of the global batch.
    """
    if len(features) == total:
        return features
    everyone = features.new_zeros(total, features.shape[1])
    everyone[own] = features.detach()
    distributed.all_reduce(everyone)
    everyone[own] += (features - features.detach()) * (total / len(features))
    return everyone
