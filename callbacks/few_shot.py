"""Measuring a classifier's features by how well a few examples of each class suffice."""

from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from vitrail_core.classes import turns_within_class
from vitrail_core.errors import InputError, require
from vitrail_core.exchange import PADDING, HasSupport
from vitrail_core.logs import log_values
from vitrail_core.probe import RIDGE, Probe


class FewShotProbe(Callback):
    """At each validation, fit a linear probe to the head's input on k training images a class, for each of `shots`.

    `top1_kshot` is its accuracy on the validation images, averaged over `draws` of the training images. An evaluation
    without a training folder has no such figures, and nor has a k that some class has too few images for.
    """

    def __init__(self, shots: tuple[int, ...] = (1, 5, 10, 25), draws: int = 3, ridge: float = RIDGE) -> None:
        require(min(shots, default=0) > 0 and draws > 0 and ridge > 0, "shots, draws and ridge must be positive")
        self.shots, self.draws, self.ridge = shots, draws, ridge
        self._probes: list[Probe] = []

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        data, self._probes = trainer.datamodule, []
        if not isinstance(data, HasSupport) or not hasattr(pl_module.network, "head"):
            raise InputError("FewShotProbe needs a classifier with a linear head, and class folders.")
        if (labels := data.support_labels()) is None:
            return
        fewest = np.unique(labels, return_counts=True)[1].min()
        self._shots = [shots for shots in self.shots if shots <= fewest]
        if not self._shots:
            return
        turns = [turns_within_class(labels, draw) for draw in range(self.draws)]
        chosen = np.flatnonzero(np.min(turns, axis=0) < max(self._shots))
        self._hook = pl_module.network.head.register_forward_pre_hook(self._keep)
        features = torch.zeros(len(chosen) + 1, pl_module.network.head.in_features, device=pl_module.device)
        for images, places in data.support_batches(chosen):
            with trainer.precision_plugin.forward_context():
                pl_module(images.to(pl_module.dtype))
            features[places] = self._features.float()
        features = trainer.strategy.reduce(features[:PADDING], reduce_op="sum")
        for own in (np.flatnonzero(each[chosen] < shots) for shots in self._shots for each in turns):
            self._probes.append(
                Probe.fit(features[own], torch.from_numpy(labels[chosen[own]]).to(features.device), self.ridge)
            )
        self._counts = torch.zeros(len(self._probes) + 1, dtype=torch.long, device=pl_module.device)

    def _keep(self, head: Any, inputs: tuple[Tensor]) -> None:
        self._features = inputs[0]

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._probes:
            right = [probe.predict(self._features) == batch.labels for probe in self._probes]
            self._counts += torch.stack([batch.labels != PADDING, *right]).sum(1)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._probes:
            self._hook.remove()
            counts = trainer.strategy.reduce(self._counts.clone(), reduce_op="sum").double()
            means = (counts[1:] / counts[0]).view(-1, self.draws).mean(1).tolist()
            figures = {f"top1_{shots}shot": mean for shots, mean in zip(self._shots, means, strict=True)}
            pl_module.scores |= figures
            log_values(trainer, {f"val/{name}": value for name, value in figures.items()})
