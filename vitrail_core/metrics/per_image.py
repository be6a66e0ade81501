"""Metrics that keep one small record of each image, on the host."""

from abc import abstractmethod
from typing import Any

from torch import Tensor, distributed
from torchmetrics import Metric

from vitrail_core.exchange import PADDING
from vitrail_core.metrics.rows import as_tensors


class PerImageMetric[Record](Metric):
    """Each image counts once, however the images were shared out or repeated.

    After `compute`, and until the next update, `scored` holds the records of all processes, in the images' order.
    """

    full_state_update = False

    def __init__(self) -> None:
        super().__init__(sync_on_compute=False)
        self.records: dict[int, Record] = {}
        self.scored: dict[int, Record] = {}

    @abstractmethod
    def record(self, index: int, *answers: Any) -> Record: ...

    @abstractmethod
    def figures(self) -> dict[str, float]:
        """Of what is `scored`."""

    def update(self, index: int, *answers: Any) -> None:
        self.scored = {}
        if index != PADDING:
            self.records[index] = self.record(index, *answers)

    def compute(self) -> dict[str, Tensor]:
        shares = [self.records]
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_gather_object(shares := shares * distributed.get_world_size(), self.records)
        records = {index: record for share in shares for index, record in share.items()}
        self.scored = {index: records[index] for index in sorted(records)}
        return as_tensors(self.figures())

    def reset(self) -> None:
        super().reset()
        self.records = {}
