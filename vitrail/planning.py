"""The final plan of a job: its recipe, then what the weights dictate, then the command line."""

from dataclasses import asdict

from lightning import Callback
from torch import nn

from vitrail.building import named_class
from vitrail.commands import Job
from vitrail.config import Config, flat, layer, nested
from vitrail.plan import Plan
from vitrail.stage import complete_plan
from vitrail_core.errors import InputError
from vitrail_core.exchange import LossReviser
from vitrail_core.weights import Weights, read_weights, task_of, task_of_weights


def plan_training(job: Job) -> tuple[Plan, Weights | None]:
    """Starting weights set the normalisation. The resolution and the cropping stay the recipe's.

    A recipe that states a normalisation keeps it for its own backbone weights, as SETR does.
    """
    plan = complete_plan(Plan.of(job.recipe, job.overrides))
    if plan.run["weights"] is None:
        return plan, None
    weights = read_weights(plan.run["weights"])
    if "resolved" in job.recipe and "weights" not in job.overrides:
        return plan, weights
    other_task = task_of_weights(weights) != task_of(named_class("network", plan.first["network"], nn.Module))
    recipe_wins = other_task and "weights" not in job.overrides and "data.preprocessing.mean" in flat(job.recipe)
    own = None if recipe_wins else weights.preprocessing
    return _under_weights(job, plan, weights, {"mean": own.mean, "std": own.std} if own else {}), weights


def plan_evaluation(job: Job) -> tuple[Plan, Weights]:
    """The weights set all of the preprocessing. The stage is the last one that trains at their resolution."""
    plan = complete_plan(Plan.of(job.recipe, job.overrides))
    weights = read_weights(plan.run["weights"])
    needed = task_of(named_class("network", plan.first["network"], nn.Module))
    if (made_for := task_of_weights(weights) or needed) != needed:
        raise InputError(f"The weights {weights.source} are for {made_for}, and this recipe is for {needed}.")
    if not weights.classes:
        raise InputError(f"The weights {weights.source} have no classification head. They can start a training run.")
    own = asdict(weights.preprocessing) if weights.preprocessing else {"size": weights.arguments["image_size"]}
    matching = [
        name for name in plan.in_role(None) if plan.stages[name]["data"]["preprocessing"]["size"] == own["size"]
    ]
    name = (matching or [plan.main])[-1]
    if (job.recipe.get("resolved") or {}).get("command") != "evaluate" or "weights" in job.overrides:
        plan = _under_weights(job, plan, weights, own)
    stage = plan.stages[name]
    observers = {
        key: spec
        for key, spec in stage["callbacks"].items()
        if not issubclass(named_class(key, spec, Callback), LossReviser)  # a teacher is not needed, or fetched
    }
    return Plan(plan.run, {name: stage | {"callbacks": observers}}), weights


def _under_weights(job: Job, plan: Plan, weights: Weights, preprocessing: Config) -> Plan:
    network = named_class("network", plan.first["network"], nn.Module)
    stated = flat(weights.arguments)
    dictated = [
        nested(f"network.{key}", stated[key]) for key in getattr(network, "SET_BY_WEIGHTS", ()) if key in stated
    ]
    from_weights = layer({"data": {"preprocessing": preprocessing}}, *dictated)
    return complete_plan(Plan.of(job.recipe, layer(from_weights, job.overrides)))
