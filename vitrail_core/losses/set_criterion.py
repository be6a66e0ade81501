"""The loss of every set predictor: match queries to targets, then add up the terms."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from vitrail_core.errors import InputError, require
from vitrail_core.exchange import Objects, Term
from vitrail_core.losses.matching import match
from vitrail_core.matches import Matches


class SetTerm(nn.Module, ABC):
    """One kind of agreement between a query and a target. It counts `weight` in the loss, and `cost` in the matching.

    `cost` is the weight unless given. Either may be 0. A term picks the fields that it needs from the outputs,
    which are [L, B, Q, …], and from the targets, which are [B, G, …].
    """

    NEEDS = "logits"  # of the outputs

    def __init__(self, weight: float, cost: float | None = None) -> None:
        super().__init__()
        self.weight, self.cost = weight, weight if cost is None else cost
        require(min(self.weight, self.cost) >= 0, "weight and cost cannot be negative")

    def costs(self, outputs: Any, targets: Any) -> Tensor:
        """[L, B, Q, G]. A term whose cost is always 0 need not have any."""
        raise NotImplementedError

    @abstractmethod
    def forward(self, outputs: Any, targets: Any, matches: Matches) -> Tensor:
        """[L]"""


class DistanceTerm(SetTerm):
    """The same distance is the cost of every pair and the loss of the matched ones."""

    @abstractmethod
    def compared(self, outputs: Any, targets: Any) -> tuple[Tensor, Tensor]:
        """[L, B, Q, …] and [B, G, …]"""

    @abstractmethod
    def distance(self, predicted: Tensor, true: Tensor) -> Tensor: ...

    def costs(self, outputs: Any, targets: Any) -> Tensor:
        predicted, true = self.compared(outputs, targets)
        return self.distance(predicted[:, :, :, None], true[:, None])

    def forward(self, outputs: Any, targets: Any, matches: Matches) -> Tensor:
        predicted, true = self.compared(outputs, targets)
        return self.distance(matches.of_predictions(predicted), matches.of_targets(true)).sum(1) / targets.normaliser


class SetCriterion(nn.Module):
    """Every layer's output is matched anew and counts in full. So do `proposals`, for which all targets are class 0."""

    def __init__(self, terms: dict[str, SetTerm]) -> None:
        super().__init__()
        require(all(isinstance(term, SetTerm) for term in terms.values()), "every term must be a SetTerm")
        require(any(term.cost for term in terms.values()), "at least one term needs a cost")
        require(any(term.weight for term in terms.values()), "at least one term needs a weight")
        self.terms = terms
        self.parts = nn.ModuleList(terms.values())

    def forward(self, outputs: Any, targets: Any) -> dict[str, Term]:
        self._check(outputs, targets)
        groups = {"": (outputs, targets)}
        if getattr(outputs, "proposals", None) is not None:
            groups["_proposals"] = outputs.proposals, targets._replace(labels=torch.zeros_like(targets.labels))
        losses = {}
        for (suffix, group), matches in zip(groups.items(), self.matches(list(groups.values())), strict=True):
            for name, term in self.terms.items():
                if term.weight and getattr(group[0], term.NEEDS) is not None:
                    by_layer = term(*group, matches)
                    losses[name + suffix] = Term(by_layer[-1], term.weight)
                    if len(by_layer) > 1:
                        losses[f"{name}_auxiliary"] = Term(by_layer[:-1].sum(), term.weight)
        return losses

    def matches(self, groups: list[tuple[Any, Any]]) -> list[Matches]:
        """For each pair of outputs and targets."""
        return match([self.costs(*group) for group in groups], groups[0][1].counts)

    @torch.no_grad()
    def costs(self, outputs: Any, targets: Any) -> Tensor:
        first, *others = (term.cost * term.costs(outputs, targets) for term in self.terms.values() if term.cost)
        return sum(others, start=first)

    def _check(self, outputs: Any, targets: Any) -> None:
        if isinstance(targets, Tensor):
            raise InputError("A SetCriterion needs segments, and the data gives class maps: set data.as_segments true.")
        for name, term in self.terms.items():
            if getattr(outputs, term.NEEDS, None) is None:
                raise InputError(f"loss.terms.{name} needs {term.NEEDS}, which this network does not give.")
            if (
                term.NEEDS in ("masks", "vectors", "semantic")
                and isinstance(targets, Objects)
                and targets.masks is None
            ):
                raise InputError(f"loss.terms.{name} needs masks, which this data.class_path does not give.")
