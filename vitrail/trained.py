"""A trained network on its own, without data: what predicting and exporting start from."""

from dataclasses import dataclass, replace

from torch import nn

from lit_modules import PanopticSegmentation, Task
from vitrail.building import build, named_class
from vitrail.commands import Job
from vitrail.config import Config
from vitrail.planning import plan_evaluation
from vitrail_core.classes import presumed_ids, presumed_things
from vitrail_core.preprocessing import AnyPreprocessing
from vitrail_core.weights import Weights, load_exactly
from vitrail_core.weights.format import preprocessing_of


@dataclass(frozen=True)
class Trained:
    network: nn.Module  # on the CPU, in eval mode
    weights: Weights
    preprocessing: AnyPreprocessing
    config: Config  # of the stage that scores it

    @classmethod
    def of(cls, job: Job) -> Trained:
        plan, weights = plan_evaluation(job)
        preprocessing = preprocessing_of(plan.first["data"]["preprocessing"])
        things = weights.things or weights.arguments.get("things") or presumed_things(weights.classes)
        weights = replace(weights, things=tuple(things), class_ids=weights.class_ids or presumed_ids(weights.classes))
        offered = {
            "num_classes": len(weights.classes),
            "image_size": preprocessing.size,
            "things": weights.things if issubclass(_task(plan.first), PanopticSegmentation) else (),
        }
        network = build("network", plan.first["network"], nn.Module, **offered)
        load_exactly(network, weights)
        return cls(network.eval(), weights, preprocessing, plan.first)

    @property
    def task(self) -> type[Task]:
        return _task(self.config)


def _task(config: Config) -> type[Task]:
    return named_class("model", config["model"], Task)  # type: ignore[type-abstract]
