"""A teacher's answers on disk, for a later run that sees the same batches."""

import uuid
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from vitrail_core.errors import InputError, one_line
from vitrail_core.files import read_bytes, replacing

STEPS_A_FILE = 100


class AnswerStore:
    """An answer is found by the digest of its micro-batch's pixels, so it cannot be taken for another's.

    Only one stretch of steps is in memory. Each writer has files of its own, so runs and processes can share a folder.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.reused = self.made = 0
        self._stretch: Path | None = None
        self._stored: dict[str, Tensor] = {}
        self._new: dict[str, Tensor] = {}  # on the device, so that a step does not wait for it

    def answer(self, step: int, digest: str, device: torch.device, make: Callable[[], Tensor]) -> Tensor:
        if (stretch := self.folder / f"steps-{step - step % STEPS_A_FILE}") != self._stretch:
            self.save()
            self._stretch, self._stored = stretch, _read(stretch)
        if digest in self._stored:
            self.reused += 1
            return self._stored[digest].to(device, non_blocking=True)
        self.made += 1
        return self._new.setdefault(digest, make())

    def save(self) -> None:
        if self._stretch and self._new:
            with replacing(self._stretch / f"{uuid.uuid4().hex}.safetensors") as draft:
                draft.write_bytes(save({digest: answer.cpu() for digest, answer in self._new.items()}))
            self._new.clear()


def _read(stretch: Path) -> dict[str, Tensor]:
    answers: dict[str, Tensor] = {}
    for path in sorted(stretch.glob("[!.]*.safetensors")):
        try:
            answers |= load(read_bytes(path))
        except SafetensorError as error:
            raise InputError(
                f"The stored answers in {path} are damaged: {one_line(error)}. Remove the file, and the teacher gives "
                "them again."
            ) from None
    return answers
