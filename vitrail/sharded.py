"""Sharded training whose checkpoint is the same one file as any other run's."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch.strategies import ModelParallelStrategy
from torch.optim import Optimizer

from vitrail_core.sharding import sharded_like, whole


class Sharded(ModelParallelStrategy):
    """Lightning's own loading would pass over the trainer's checkpoint reader, which runs no code."""

    def __init__(self, processes: int) -> None:
        super().__init__(data_parallel_size=processes, tensor_parallel_size=1, save_distributed_checkpoint=False)

    @property
    def lightning_restore_optimizer(self) -> bool:
        return True

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        saved = optimizer.state_dict()
        gathered = (
            (number, {name: whole(each) for name, each in state.items()}) for number, state in saved["state"].items()
        )
        return saved | {"state": {number: state for number, state in gathered if self.is_global_zero}}

    def load_checkpoint(self, checkpoint_path: Any, weights_only: bool | None = None) -> dict[str, Any]:
        return self.checkpoint_io.load_checkpoint(checkpoint_path)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        assert self.model is not None
        own = self.model.state_dict()
        self.model.load_state_dict(
            {name: sharded_like(each, own[name]) for name, each in checkpoint["state_dict"].items()}
        )

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            states = {
                number: {name: sharded_like(each, parameters[number]) for name, each in state.items()}
                for number, state in saved["state"].items()
            }
            optimizer.load_state_dict(saved | {"state": states})
