"""The processes of a job, outside any trainer. What one of them finds on a disk, all must believe."""

from collections.abc import Callable
from pathlib import Path

import torch

from vitrail.config import Config, without
from vitrail.trainers import make_trainer
from vitrail_core.errors import InputError


class Peers:
    def __init__(self, options: Config) -> None:
        trainer = make_trainer(without(options, "strategy"), Path(), [], None)
        self.strategy, self.count, self.on_this_node = trainer.strategy, trainer.world_size, trainer.num_devices
        self.strategy.setup_environment()  # they meet here, and later trainers find them so

    @property
    def device(self) -> torch.device:
        return self.strategy.root_device

    def from_first[T](self, work: Callable[[], T]) -> T:
        """Only the first process does the `work`. All get its result, or its complaint."""
        outcome: T | InputError | None = None
        if self.strategy.is_global_zero:
            try:
                outcome = work()
            except InputError as error:
                outcome = error
        shared = self.strategy.broadcast(outcome)
        if isinstance(shared, InputError):
            raise shared
        return shared  # type: ignore[return-value]

    def least(self, value: float) -> float:
        return float(self.strategy.all_gather(torch.tensor(float(value), device=self.device)).min())
