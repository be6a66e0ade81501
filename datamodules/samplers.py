"""Who loads which samples. A global batch depends on the seed and the step, and on nothing else."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DistributedSampler

from vitrail_core.errors import InputError

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class BatchPlan:
    """A global batch, cut into `processes × accumulation` micro-batches whose sizes differ by one `group` at most."""

    batch_size: int
    processes: int
    accumulation: int
    group: int = 1  # samples that stay together

    @classmethod
    def within(cls, micro_batch_size: int, batch_size: int, processes: int) -> BatchPlan:
        plan = cls(batch_size, processes, math.ceil(batch_size / (processes * micro_batch_size)))
        if plan.parts > batch_size:
            raise InputError(
                f"A global batch of {batch_size} cannot be shared among {processes} devices in micro-batches of "
                f"at most {micro_batch_size}. Use fewer devices, or raise data.batch_size or data.micro_batch_size."
            )
        return plan

    @property
    def parts(self) -> int:
        return self.processes * self.accumulation

    @property
    def micro_batch_size(self) -> int:
        return math.ceil(self.batch_size / self.group / self.parts) * self.group

    def slots(self, rank: int) -> list[range]:
        """The places in the global batch that each micro-batch of this process covers."""
        parts = range(rank * self.accumulation, (rank + 1) * self.accumulation)
        return [range(self._start(part), self._start(part + 1)) for part in parts]

    def _start(self, part: int) -> int:
        return part * (self.batch_size // self.group) // self.parts * self.group


class Order(Protocol):
    steps_per_epoch: int

    def __getitem__(self, step: int) -> Indices:
        """The samples of a global batch."""


class ShuffledOrder:
    """The samples of each global batch. An epoch is the whole batches that the dataset fills, at least `shortest`.

    With `repeats`, a drawn sample fills that many places in a row: the repeated augmentation of DeiT.
    """

    def __init__(self, count: int, batch_size: int, seed: int, repeats: int = 1, shortest: int = 1) -> None:
        self.count, self.batch_size, self.seed, self.repeats = count, batch_size, seed, repeats
        self.steps_per_epoch = max(count // batch_size, shortest)
        self._epoch, self._drawn = -1, np.empty(0, np.int64)

    def __getitem__(self, step: int) -> Indices:
        epoch, offset = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.seed, epoch])
            passes = math.ceil(self.steps_per_epoch * self.batch_size / self.count)
            self._epoch, self._drawn = (epoch, np.concatenate([rng.permutation(self.count) for _ in range(passes)]))
        return self._drawn[(offset * self.batch_size + np.arange(self.batch_size)) // self.repeats]


class TrainOrder(NamedTuple):
    """What a loader worker needs in order to make one micro-batch."""

    step: int
    batch: Indices  # the whole global batch
    plan: BatchPlan
    slots: range

    @classmethod
    def of(cls, batch: Indices) -> TrainOrder:
        """For these samples alone, outside any training."""
        return cls(0, batch, BatchPlan(len(batch), 1, 1), range(len(batch)))

    @property
    def indices(self) -> Indices:
        return self.batch[self.slots.start : self.slots.stop]

    @property
    def share(self) -> float:
        return len(self.slots) * self.plan.parts / self.plan.batch_size

    def sample_rng(self, seed: int, slot: int) -> Random:
        """For one place of the global batch, whichever micro-batch holds it."""
        return Random(f"{seed} {self.step} {slot}")

    def batch_rng(self, seed: int) -> Random:
        return Random(f"{seed} {self.step} {self.slots.start} batch")

    def dropout_seed(self, seed: int) -> int:
        return self.batch_rng(seed).getrandbits(63)


class EvalOrder(NamedTuple):
    indices: Indices
    counted: bool


def eval_order(count: int) -> Indices:
    """A fixed shuffle, so that the first batches are a fair sample."""
    return np.random.default_rng(0).permutation(count)


# Both samplers pose as a DistributedSampler, or else Lightning would shuffle and shard them a second time.


class TrainSampler(DistributedSampler):
    """An epoch's worth of this process's micro-batches, from whichever step training has reached."""

    def __init__(self, order: Order, plan: BatchPlan, rank: int, current_step: Callable[[], int]) -> None:
        self.order, self.plan, self.rank, self.current_step = order, plan, rank, current_step

    def __len__(self) -> int:
        return self.order.steps_per_epoch * self.plan.accumulation

    def __iter__(self) -> Iterator[TrainOrder]:
        first = self.current_step()
        for step in range(first, first + self.order.steps_per_epoch):
            batch = self.order[step]
            yield from (TrainOrder(step, batch, self.plan, slots) for slots in self.plan.slots(self.rank))


class EvalSampler(DistributedSampler):
    """Each of the `batches` once, on any number of processes. One that runs out early gets an uncounted filler."""

    def __init__(self, batches: list[Indices], rank: int, processes: int) -> None:
        self.batches, self.rank, self.processes = batches, rank, processes

    def __len__(self) -> int:
        return math.ceil(len(self.batches) / self.processes)

    def __iter__(self) -> Iterator[EvalOrder]:
        own = self.batches[self.rank :: self.processes]
        yield from (EvalOrder(indices, True) for indices in own)
        if len(own) < len(self):
            yield EvalOrder(self.batches[0][:1], False)
