"""A run's record of how it divided its data, and what that means when it resumes or is scored."""

from contextlib import suppress
from pathlib import Path

from datamodules.holding_out import Division, TrainedOn
from vitrail.commands import Job
from vitrail.config import Config, layer
from vitrail.run_folder import HELD_OUT, TRAINED_ON, RunFolder
from vitrail.stage import build_data
from vitrail_core.errors import InputError, NoSplit
from vitrail_core.files import read_json_object, write_json, write_text
from vitrail_core.weights import Weights


def write_division(folder: Path, division: Division, trains: bool) -> None:
    write_text(folder / HELD_OUT, "".join(f"{name}\n" for name in division.held_out))
    if trains:
        earlier = for_resuming(RunFolder(folder))
        write_json(folder / TRAINED_ON, (earlier.sizes if earlier else {}) | division.trained)


def for_resuming(folder: RunFolder) -> TrainedOn | None:
    listed = folder.has_checkpoint and (folder.path / TRAINED_ON).is_file()
    return TrainedOn(read_json_object(folder.path / TRAINED_ON), by_name_alone=True) if listed else None


def for_scoring(job: Job, config: Config, weights: Weights) -> tuple[Config, TrainedOn | None]:
    """The run's own data is scored without what it trained on. Other data: on its validation split, or else whole."""
    sources = [Path(source) for source in (weights.source, job.recipe.get("weights")) if source]
    listings = [file for path in sources if (file := (path if path.is_dir() else path.parent) / TRAINED_ON).is_file()]
    if "hold_out" in job.overrides.get("data", {}) or not (listings or config["data"].get("hold_out", {}).get("share")):
        return config, None
    undivided, whole = (layer(config, {"data": {"hold_out": {"share": share}}}) for share in (0.0, 1.0))
    for trained_on in (TrainedOn(read_json_object(file)) for file in listings[:1]):
        with suppress(InputError):  # a fault of the data itself shows again later
            images = build_data(whole, 0, weights.classes).division
            if images and any(map(trained_on.holds, images.names, images.sizes, strict=True)):
                return whole, trained_on
    try:
        return undivided if build_data(undivided, 0, weights.classes).eval_count else whole, None
    except NoSplit:
        return whole, None
