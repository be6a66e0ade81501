"""Pre-training by filling in hidden patches."""

from typing import Any

import torch
from torch import nn

from lit_modules.task import Task
from vitrail_core.errors import require
from vitrail_core.exchange import PADDING, ClassEvalBatch, ClassTrainBatch, Reconstruction, Term
from vitrail_core.losses import PatchError
from vitrail_core.metrics import Explained
from vitrail_core.optim import Optimizer, Schedule
from vitrail_core.weights import task_of


class MaskedReconstruction(Task):
    """It takes a classifier's batches, and ignores their labels. Every validation hides the same patches."""

    network: Any

    def __init__(self, network: nn.Module, loss: nn.Module, optimizer: Optimizer, schedule: Schedule) -> None:
        require(
            task_of(network) == "reconstruction" and isinstance(loss, PatchError), "it needs an MAE, and a PatchError"
        )
        super().__init__(network, Explained(), optimizer, schedule)
        self.loss: Any = loss

    def loss_terms(self, batch: ClassTrainBatch) -> tuple[dict[str, Term], Reconstruction]:
        outputs = self(batch.images.to(self.dtype))
        return {"pixels": Term(self.loss(outputs))}, outputs

    def validation_step(self, batch: ClassEvalBatch, batch_idx: int) -> dict[str, object]:
        shape = len(batch.images), len(self.network.decoder_positions)
        noise = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(self.device, non_blocking=True)
        outputs = self(batch.images.to(self.dtype), noise)
        self.metric.update(outputs.predicted, self.loss.targets(outputs), batch.labels != PADDING)
        return {"reconstruction": outputs}
