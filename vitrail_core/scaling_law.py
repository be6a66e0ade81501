"""The saturating power law of "Scaling Vision Transformers": error = a·(compute + d)^−b + c."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

Floats = NDArray[np.float64]
STEEPEST = 5.0  # b


class ScalingLaw(NamedTuple):
    """c is the error that no compute removes, and d levels the curve off at low compute. a and d depend on the unit."""

    a: float
    b: float
    c: float
    d: float

    def __call__(self, compute: Any) -> Any:
        return self.a * (compute + self.d) ** -self.b + self.c

    @classmethod
    def fit(cls, compute: Floats, errors: Floats) -> ScalingLaw:
        """Bounded least squares on the errors' logarithms, from several starts. It needs at least four points."""
        unit, errors = np.exp(np.log(compute).mean()), np.maximum(errors, 1e-6)
        x = compute / unit

        def misfit(values: Floats) -> Floats:
            log_a, b, c, d = values
            return np.log(cls(np.exp(log_a), b, c, d * x.min())(x) / errors)

        starts = itertools.product(
            [np.log(np.median(errors))], (0.2, 1.0), errors.min() * np.array([0.1, 0.8]), (0.1, 30)
        )
        bounds = ([-50, 1e-3, 0, 0], [50, STEEPEST, 1, np.inf])
        fits = (least_squares(misfit, start, bounds=bounds, x_scale="jac") for start in starts)
        log_a, b, c, d = min(fits, key=lambda fit: fit.cost).x.tolist()
        return cls(float(np.exp(log_a) * unit**b), b, c, d * float(compute.min()))


def frontier(compute: Floats, errors: Floats) -> NDArray[np.int64]:
    """The points, from the cheapest on, that nothing as cheap matches."""
    order = np.lexsort([errors, compute])
    return order[errors[order] < np.minimum.accumulate(np.append(np.inf, errors[order]))[:-1]]
