"""The entry point: time each row, and print the ratios as a Markdown table."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks.box_ap import box_ap_contest
from benchmarks.detectors import detector_contest, write_generated_coco
from benchmarks.lane_scores import lane_score_contest
from benchmarks.lanes import lane_loader_contest, lstr_contest, write_generated_roads
from benchmarks.loader import loader_contest, write_generated_images
from benchmarks.maskformer import maskformer_contest, write_generated_ade20k
from benchmarks.reranking import reranking_contest
from benchmarks.steps import distilled_contest, plain_contest
from benchmarks.timing import HEADER, Contest, Setting, run_contest
from benchmarks.twins import mae_contest, pvt_contest, scaled_vit_contest

ROWS: dict[str, Callable[..., Contest]] = {
    "loader": partial(loader_contest, finished=False),
    "loader-finished": partial(loader_contest, finished=True),
    "vit-ti": partial(plain_contest, "deit-ti", compiled=False),
    "vit-s": partial(plain_contest, "deit-s", compiled=False),
    "vit-b": partial(plain_contest, "deit-b", compiled=False),
    "vit-ti-compiled": partial(plain_contest, "deit-ti", compiled=True),
    "vit-s-compiled": partial(plain_contest, "deit-s", compiled=True),
    "vit-ti-no-drop-path": partial(plain_contest, "deit-ti", compiled=False, drop_path=0.0),
    "tnt-s": partial(plain_contest, "tnt-s", compiled=False),
    "swin-t": partial(plain_contest, "swin-t", compiled=False, drop_path=0.2),
    "vit-r50-b16": partial(plain_contest, "vit-r50-b16", compiled=False, drop_path=0.0),
    "pvt-s": pvt_contest,
    "mae-b16": mae_contest,
    "vit-giant14": scaled_vit_contest,
    "distilled": distilled_contest,
    "detr-train": partial(detector_contest, "detr-r50", training=True),
    "detr-predict": partial(detector_contest, "detr-r50", training=False),
    "deformable-train": partial(detector_contest, "deformable-detr-r50", training=True),
    "deformable-predict": partial(detector_contest, "deformable-detr-r50", training=False),
    "box-ap": box_ap_contest,
    "maskformer-train": partial(maskformer_contest, training=True),
    "maskformer-train-last-layer": partial(maskformer_contest, training=True, auxiliary=False),
    "maskformer-predict": partial(maskformer_contest, training=False),
    "lane-loader": partial(lane_loader_contest, False),
    "lane-loader-finished": partial(lane_loader_contest, True),
    "lane-score": lane_score_contest,
    "lstr-predict-1": partial(lstr_contest, 1),
    "lstr-predict-16": partial(lstr_contest, 16),
    "reranking": reranking_contest,
    "reranking-10x": partial(reranking_contest, times=10),
}


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time Vitrail against its peers.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--data", type=Path, help="class folders for the loader rows (default: generated JPEGs)")
    parser.add_argument("--batch", type=int, default=128 if on_gpu else 64, help="of the classifiers' steps")
    parser.add_argument("--coco", type=Path, help="a COCO dataset for the detector rows (default: generated JPEGs)")
    parser.add_argument("--ade20k", type=Path, help="ADE20K for the MaskFormer rows (default: generated JPEGs)")
    parser.add_argument("--tusimple", type=Path, help="TuSimple for the lane rows (default: generated JPEGs)")
    parser.add_argument("--scene-batch", type=int, default=64 if on_gpu else 16, help="global, taken two at a time")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--bf16", action=argparse.BooleanOptionalAction, default=on_gpu)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(unknown)}")
    torch.backends.cudnn.benchmark = True
    hardware = torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} threads"
    precision = "bf16" if arguments.bf16 else "fp32"
    versions = "; ".join(f"{name} {version(name)}" for name in ("torch", "timm", "transformers", "torchmetrics"))
    print(f"{hardware}; {precision}; batches {arguments.batch} and {arguments.scene_batch}; {versions}\n")
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        data = arguments.data or write_generated_images(Path(scratch, "images"))
        coco = arguments.coco or write_generated_coco(Path(scratch, "coco"))
        ade20k = arguments.ade20k or write_generated_ade20k(Path(scratch, "ade20k"))
        tusimple = arguments.tusimple or write_generated_roads(Path(scratch, "roads"))
        device = torch.device("cuda" if on_gpu else "cpu")
        setting = Setting(
            device, arguments.bf16, arguments.batch, arguments.scene_batch, data, coco, ade20k, tusimple, Path(scratch)
        )
        for row in arguments.rows or ROWS:
            torch.manual_seed(0)
            torch.compiler.reset()
            print(run_contest(row, ROWS[row](setting=setting), arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
