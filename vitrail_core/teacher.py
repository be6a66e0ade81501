"""A trained classifier, frozen and made to answer in a student's terms."""

from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vitrail_core.classes import columns_of
from vitrail_core.digests import digest_of
from vitrail_core.errors import InputError
from vitrail_core.exchange import DatasetFacts
from vitrail_core.folding import fold_batch_norms
from vitrail_core.packing import pack_convolutions
from vitrail_core.preprocessing import Preprocessing
from vitrail_core.weights import Weights, build_network

CPU_CHUNK_PIXELS = 8 * 224 * 224  # more than this at once falls out of a CPU's caches


class Teacher(nn.Module):
    """Takes images normalised for the student, and returns logits in the student's columns."""

    scale: Tensor
    shift: Tensor
    columns: Tensor

    def __init__(self, weights: Weights, student: DatasetFacts) -> None:
        super().__init__()
        own, theirs = weights.preprocessing, student.preprocessing
        if not isinstance(own, Preprocessing) or not weights.classes:
            raise InputError(
                f"{weights.source} cannot teach: a teacher needs a classification head and its preprocessing. "
                "Give a run, a hub id, or a folder with the model's configuration files."
            )
        columns = columns_of(
            student.classes, weights.classes, names_of="The dataset", classes_of=f"the teacher {weights.source}"
        )
        self.register_buffer("columns", torch.tensor(columns))
        mean, std, student_mean, student_std = torch.tensor([own.mean, own.std, theirs.mean, theirs.std])[
            ..., None, None
        ]
        self.register_buffer("scale", student_std / std)  # [3, 1, 1]
        self.register_buffer("shift", (student_mean - mean) / std)
        self.size = own.size
        described = weights.class_path, weights.arguments, own, theirs.mean, theirs.std, columns
        self.digest = digest_of(*described, *chain(*sorted(weights.tensors.items())))  # of all that its answers rest on
        self.half_dtype: torch.dtype | None = None
        probe = torch.randn(1, 3, own.size, own.size, generator=torch.Generator().manual_seed(0))
        self.network = fold_batch_norms(build_network(weights), probe).requires_grad_(False)
        pack_convolutions(self.network)

    def prepare(self, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        """Move to `device`, and cast once the weights that autocast to `dtype` would cast at every step."""
        self.half_dtype = dtype if dtype.itemsize == 2 else None
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for module in self.modules():
            if self.half_dtype and isinstance(module, nn.Conv2d | nn.Linear):
                module.to(dtype)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """[B, 3, S, S] → [B, the student's K]"""
        chunk = max(CPU_CHUNK_PIXELS // self.size**2, 1) if images.is_cpu else len(images)
        with torch.autocast(images.device.type, self.half_dtype, enabled=self.half_dtype is not None):
            logits = torch.cat([self._logits(part) for part in images.float().split(chunk)])
        return logits.index_select(1, self.columns)

    def _logits(self, images: Tensor) -> Tensor:
        images = torch.addcmul(self.shift, images, self.scale)
        if images.shape[-1] != self.size:
            images = F.interpolate(images, (self.size, self.size), mode="bilinear", antialias=True)
        logits: Tensor = self.network(images.contiguous(memory_format=torch.channels_last)).logits
        return logits
