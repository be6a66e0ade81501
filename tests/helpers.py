import csv
import json
import os
import signal
import struct
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import timm
import torch
from lightning import Callback
from PIL import Image
from safetensors.torch import load_file
from timm.models._hub import save_for_hf
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

REPOSITORY = Path(__file__).parents[1]
TINY_NETWORK = {"patch_size": 4, "width": 16, "depth": 2, "heads": 2, "mlp_width": 32}
TINY_RECIPE = """\
extends: deit-ti
network: {{patch_size: 4, width: 16, depth: 2, heads: 2, mlp_width: 32, distillation_token: true, drop_path: 0.3}}
optimizer: {{lr: 3e-3}}
data:
  root: {root}
  batch_size: 12
  micro_batch_size: 6
  eval_batch_size: 4
  preprocessing: {{size: 16}}
callbacks:
  token_similarity: {{class_path: callbacks.TokenSimilarity}}
trainer: {{accelerator: cpu, precision: 32-true, max_epochs: 3, log_every_n_steps: 1}}
"""


def write_shapes(root, train=16, val=7):
    """Noisy images of uneven sizes whose class is their strongest colour."""
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("val", val)):
        for channel, name in enumerate(("red", "green", "blue")):
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = rng.integers(0, 160, (*rng.integers(20, 32, 2), 3), dtype=np.uint8)
                pixels[..., channel] += 60
                Image.fromarray(pixels).save(root / split / name / f"{index}.png")
    return root


def randomised(model, noise=0.05):
    """Fresh models have zeros and ones in many places, which would hide a tensor loaded into the wrong one."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                tensor.add_(noise * (torch.rand_like(tensor) if "running_var" in name else torch.randn_like(tensor)))
    return model.eval()


def saved_by_timm(folder, architecture, labels=None, size=None, noise=0.05, **options):
    overlay = {"input_size": (3, size, size)} if size else None
    model = randomised(timm.create_model(architecture, pretrained_cfg_overlay=overlay, **options), noise)
    save_for_hf(model, folder, {"label_names": labels} if labels else None, options, safe_serialization=True)
    return model


def metrics_of(run):
    return json.loads(Path(run, "metrics.json").read_text())


def weights_of(run):
    return load_file(Path(run, "weights.safetensors"))


def history_of(run):
    """Without the speed, which no two runs share."""
    with Path(run, "history.csv").open() as file:
        return [{key: text for key, text in row.items() if "speed" not in key} for row in csv.DictReader(file)]


@contextmanager
def host_waits():
    """The names of the calls within that would make the host wait for a GPU."""
    waits = []

    class Copies(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function in (torch.Tensor.cpu, torch.Tensor.tolist):
                waits.append(function.__name__)
            return function(*args, **kwargs or {})

    class Reads(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            by_mask = function is torch.ops.aten.index.Tensor and torch.bool in (
                getattr(a, "dtype", 0) for a in args[1]
            )
            if by_mask or function.__name__.startswith(("_local_scalar_dense", "nonzero", "masked_select", "_unique")):
                waits.append(function.__name__)
            return function(*args, **kwargs or {})

    with Copies(), Reads():
        yield waits


class Interrupt(Callback):
    """Stop a stage at the step given as `size:step:how` in the environment, where the configuration cannot see it."""

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        size, step, how = os.environ.get("INTERRUPT", "0:0:").split(":")
        here = (batch.images.shape[-1], trainer.global_step) == (int(size), int(step))
        if here and batch_idx % trainer.accumulate_grad_batches == trainer.accumulate_grad_batches - 1:
            if how == "crash":
                raise ZeroDivisionError
            if trainer.global_rank == trainer.world_size - 1:
                os.kill(os.getpid(), signal.SIGTERM)


INTERRUPTIBLE = ("--callbacks.interrupt.class_path", "tests.helpers.Interrupt")


class WandbLog:
    """An offline W&B run, read back. The file format is private to W&B, so this stays in the tests."""

    BLOCK, HEADER = 32768, 7

    def __init__(self, run):
        self.files = sorted(Path(run).glob("wandb/offline-run-*/run-*.wandb"))
        self.ids, self.config, self.summary, self.rows, self.kinds = set(), {}, {}, [], set()
        for record in (record for file in self.files for record in self._records(file.read_bytes())):
            self.kinds.add(record.WhichOneof("record_type"))
            if record.HasField("run"):
                self.ids.add(record.run.run_id)
                self.config |= self._values(record.run.config.update)
            elif record.HasField("history"):
                self.rows.append(self._values(record.history.item))
            elif record.HasField("summary"):
                self.summary |= self._values(record.summary.update)

    def series(self, name):
        return [(row["trainer/global_step"], row[name]) for row in self.rows if name in row]

    @staticmethod
    def _values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    def _records(self, data):
        from wandb.proto.wandb_internal_pb2 import Record

        at, pieces = self.HEADER, b""
        while at + self.HEADER <= len(data):
            if (room := -at % self.BLOCK) < self.HEADER:
                at += room
            _, length, kind = struct.unpack_from("<IHB", data, at)
            pieces += data[at + self.HEADER : at + self.HEADER + length]
            at += self.HEADER + length
            if kind in (1, 4):  # a whole record, or its last piece
                yield Record.FromString(pieces)
                pieces = b""
