"""The command line. Nothing here imports torch, so that `--help` and `list` answer at once."""

import argparse
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from vitrail import checking, commands, download, scoring
from vitrail.config import is_value, parse_overrides
from vitrail.endings import plain_endings
from vitrail.process import tune_process
from vitrail_core.errors import DivergedError, InputError, MismatchError, Preempted, RunFault

OVERRIDES = """\
Any value of the recipe can be overridden in dotted form, for example:
  --trainer.devices 8   --trainer.max_steps 40   --trainer.precision 32-true
  --optimizer.lr 5e-4   --data.batch_size 256    --seed 1
  --compile true        --wandb.project NAME     --callbacks.distillation null"""
OWN_OPTIONS = ("--help", "--json", "--out", "--attention", "--threshold", "--size", "--mirror")
AFTER_DIVERGING = (
    "The last checkpoint, if there is one, is sound. If an image or its labels are at fault, mend them and run the "
    "same command. Otherwise start a new run with a lower optimizer.lr."
)
RESUMABLE = ("demo", "reproduce", "finetune", "scale", "download")
WEIGHTS = "a hub id, a file, a folder or a run"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="vitrail", description="Reproduce the transformer papers of computer vision.", allow_abbrev=False
    )
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    listing = subparsers.add_parser("list", help="show the recipes")
    listing.add_argument("--json", action="store_true", help="print an array of objects")

    def add_run(name: str, summary: str, out: str = "the run folder") -> argparse.ArgumentParser:
        run = subparsers.add_parser(
            name,
            help=summary,
            description=summary.capitalize() + ".",
            epilog=OVERRIDES,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if out:
            run.add_argument("--out", type=Path, metavar="DIR", help=f"{out} (default: under ./runs)")
        return run

    demo = add_run("demo", "run a recipe in miniature on built-in data")
    demo.add_argument(
        "recipe", nargs="?", default=commands.DEFAULT_DEMO, metavar="RECIPE", help="a name, 'all' or 'scale'"
    )
    reproduce = add_run("reproduce", "train every stage, evaluate, and compare with the paper")
    reproduce.add_argument("recipe", metavar="RECIPE", help="a name or a YAML file")
    reproduce.add_argument("--weights", metavar="W", help=f"start from {WEIGHTS}")
    finetune = add_run("finetune", "train briefly on your own data, from published weights")
    finetune.add_argument("recipe", metavar="RECIPE", help="a name or a YAML file")
    finetune.add_argument("--weights", metavar="W", help=f"start from {WEIGHTS} instead")
    evaluate = add_run("evaluate", "score trained weights")
    evaluate.add_argument("recipe", metavar="RECIPE|RUN", help="a name, a YAML file or a run folder")
    evaluate.add_argument("--weights", metavar="W", help=WEIGHTS)
    predict = add_run("predict", "answer for images and videos, and draw the answers", "where the answers go")
    predict.add_argument("recipe", metavar="RECIPE|RUN", help="a name, a YAML file or a run folder")
    predict.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="an image, a video, or a folder of them")
    predict.add_argument("--weights", metavar="W", help=WEIGHTS)
    predict.add_argument("--attention", action="store_true", help="also draw where the network looks")
    predict.add_argument(
        "--threshold", type=float, default=0.5, help="the least score of a box, an instance or a lane (default: 0.5)"
    )
    export = add_run("export", "write a trained network as ONNX, and check it", "")
    export.add_argument("recipe", metavar="RECIPE|RUN", help="a name, a YAML file or a run folder")
    export.add_argument("--weights", metavar="W", help=WEIGHTS)
    export.add_argument("--out", type=Path, metavar="FILE.onnx", required=True, help="the file to write")
    export.add_argument("--size", type=_size, metavar="HEIGHTxWIDTH", help="of the input (default: the recipe's)")
    scale = add_run("scale", "train a grid of sizes and durations, and fit the scaling law")
    scale.add_argument("recipe", nargs="?", default="scale", metavar="RECIPE", help="a YAML file with a 'grid'")
    score = subparsers.add_parser("score", help="score a file of predictions", allow_abbrev=False)
    score.add_argument("dataset", metavar="DATASET", help=", ".join(scoring.SCORERS))
    score.add_argument(
        "predictions",
        type=Path,
        nargs="+",
        metavar="PREDICTIONS",
        help="a file or folder in the benchmark's format. For re-identification: features or runs, one or several",
    )
    score.add_argument("--out", type=Path, metavar="DIR", help="where the figures go (default: under ./runs)")
    score.add_argument("--data.val_annotations", metavar="FILE", help="the labels, if they are not in the usual place")
    score.add_argument("--model.max_detections", metavar="N", help="scored for each image and class (default: 100)")
    score.add_argument("--data.crowds", metavar="HOW", help="'ignored' as in COCO, or ordinary 'objects'")
    score.add_argument("--data.class_list", metavar="FILE", help="for ade20k: the classes, one a line")
    score.add_argument("--data.ignore", metavar="VALUE", help="for ade20k: what marks a pixel that has no class")
    score.add_argument("--model.tolerance", metavar="PX", help="for tusimple: how near a point must be (default: 20)")
    check = subparsers.add_parser("check", help="find a dataset's faults before training", allow_abbrev=False)
    check.add_argument("dataset", metavar="DATASET", help=", ".join(checking.RECIPES))
    check.add_argument("--out", type=Path, metavar="DIR", help="where the findings go (default: under ./runs)")
    fetch = subparsers.add_parser("download", help="fetch a dataset, or say where to apply", allow_abbrev=False)
    fetch.add_argument("dataset", metavar="DATASET", help=", ".join(download.DATASETS))
    fetch.add_argument("--mirror", metavar="URL", help="another address that holds the same files")
    compare = subparsers.add_parser("compare", help="set runs side by side", allow_abbrev=False)
    compare.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run folder")
    compare.add_argument("--out", type=Path, metavar="DIR", help="where the page goes (default: under ./runs)")
    for run in (reproduce, finetune, evaluate, scale, score, check, fetch):
        run.add_argument("--data.root", metavar="DIR", help="the folder as the dataset unpacks")
    return parser


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"(\d{1,9})(?:[xX×](\d{1,9}))?", text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 480x640")
    return int(sides[1]), int(sides[2] or sides[1])


