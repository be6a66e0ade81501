"""Post-processing a re-identification run, or several together, from the features that their stages left."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from vitrail.building import build
from vitrail.config import Config, layer
from vitrail.plan import Plan
from vitrail.run_folder import FEATURES, Ablation, RunFolder
from vitrail_core.errors import InputError
from vitrail_core.exchange import DatasetFacts, IdentityFacts
from vitrail_core.reid.features import Features, scored
from vitrail_core.reid.post_processing import Evidence, PostProcessing, lacking
from vitrail_core.reid.sightings import RetrievalSet


def steps_of(plan: Plan, changes: Config | None = None) -> PostProcessing:
    section = {"class_path": f"{PostProcessing.__module__}.PostProcessing"}
    return build("post_processing", layer(section, plan.run["post_processing"] or {}, changes or {}), PostProcessing)


def require_one_test_set(facts: dict[str, DatasetFacts], main: str) -> None:
    """Of the stages whose features post-processing will bring together."""
    names = {}
    for stage, own in facts.items():
        if not isinstance(own, IdentityFacts):
            raise InputError("post_processing is for re-identification. Leave it out.")
        if stage == main and own.learns != "identities":
            raise InputError("No stage is left that learns identities. Keep one, such as 'train' or 'adapt'.")
        names[stage] = [each.names.tolist() for each in (own.retrieval.query, own.retrieval.gallery)]
    for stage in (stage for stage in names if names[stage] != names[main]):
        raise InputError(
            f"Stages '{main}' and '{stage}' have different test images. Give both the same queries and gallery."
        )


def stored_tracklet_list(members: Sequence[Path]) -> str | None:
    """The file that the runs among them were told to use."""
    plans = [_finished(path)[1] for path in members if path.is_dir()]
    named = {plan.stages[plan.main]["data"]["tracklet_list"] for plan in plans}
    if len(named) > 1:
        raise InputError("The runs used different tracklet files. Choose one with --data.tracklet_list.")
    return named.pop() if named else None


def ablate(folder: RunFolder, plan: Plan, steps: PostProcessing, retrieval: RetrievalSet) -> Ablation:
    """The paper's table: each step added to the first model, then adaptation alone, then both."""
    first, last = _evidence(folder, plan, retrieval)
    known, table = retrieval.circumstances, Ablation()

    def add(label: str, distances: Tensor) -> None:
        table.rows[label] = scored(distances, retrieval)

    add("adapted weights" if first.identity.adapted else "baseline", first.identity.plain_distances(known.queries))
    for name, so_far in steps.possible(first, known).one_by_one():
        add(f"+ {name}", so_far.distances(first, known))
    if last is not first:
        add("baseline + adaptation", last.identity.plain_distances(known.queries))
        add("+ all post-processing", steps.distances(last, known))
    wanted = dict(steps.one_by_one())
    table.left_out = [f"{name}: no {what}" for name, what in lacking(first, known).items() if name in wanted]
    return table


def score_features(
    members: Sequence[Path], retrieval: RetrievalSet, changes: Config
) -> tuple[dict[str, float], Ablation]:
    """A member is a file of features, or a finished run, which is post-processed by its recipe and the `changes`."""
    if changes and not all(path.is_dir() for path in members):
        raise InputError("post_processing is for run folders. A file of features is scored as it is.")
    if len(members) > 1:
        return _ensemble(members, retrieval, changes)
    if not members[0].is_dir():
        return Features.read(members[0], retrieval).figures(retrieval), Ablation()
    folder, plan = _finished(members[0])
    table = ablate(folder, plan, steps_of(plan, changes), retrieval)
    return Features.read(folder.path / FEATURES, retrieval).figures(retrieval) | table.figures(), table


def _ensemble(members: Sequence[Path], retrieval: RetrievalSet, changes: Config) -> tuple[dict[str, float], Ablation]:
    table, total = Ablation(), None
    for path in members:
        if str(path) in table.rows:
            raise InputError(f"{path} is named twice.")
        if path.is_dir():
            folder, plan = _finished(path)
            distances = steps_of(plan, changes).distances(
                _evidence(folder, plan, retrieval)[1], retrieval.circumstances
            )
        else:
            distances = Features.read(path, retrieval).plain_distances(len(retrieval.query))
        table.rows[str(path)] = scored(distances, retrieval)
        total = distances if total is None else total.add_(distances)
    assert total is not None
    table.rows["all together"] = scored(total, retrieval)
    return table.figures("ensemble"), table


def _finished(path: Path) -> tuple[RunFolder, Plan]:
    folder = RunFolder(path)
    if not folder.finished or not (path / FEATURES).is_file():
        raise InputError(f"{path} is not a finished re-identification run. Give one, or a file such as {FEATURES}.")
    return folder, folder.stored_plan()


def _evidence(folder: RunFolder, plan: Plan, retrieval: RetrievalSet) -> tuple[Evidence, Evidence]:
    """With the main stage's features, and with those of the last stage that adapted. Without one, they are the same."""
    main = Features.read(folder.path / FEATURES, retrieval)
    adapted, by_label, names = None, {}, list(plan.stages)
    for name, stage in plan.stages.items():
        if (path := folder.stage_file(name, FEATURES)).is_file():
            features = by_label[stage["data"]["learns"]] = Features.read(path, retrieval)
            follows = stage["role"] == "sequel" and names.index(name) > names.index(plan.main)
            adapted = features if features.adapted and follows else adapted
    first = Evidence(main, by_label.get("cameras"), by_label.get("orientations"))
    return first, first._replace(identity=adapted) if adapted else first
