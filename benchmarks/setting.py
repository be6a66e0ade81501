"""What all rows are measured with."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.generated import WRITERS
from benchmarks.turns import Form
from vitrail.config import Config, layer
from vitrail.plan import Plan
from vitrail.recipes import load_recipe
from vitrail.stage import complete_plan
from vitrail_core.exchange import Term

USUAL_COUNTS = {"imagenet": 768, "coco": 128, "ade20k": 48, "tusimple": 48}
REPEATED_PART = re.compile(r".*(Block|Layer|Bottleneck)")


@dataclass(frozen=True)
class Setting:
    device: torch.device
    trains_in_bf16: bool
    predicts_in_bf16: bool
    batch: int
    scene_batch: int
    given: dict[str, Path]  # datasets, by name
    scratch: Path

    @property
    def scale(self) -> int:
        """How many times a CPU's work a round has."""
        return 1 if self.device.type == "cpu" else 16

    def dataset(self, name: str) -> Path:
        return self.given.get(name) or self.generated(name, USUAL_COUNTS[name])

    def generated(self, name: str, count: int) -> Path:
        if not (root := self.scratch / f"{name}-{count}").exists():
            WRITERS[name](root, count)
        return root

    def bf16(self, training: bool) -> bool:
        return self.trains_in_bf16 if training else self.predicts_in_bf16

    def tolerance(self, training: bool) -> float:
        """Training rows answer for a probe in fp32 on the CPU. Others may answer from what is timed."""
        return 1e-4 if training or (self.device.type == "cpu" and not self.predicts_in_bf16) else 5e-2

    def autocast(self, training: bool) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16(training))

    def placed(self, tensors: Any, form: Form) -> Any:
        """A model or its pixels, on the device."""
        layout = torch.contiguous_format if form is Form.SHIPPED else torch.channels_last
        return tensors.to(self.device, memory_format=layout)

    def peer(self, model: Any, form: Form, training: bool, sizes_vary: bool = False, in_parts: bool = False) -> Any:
        """`in_parts` compiles only the repeated parts: Inductor cannot train a whole detector on varying sizes."""
        model = self.placed(model, form).train(training)
        torch.backends.cudnn.benchmark = form is not Form.SHIPPED and not sizes_vary
        if form is Form.COMPILED:
            torch._dynamo.config.recompile_limit, torch._inductor.config.freezing = 64, not training
            for part in _repeated_parts(model) if in_parts else [model]:
                part.compile(dynamic=sizes_vary)
        return model


def _repeated_parts(model: nn.Module) -> list[nn.Module]:
    if REPEATED_PART.fullmatch(type(model).__name__):
        return [model]
    return [part for child in model.children() for part in _repeated_parts(child)]


def recipe_stage(name: str, root: Path, overrides: Config) -> Config:
    """Our side is always built from the recipe that users run."""
    data = {"root": str(root), "num_workers": 0}
    return complete_plan(Plan.of(load_recipe(name), layer({"data": data}, overrides))).first


def adamw(model: nn.Module, form: Form) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return torch.optim.AdamW(trained, 1e-5, fused=None if form is Form.SHIPPED else True)


def total(terms: dict[str, Term]) -> Tensor:
    return torch.stack([term.weight * term.value for term in terms.values()]).sum()
