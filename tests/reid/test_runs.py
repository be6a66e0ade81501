"""DMT through the commands."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning import Trainer
from PIL import Image, ImageColor
from safetensors.torch import load_file
from torch.testing import assert_close

from callbacks import PseudoLabels
from callbacks.sheets import RIGHT
from datamodules import Veri776
from lit_modules import ReIdentification
from tests.helpers import INTERRUPTIBLE, WandbLog, history_of, metrics_of, weights_of
from tests.reid.datasets import tiny_dmt
from vitrail_core.backbones import VisionTransformer
from vitrail_core.losses import IdentityAndTriplet
from vitrail_core.models import Dmt
from vitrail_core.optim import SGD, WarmupCosine
from vitrail_core.preprocessing import Stretching
from vitrail_core.reid.clustering import Clustering
from vitrail_core.reid.post_processing import STEPS
from vitrail_core.weights import build_network, read_weights

PLAIN = ("mAP", "rank1", "rank5", "mAP_reranked")
TWO = ("--trainer.devices", 2)
NO_BIAS_MODELS = ("--stages", "{camera: null, orientation: null}")


def adapted_weights(run, stage="adapt"):
    return load_file(Path(run, "stages", f"{stage}.safetensors"))


def state_of(run):
    return json.loads(Path(run, "run.json").read_text())


def test_the_pipeline_reports_the_plain_figures_apart_from_the_rest(cli, dmt_run):
    metrics, table = metrics_of(dmt_run), state_of(dmt_run)["ablation"]["rows"]
    assert list(table) == [
        "baseline",
        *(f"+ {step}" for step in STEPS),
        "baseline + adaptation",
        "+ all post-processing",
    ]
    for prefix, row in (
        ("", "baseline"),
        ("adapted_", "baseline + adaptation"),
        ("postprocessed_", "+ all post-processing"),
    ):
        assert {name: metrics[prefix + name] for name in table[row]} == table[row]
    cli("evaluate", dmt_run, "--out", "first")
    assert metrics_of("first") == {name: metrics[name] for name in PLAIN}
    cli("evaluate", dmt_run, "--weights", dmt_run / "stages/adapt.safetensors", "--out", "adapted")
    assert metrics_of("adapted") == {f"adapted_{name}": metrics[f"adapted_{name}"] for name in PLAIN}
    assert not torch.equal(adapted_weights(dmt_run)["neck.weight"], weights_of(dmt_run)["neck.weight"])
    report = (dmt_run / "report.html").read_text(encoding="utf-8")
    assert all(words in report for words in ("+ inter-camera fusion", "test set as a whole", "TransReID"))


def test_a_run_has_ranked_matches_and_cluster_counts_in_wandb(dmt_run):
    log = WandbLog(dmt_run)
    [labels] = (load_file(path)["labels"] for path in dmt_run.glob("pseudo_labels/*"))
    assert log.series("pseudo_labels/clusters") == [(4, labels.max() + 1)]
    assert log.series("pseudo_labels/noise") == [(4, (labels < 0).sum())]
    for name in ("predictions", "adapted_predictions"):
        assert log.series(f"{name}.path")
        assert ImageColor.getrgb(RIGHT) in {
            each for _, each in Image.open(dmt_run / f"pictures/{name}.png").getcolors(2**24)
        }


def test_score_post_processes_a_run_again_with_steps_switched_off_and_ensembles_runs(cli, refused, dmt_run):
    root, metrics = ("--data.root", dmt_run.with_name("swatches")), metrics_of(dmt_run)
    cli("score", "veri776", dmt_run, *root, "--out", "same")
    assert metrics_of("same") == {name: value for name, value in metrics.items() if "adapted" not in name}
    printed = cli("score", "veri776", dmt_run, *root, "--post_processing.tracklets", "false").out
    assert "+ re-ranking" in printed
    assert "tracklets" not in printed
    cli("score", "veri776", dmt_run, shutil.copytree(dmt_run, "twin", symlinks=True), *root, "--out", "both")
    assert metrics_of("both")["ensemble_mAP"] == metrics["postprocessed_mAP"]
    assert "post_processing.fusion" in refused("score", "veri776", dmt_run, *root, "--post_processing.fusoin", 0)


def test_the_augmentation_test_adds_four_views_before_it_normalises(dmt_run):
    weights, stored = read_weights(str(dmt_run)), np.load(dmt_run / "features.npz")
    pixels = np.array(
        [Image.open(dmt_run.with_name("swatches") / "image_query" / name) for name in stored["query_names"]]
    )
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1
    crops = F.interpolate(images[:, :, 1:-1, 1:-1], (20, 16), mode="bicubic")
    with torch.no_grad():
        views = [build_network(weights)(view).features for view in (images, images.flip(3), crops, crops.flip(3))]
    assert_close(torch.from_numpy(stored["query"]), F.normalize(views[0]))
    assert_close(torch.from_numpy(stored["query_augmented"]), F.normalize(sum(views)))


def test_scrambling_the_test_identities_leaves_the_adapted_weights_unchanged(cli, dmt_run, swatches):
    rng, names = np.random.default_rng(0), {}
    for path in sorted(swatches.glob("image_[qt][ue]*/*")):
        path.rename(path.with_name(names.setdefault(path.name, f"{rng.integers(100, 104):04d}{path.name[4:]}")))
    tracklets = re.sub(r"\S+png", lambda found: names[found[0]], (swatches / "test_track_VeRi.txt").read_text())
    (swatches / "test_track_VeRi.txt").write_text("\n".join(rng.permutation(tracklets.splitlines())))
    cli("reproduce", tiny_dmt(swatches), *NO_BIAS_MODELS, "--out", "run")
    assert_close(adapted_weights("run"), adapted_weights(dmt_run), atol=0, rtol=0)
    assert metrics_of("run")["adapted_mAP"] < metrics_of(dmt_run)["adapted_mAP"] - 0.2


def test_a_run_stopped_while_it_adapts_goes_on_with_the_same_labels(cli, dmt_run, swatches, monkeypatch):
    command = ("reproduce", tiny_dmt(swatches), *INTERRUPTIBLE, "--out", "run")
    monkeypatch.setenv("INTERRUPT", "16:3:sigterm")  # the first stage has only three steps
    assert "Pseudo-labels" in cli(*command, expect=143).out
    monkeypatch.delenv("INTERRUPT")
    monkeypatch.setattr(Clustering, "__call__", None)
    (swatches / "test_track_VeRi.txt").rename("aside.txt")
    assert "tracklets have changed" in cli(*command, expect=2).err
    Path("aside.txt").rename(swatches / "test_track_VeRi.txt")
    assert "Resuming 'adapt'" in cli(*command).out
    assert_close(adapted_weights("run"), adapted_weights(dmt_run), atol=0, rtol=0)
    assert (metrics_of("run"), history_of("run")) == (metrics_of(dmt_run), history_of(dmt_run))


def test_each_round_clusters_anew(cli, swatches):
    printed = cli("reproduce", tiny_dmt(swatches), *NO_BIAS_MODELS, "--stages.adapt.rounds", 2, "--out", "run").out
    assert printed.count("Pseudo-labels") == len(list(Path("run/pseudo_labels").iterdir())) == 2
    assert "Starting from stage 'adapt'" in printed
    assert metrics_of("run").items() >= state_of("run")["stages"]["adapt-2"]["metrics"].items()


def test_an_earlier_run_can_be_adapted_and_its_own_tracklet_file_is_remembered(cli, dmt_run, swatches):
    tracklets = (swatches / "test_track_VeRi.txt").rename("mine.txt")
    stages = ("--stages", "{train: null, adapt: {rounds: 2, optimizer: {lr: 0.05}}}", *NO_BIAS_MODELS)
    cli(
        "reproduce",
        tiny_dmt(swatches),
        "--weights",
        dmt_run,
        *stages,
        "--data.tracklet_list",
        tracklets,
        "--out",
        "run",
    )
    table = state_of("run")["ablation"]["rows"]
    assert "baseline + adaptation" not in table
    assert table["adapted weights"]["mAP"] == state_of("run")["stages"]["adapt-2"]["metrics"]["adapted_mAP"]
    assert "+ weighted tracklets" in cli("score", "veri776", "run", "--data.root", swatches).out


class Unsynchronised(Dmt):
    """Its neck keeps fixed statistics, since CPU processes cannot share a batch's."""

    def forward(self, images):
        self.neck.eval()
        return super().forward(images)


