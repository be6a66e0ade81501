"""DeiT's distillation."""

from pathlib import Path
from typing import Literal

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from vitrail_core.answer_store import AnswerStore
from vitrail_core.compiling import compile_frozen
from vitrail_core.digests import digest_of
from vitrail_core.errors import InputError, Preempted, require
from vitrail_core.exchange import ClassLogits, ClassTrainBatch, DatasetFacts, Term
from vitrail_core.logs import log_values
from vitrail_core.losses import hard_distillation, soft_distillation
from vitrail_core.teacher import Teacher
from vitrail_core.weights import read_weights


class Distillation(Callback):
    """loss = (1 − α)·labels + α·distillation, where the student's last head learns from the teacher.

    That is the distillation head if there is one, or else the class head. `teacher` is a hub id, a folder
    or a run. It lives here and not in the module, which keeps it out of the optimiser and the checkpoints.

    Its answers are kept in the folder `store`, if that is given. A run that sees the same batches reads them there.
    """

    def __init__(
        self,
        teacher: str,
        facts: DatasetFacts,
        kind: Literal["hard", "soft"] = "hard",
        alpha: float = 0.5,
        temperature: float = 1.0,
        compile: bool = False,
        store: str | None = None,
    ) -> None:
        require(0 <= alpha <= 1, "alpha must be from 0 to 1")
        require(temperature > 0, "temperature must be positive")
        self.kind, self.alpha, self.temperature, self.compile = kind, alpha, temperature, compile
        self.store_folder = _usable_folder(store) if store else None
        self.store: AnswerStore | None = None
        self.teacher = Teacher(read_weights(teacher), facts)
        if compile:
            compile_frozen(self.teacher.network)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        dtype = {"bf16": torch.bfloat16, "16": torch.float16}.get(trainer.precision.partition("-")[0], torch.float32)
        self.teacher.prepare(pl_module.device, dtype)
        self.trainer = trainer
        if self.store_folder:
            digest = digest_of(self.teacher.digest, trainer.precision, pl_module.device.type, self.compile)
            self.store = AnswerStore(self.store_folder / f"{self.kind}-{digest}")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.store:
            self.store.save()
            log_values(
                trainer, {"speed/stored_answers": self.store.reused / max(self.store.reused + self.store.made, 1)}
            )

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self.store and isinstance(exception, Preempted):  # the resumed run does not come back to these steps
            self.store.save()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.teacher.cpu()

    def answers(self, batch: ClassTrainBatch) -> Tensor:
        """The teacher's [B] decisions or, for soft distillation, its [B, K] logits."""

        def ask() -> Tensor:
            logits = self.teacher(batch.images)
            return logits.argmax(-1).int() if self.kind == "hard" else logits

        if not (self.store and batch.digest):
            return ask()
        return self.store.answer(self.trainer.global_step, batch.digest, batch.images.device, ask)

    def revise_loss(self, terms: dict[str, Term], batch: ClassTrainBatch, output: ClassLogits) -> dict[str, Term]:
        student, teacher = output.heads[-1], self.answers(batch)
        if self.kind == "hard":
            loss = hard_distillation(student, teacher)
        else:
            loss = soft_distillation(student, teacher, self.temperature)
        others = {name: term for name, term in terms.items() if name != "second_head"}
        return others | {"labels": Term(terms["labels"].value, 1 - self.alpha), "distillation": Term(loss, self.alpha)}


def _usable_folder(name: str) -> Path:
    try:
        (folder := Path(name)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot keep the teacher's answers in {name}: {error.strerror}.") from None
    return folder
