"""Each task's commands and its Python predictor, from typing them to their end, on few images and on many."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.setting import Setting
from benchmarks.tasks import TASKS
from vitrail.config import to_yaml
from vitrail.plan import Plan
from vitrail.stage import Stage, complete_plan
from vitrail_core.files import write_text
from vitrail_core.weights import save_weights

COLUMNS = ("Recipe", "Images", "`reproduce`", "`evaluate`", "`predict`", "`score`", "`check`", "Python")
RUN = str(Path(__file__).parents[1] / "run.py")
IN_PYTHON = """\
import sys, time
from pathlib import Path
started = time.perf_counter()
import vitrail
predict, images = vitrail.load(sys.argv[1]), sorted(Path(sys.argv[2]).rglob("*.jpg"))
for some in (images[: int(sys.argv[3])], images[int(sys.argv[3]) :]):
    predict(some)
    print(time.perf_counter() - started)
"""


def command_cells(name: str, setting: Setting) -> list[str]:
    """Seconds. `reproduce` takes one step from random weights, scores, and writes its report."""
    task, folder = TASKS[name], Path(mkdtemp(dir=setting.scratch))
    counts = task.few, task.many * setting.scale
    recipe, roots = task.recipe_on(setting, task.few), [setting.generated(task.dataset, count) for count in counts]
    stage = Stage.build("train", complete_plan(Plan.of(recipe, {})).first)
    save_weights(stage.weights(), weights := folder / "weights.safetensors")
    write_text(folder / "recipe.yaml", to_yaml(recipe | {"weights": str(weights)}))

    def python(*words: object) -> str:
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    def timed(*words: object) -> float:
        started = time.perf_counter()
        python(RUN, *words)
        return time.perf_counter() - started

    def predictions(root: Path) -> Path:
        """`evaluate` keeps no semantic masks, so there the labels stand in."""
        return root / "annotations/validation" if name == "semantic" else folder / root.name / stage.task.PREDICTIONS

    seconds = [
        [timed("reproduce", "recipe.yaml", "--trainer.max_steps", 1, "--trainer.devices", 1, "--out", "run")],
        [timed("evaluate", "run", "--data.root", root, "--out", root.name) for root in roots],
        [timed("predict", "run", root / task.images, "--out", f"found-{root.name}") for root in roots],
        [
            timed("score", task.dataset, predictions(root), "--data.root", root)
            for root in roots * (task.dataset != "imagenet")
        ],
        [timed("check", task.dataset, "--data.root", root, "--out", f"checked-{root.name}") for root in roots],
        list(map(float, python("-c", IN_PYTHON, "run", roots[1] / task.images, task.few).split())),
    ]
    times = (" / ".join(f"{each:.1f}" for each in own) or "–" for own in seconds)
    return [f"`{task.recipe}`", " / ".join(map(str, counts)), *times]