def test_two_processes_mine_cluster_and_score_as_one_does(cli, swatches):
    """Three identities a batch, so the shares are uneven. The second round finds no clusters."""
    recipe = tiny_dmt(swatches)
    text = recipe.read_text().replace("network: {", f"network: {{class_path: {__name__}.Unsynchronised, ")
    text = text.replace("backbone: {", "backbone: {class_path: vitrail_core.backbones.VisionTransformer, ")
    callback = "{class_path: callbacks.PseudoLabels, clustering: {min_samples: 99}}"
    recipe.write_text(text + f"  again: {{role: sequel, callbacks: {{pseudo_labels: {callback}}}}}\n")
    cli("reproduce", recipe, *NO_BIAS_MODELS, "--out", "one")
    printed = cli("reproduce", recipe, *NO_BIAS_MODELS, *TWO, "--out", "two").out
    assert (printed.count("Pseudo-labels"), printed.count("Stage 'again' is left out")) == (1, 1)
    assert_close(adapted_weights("two"), adapted_weights("one"), atol=1e-5, rtol=0)
    for name in ("mAP", "rank1", "adapted_mAP"):
        assert metrics_of("two")[name] == pytest.approx(metrics_of("one")[name])
    losses = ([float(row["train/loss_triplet"]) for row in history_of(run)] for run in ("one", "two"))
    assert_close(*losses, atol=1e-4, rtol=0)


