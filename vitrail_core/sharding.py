"""Spreading a network's parameters over processes, and gathering them again."""

import copy
from typing import Any

from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from vitrail_core.blocks import DecoderLayer, EncoderLayer


def shard(network: nn.Module, mesh: DeviceMesh) -> nn.Module:
    """In place, so that only one layer is whole at a time. Returns an empty, unsharded copy for `gathered` to fill."""
    empty = {id(each): nn.Parameter(each.to("meta"), each.requires_grad) for each in network.parameters()}
    skeleton = copy.deepcopy(network, empty)
    for layer in [each for each in network.modules() if isinstance(each, EncoderLayer | DecoderLayer)]:
        fully_shard(layer, mesh=mesh)
    fully_shard(network, mesh=mesh, reshard_after_forward=True)
    return skeleton


def gathered(network: nn.Module, skeleton: nn.Module) -> nn.Module:
    """On every process's host."""
    skeleton.load_state_dict({name: whole(each) for name, each in network.state_dict().items()}, assign=True)
    return skeleton


def whole(value: Any) -> Any:
    return (value.full_tensor() if isinstance(value, DTensor) else value).cpu() if isinstance(value, Tensor) else value


def sharded_like(value: Any, model: Tensor) -> Any:
    """This process's part of a whole tensor, if that has the shape of a sharded `model`."""
    if not (isinstance(model, DTensor) and isinstance(value, Tensor) and value.shape == model.shape):
        return value
    return distribute_tensor(value, model.device_mesh, model.placements, src_data_rank=None)
