"""The few-shot linear probe of "Scaling Vision Transformers": ridge regression on frozen features."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

RIDGE, CONSTANT = 2.0**10, 100.0  # the constant feature is large, so that the ridge leaves the bias nearly free


class Probe(NamedTuple):
    weights: Tensor  # [D, K]
    biases: Tensor  # [K]
    labels: Tensor  # [K]: the classes that it has seen

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, ridge: float = RIDGE) -> Probe:
        """From standardised features to targets of ±1, in fp64."""
        spread, mean = torch.std_mean(features.double(), dim=0, correction=0)
        x = F.pad((features - mean) / (spread + 1e-5), (0, 1), value=CONSTANT)
        seen = labels.unique()
        targets, few = 2 * (labels[:, None] == seen).double() - 1, len(x) < x.shape[1]
        products = x @ x.T if few else x.T @ x  # the smaller of two equal forms
        products.diagonal().add_(ridge)
        solution = x.T @ torch.linalg.solve(products, targets) if few else torch.linalg.solve(products, x.T @ targets)
        weights = solution[:-1] / (spread + 1e-5)[:, None]
        return cls(weights, CONSTANT * solution[-1] - mean @ weights, seen)

    def scores(self, features: Tensor) -> Tensor:
        return torch.addmm(self.biases, features.double(), self.weights)

    def predict(self, features: Tensor) -> Tensor:
        return self.labels[self.scores(features).argmax(1)]