def test_with_too_few_clusters_and_no_side_files_the_first_model_is_kept(cli, dmt_run, swatches):
    for name in ("test_track_VeRi.txt", "keypoint_train.txt"):
        (swatches / name).unlink()
    command = ("reproduce", tiny_dmt(swatches), "--stages.adapt.callbacks.pseudo_labels.clustering.min_samples", 99)
    printed = cli(*command, "--out", "run").out
    for words in (
        "DBSCAN found 0 clusters, with 48 of 48 images left as noise, and a batch needs 3",
        "Stage 'orientation' is left out",
        "weighted tracklets: no tracklet file",
    ):
        assert words in printed
        assert words in Path("run/report.html").read_text(encoding="utf-8").replace("&#39;", "'")
    kept = adapted_weights("run") | {"neck.num_batches_tracked": torch.tensor(3)}  # which is never loaded
    assert_close(kept, weights_of(dmt_run), atol=0, rtol=0)
    assert not any("adapted" in name for name in metrics_of("run"))
    assert "already finished" in cli(*command, "--out", "run").out


def test_training_identities_are_numbered_from_zero_and_evaluation_needs_none(cli, dmt_run, swatches):
    data = Veri776(swatches, batch_size=6, images_per_identity=2)
    assert (set(data.facts.classes), set(data.train_images.labels)) == ({"3", "6", "9", "12", "15"}, set(range(5)))
    shutil.rmtree(swatches / "image_train")
    cli("evaluate", dmt_run, "--data.root", swatches, "--out", "run")
    assert metrics_of("run")["mAP"] == metrics_of(dmt_run)["mAP"]


def test_own_folders_without_cameras_go_through_the_whole_pipeline(cli, swatches):
    for split, folder in (("train", "train"), ("query", "query"), ("test", "gallery")):
        for path in (swatches / f"image_{split}").iterdir():
            (own := Path("own", folder, f"car {path.name[:4]}")).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, own / path.name[10:])
    printed = cli("reproduce", tiny_dmt(swatches), "--data.root", "own", "--out", "run").out
    assert "Stage 'camera' is left out" in printed
    assert metrics_of("run")["postprocessed_mAP"] > 0.5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--data.batch_size", 7), "2 images times a whole number"),
        (("--data.batch_size", 2), "from 2"),
        (("--data.images_per_identity", 1), "at least 2"),
        (("--data.batch_size", 12), "has 5 identities, and a batch needs 6"),
        (("--data.micro_batch_size", 2), "never accumulated"),
        (("--trainer.limit_val_batches", 1), "whole gallery"),
        (("--post_processing.fusion", -1), "cannot be negative"),
        (("--stages", "{train: null, adapt: null}"), "No stage is left that learns identities"),
        (("--stages.adapt.rounds", 0), "rounds should be from 1"),
        (("--stages.adapt.role", "sequal"), "Did you mean 'sequel'"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(refused, swatches, options, words):
    assert words in refused("reproduce", tiny_dmt(swatches), *options, "--out", "run")
    assert not Path("run").exists()


def test_queries_without_a_match_are_found_before_training(refused, swatches):
    (swatches / "test_track_VeRi.txt").unlink()
    for path in (*swatches.glob("image_test/*_c00[23]_*"), *swatches.glob("image_query/*_c002_*")):
        path.unlink()
    assert "same identity from another camera" in refused("reproduce", tiny_dmt(swatches), "--out", "run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "options",
    [
        ("--trainer.precision", "bf16-mixed"),
        ("--trainer.precision", "bf16-true"),
        pytest.param(
            ("--trainer.accelerator", "cuda", "--trainer.devices", 1, "--trainer.precision", "auto"),
            marks=pytest.mark.gpu,
        ),
    ],
)
def test_the_tuned_path_trains_as_plain_fp32_does(cli, dmt_run, swatches, options):
    cli("reproduce", tiny_dmt(swatches), *NO_BIAS_MODELS, *options, "--out", "run")
    plain, tuned = ([float(row["train/loss"]) for row in history_of(run)[:3]] for run in (dmt_run, "run"))
    assert tuned == pytest.approx(plain, abs=0.1)
    assert "adapted_mAP" in metrics_of("run")


def test_the_parts_adapt_under_a_users_own_trainer(swatches):
    data = Veri776(swatches, batch_size=6, images_per_identity=2, preprocessing=Stretching((20, 16)))
    network = Dmt(5, VisionTransformer((20, 16), patch_size=8, stride=4, width=16, depth=1, heads=2, mlp_width=32))
    task = ReIdentification(network, IdentityAndTriplet(), SGD(lr=0.01), WarmupCosine(), data.facts)
    callback = PseudoLabels(Clustering(k1=6, k2=2, min_samples=3))
    Trainer(accelerator="cpu", max_epochs=1, callbacks=callback, logger=False, enable_checkpointing=False).fit(
        task, data
    )
    assert list(task.scores) == [f"adapted_{name}" for name in PLAIN]
    assert (network.classifier.out_features, data.train_count) == (5, 30)
