"""Our side of the detection and segmentation rows, from the image files onwards, and what the peers share with it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.utils.data._utils.pin_memory import pin_memory

from benchmarks.classifiers import saved
from benchmarks.contest import Contest
from benchmarks.setting import Setting, adamw, recipe_stage, total
from benchmarks.turns import Form, Turns
from datamodules import Loading
from datamodules.samplers import EvalOrder, TrainOrder
from datamodules.transforms.views import View
from vitrail.building import build
from vitrail.config import Config
from vitrail.stage import Stage
from vitrail_core.compiling import compile_network
from vitrail_core.weights import load_exactly, read_weights

Load = Callable[[list[TrainOrder]], Iterable[Any]]
"""A step's micro-batches, as a loader would leave them on the host."""


@dataclass(frozen=True)
class Match:
    """A recipe on a dataset, against its `twin` in transformers, whose random weights it takes."""

    recipe: str
    root: Path
    changes: Config  # of the data
    training: bool
    setting: Setting
    twin: Callable[[], Any]
    answer: Callable[[Any], Tensor]  # from either side's outputs

    @property
    def config(self) -> Config:
        return recipe_stage(self.recipe, self.root, {"data": {"batch_size": self.setting.scene_batch} | self.changes})

    @property
    def predicted_a_round(self) -> int:
        return 3 * self.setting.scale

    def data(self, **changes: Any) -> Any:
        return build("data", self.config["data"] | changes, Loading)  # type: ignore[type-abstract]

    def contest(self, theirs: Callable[[Match, Any, Form, Turns], None]) -> Contest:
        images = self.config["data"]["batch_size"] if self.training else self.predicted_a_round
        contender, bf16 = partial(self._contend, theirs), self.setting.bf16(self.training)
        return Contest("transformers", images, contender, bf16=bf16, more_rounds=2)

    def _contend(self, theirs: Callable[[Match, Any, Form, Turns], None], form: Form, turns: Turns) -> None:
        model, probe = self.twin(), torch.randn(1, 3, 256, 320)
        if form is Form.OURS:
            stage = Stage.build("train", self.config)
            load_exactly(stage.task.network, read_weights(saved(model, self.setting)))
            model = stage.task.network
        with torch.no_grad():
            turns.answer = self.answer(model.eval()(probe))
        if form is not Form.OURS:
            theirs(self, model, form, turns)
            return
        stage.task.to(self.setting.device).train(self.training)
        if turns.compiles_ours:
            compile_network(stage.task.network, stage.data.facts.preprocessing, frozen=not self.training)
        (_our_steps if self.training else _our_predictions)(self, stage, turns)

    def take_steps(
        self, load: Load, loss: Callable[[Any], Tensor], model: nn.Module, data: Loading, turns: Turns
    ) -> None:
        """Each round is a new step, so its shapes are new too. Loading is timed only where it needs the same cores."""
        order, plan, optimizer = data.order(), data.plan(1), adamw(model, turns.form)

        def batches(step: int) -> Iterable[Any]:
            lazy = load([TrainOrder(step, order[step], plan, slots) for slots in plan.slots(0)])
            return lazy if self.setting.device.type == "cpu" else pin_memory(list(lazy))

        for step in turns.prepared(batches):
            for batch in step:
                with self.setting.autocast(training=True):
                    value = loss(batch)
                value.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()

    def predict(self, answer: Callable[[int], object], data: Loading, turns: Turns) -> None:
        for turn in turns:
            with torch.no_grad(), self.setting.autocast(training=False):
                for index in range(turn * self.predicted_a_round, (turn + 1) * self.predicted_a_round):
                    answer(index % data.eval_count)


def by_pillow(path: Path | str, view: View) -> Image.Image:
    """transformers ships no augmentation, so Pillow makes its views, as in the papers' own code."""
    image, (flip, scaled, (top, left, height, width), shape) = Image.open(path).convert("RGB"), view
    image = (ImageOps.mirror(image) if flip else image).resize(scaled[::-1], Image.Resampling.BILINEAR)
    return image.crop((left, top, left + width, top + height)).resize(shape[::-1], Image.Resampling.BILINEAR)


def _our_steps(match: Match, stage: Any, turns: Turns) -> None:
    make = stage.data.train_batch_maker()

    def loss(raw: Any) -> Tensor:
        return total(stage.task.loss_terms(stage.data.finished(raw, match.setting.device))[0])

    match.take_steps(partial(map, make), loss, stage.task, stage.data, turns)


def _our_predictions(match: Match, stage: Any, turns: Turns) -> None:
    make = stage.data.eval_batch_maker()

    def answer(index: int) -> None:
        stage.task.answers(stage.data.finished(make(EvalOrder(np.array([index]), True)), match.setting.device))

    match.predict(answer, stage.data, turns)