def _separate(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """argparse's words and the overrides. It cannot be left to guess which words are unknown options' values."""
    own: list[str] = []
    overrides: list[str] = []
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        if word.startswith("--") and word.partition("=")[0] not in OWN_OPTIONS:
            takes_next = "=" not in word and remaining and is_value(word, remaining[0])
            overrides += [word, remaining.pop(0)] if takes_next else [word]
        else:
            own.append(word)
    return own, overrides


def _run(words: Sequence[str]) -> None:
    own, dotted = _separate(words)
    arguments = _parser().parse_args(own)
    overrides = parse_overrides(dotted) if arguments.command not in ("list", "compare") else {}
    match arguments.command:
        case "list" | "compare" if dotted:
            raise InputError(f"'{arguments.command}' has no option {dotted[0]}. See 'vitrail {arguments.command} -h'.")
        case "list":
            commands.list_recipes(arguments.json)
        case "compare":
            commands.compare(arguments.runs, arguments.out)
        case "score":
            scoring.score(arguments.dataset, arguments.predictions, overrides, arguments.out)
        case "check":
            commands.check(arguments.dataset, overrides, arguments.out)
        case "download":
            commands.download(arguments.dataset, overrides, arguments.mirror)
        case "predict":
            options = arguments.out, arguments.attention, arguments.threshold
            commands.predict(arguments.recipe, arguments.inputs, overrides, *options)
        case "export":
            commands.export(arguments.recipe, overrides, arguments.out, arguments.size)
        case name:
            getattr(commands, name)(arguments.recipe, overrides, arguments.out, shlex.join(["vitrail", *words]))


def main(words: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    again = " Run the same command to resume." * any(command in words[:1] for command in RESUMABLE)
    tune_process()
    try:
        with plain_endings():
            _run(words)
    except InputError as error:
        return _fail(f"error: {error}", 2)
    except DivergedError as error:
        return _fail(f"error: {error}\n{AFTER_DIVERGING}", 1)
    except (RunFault, MismatchError) as error:
        return _fail(f"error: {error}{again}", 1)
    except KeyboardInterrupt:
        return _fail(f"Interrupted.{again}", 1)
    except Preempted as stop:
        return _fail(f"{stop}{again}", 143)
    return 0


def _fail(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status
