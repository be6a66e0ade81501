"""The transformer papers of computer vision, reproduced with one command."""

from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vitrail.predictors import Predictor


def load(
    run_or_recipe: str | PathLike[str],
    weights: str | PathLike[str] | None = None,
    *,
    threshold: float = 0.5,
    device: str | None = None,
    overrides: dict[str, Any] | None = None,
) -> "Predictor[Any]":  # noqa: UP037 (it is imported only for type checks, and `inspect.signature` would look it up)
    """A predictor for a finished run, or for a recipe and `weights`.

    It runs on a GPU if there is one, unless a `device` is named. `overrides` are as on the command line, such as
    `{"data.preprocessing.size": 512}`. What the user got wrong raises `vitrail_core.errors.InputError`.
    """
    from vitrail.process import long_imports

    with long_imports():
        from vitrail.commands import without_data
        from vitrail.config import layer, nested
        from vitrail.predictors import predictor_for
        from vitrail.trained import Trained

    options = (overrides or {}) | ({} if weights is None else {"weights": fspath(weights)})
    job = without_data(fspath(run_or_recipe), layer({}, *map(nested, options, options.values(), strict=True)))
    return predictor_for(Trained.of(job), threshold, device)
