"""The rows of the table, in its order."""

from collections.abc import Callable
from functools import partial

from benchmarks.box_ap import box_ap_contest
from benchmarks.classifiers import classifier_contest
from benchmarks.contest import Contest
from benchmarks.detectors import detector_contest
from benchmarks.distillation import distillation_contest
from benchmarks.epochs import demo_epoch_contest, epoch_contest
from benchmarks.lane_scores import lane_score_contest
from benchmarks.lanes import lane_loader_contest, lstr_contest
from benchmarks.loader import loader_contest
from benchmarks.maskformer import maskformer_contest
from benchmarks.reranking import reranking_contest
from benchmarks.setting import Setting
from benchmarks.tasks import TASKS

BATCH_SHARES = {
    **{"deit-ti": 1, "deit-s": 1, "deit-b": 0.5, "vit-s16": 0.5, "vit-r50-b16": 0.25, "vit-giant14": 0.125},
    **{"tnt-s": 0.5, "swin-t": 0.5, "pvt-s": 0.5, "mae-b16": 0.5},
}
KINDS = {"train": True, "predict": False}

ROWS: dict[str, Callable[[Setting], Contest]] = {
    "loader": partial(loader_contest, False),
    "loader-finished": partial(loader_contest, True),
    **{f"{name}-train": partial(classifier_contest, name, True, share=share) for name, share in BATCH_SHARES.items()},
    "deit-s-predict": partial(classifier_contest, "deit-s", False),
    "distilled-live": partial(distillation_contest, False),
    "distilled-stored": partial(distillation_contest, True),
    **{f"detr-{kind}": partial(detector_contest, "detr-r50", trains) for kind, trains in KINDS.items()},
    **{
        f"deformable-{kind}": partial(detector_contest, "deformable-detr-r50", trains) for kind, trains in KINDS.items()
    },
    **{f"maskformer-{kind}": partial(maskformer_contest, trains) for kind, trains in KINDS.items()},
    "box-ap": box_ap_contest,
    "lane-loader": partial(lane_loader_contest, False),
    "lane-loader-finished": partial(lane_loader_contest, True),
    "lstr-predict-1": partial(lstr_contest, 1),
    "lstr-predict-16": partial(lstr_contest, 16),
    "lane-score": lane_score_contest,
    "reranking": reranking_contest,
    **{f"epoch-{task}": partial(epoch_contest, task) for task in TASKS},
    **{f"epoch-demo-{name}": partial(demo_epoch_contest, name) for name in ("deit-ti", "detr-r50")},
}
