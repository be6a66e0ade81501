"""Real jobs in processes of their own, and the faults that are put into them."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from lightning import Callback
from torch.testing import assert_close

from callbacks import Checkpoints
from tests.helpers import REPOSITORY, history_of, metrics_of, weights_of
from vitrail_core.exchange import Term

SABOTAGED = ("--callbacks.sabotage.class_path", "tests.faults.jobs.Sabotage")


class Sabotage(Callback):
    """`FAULT=what:step[:stage]` strikes the last process in that step, where the configuration cannot see it."""

    def due(self, trainer):
        what, step, stage, *_ = [*os.environ.get("FAULT", ":-1").split(":"), ""]
        here = next(each.path.stem for each in trainer.callbacks if isinstance(each, Checkpoints))
        last = trainer.global_rank == trainer.world_size - 1
        return what if int(step) == trainer.global_step and stage in ("", here) and (last or what == "disk") else None

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        match self.due(trainer):
            case "term":
                os.kill(os.getpid(), signal.SIGTERM)
            case "term-all" | "int-all" | "kill-all" as what:
                # From outside, as a scheduler does: a loader worker obeys its own parent.
                order = f"kill -s {what[:-4].upper()} -- -{os.getpgid(0)}"
                subprocess.run(["bash", "-c", order], check=True, start_new_session=True)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "worker":
                for worker in psutil.Process().children():
                    if "wandb" not in worker.name():
                        worker.kill()
                time.sleep(1)
            case "wandb":  # and then a SIGTERM
                for service in psutil.Process().children():
                    if "wandb" in service.name():
                        service.suspend()
                os.kill(os.getpid(), signal.SIGTERM)
            case "disk":  # as a quota does, it fails every write past that size
                resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))

    def on_validation_batch_start(self, trainer, pl_module, batch, batch_idx, dataloader_idx=0):
        if os.environ.get("FAULT") == "scoring:-1" and trainer.state.fn != "fit" and not trainer.is_global_zero:
            os.kill(os.getpid(), signal.SIGTERM)

    def setup(self, trainer, pl_module, stage):
        self.trainer = trainer

    def revise_loss(self, terms, batch, output):
        if self.due(self.trainer) == "nan":
            return terms | {"labels": Term(terms["labels"].value * float("nan"))}
        return terms


class Ended(NamedTuple):
    status: int
    out: str
    err: str


def start(*words, launcher=(), **variables):
    """In a process group of its own, with one thread a process."""
    marked = {"PYTHONPATH": str(REPOSITORY), "OMP_NUM_THREADS": "1", "JOB": str(Path.cwd())}
    return subprocess.Popen(
        [sys.executable, *launcher, REPOSITORY / "run.py", *map(str, words)],
        env=os.environ | marked | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def ended(job, seconds=120):
    try:
        out, err = job.communicate(timeout=seconds)
    finally:
        if job.poll() is None:
            os.killpg(job.pid, signal.SIGKILL)
    return Ended(job.returncode, out, err)


def run(*words, expect=0, seconds=120, **variables):
    """To its end, after which none of its processes may be left."""
    outcome = ended(start(*words, **variables), seconds)
    assert outcome.status == expect, outcome.err
    assert left_behind() == []
    return outcome


def left_behind(seconds=10):
    deadline = time.monotonic() + seconds
    while True:
        left = [
            each.info["cmdline"]
            for each in psutil.process_iter(["environ", "cmdline"])
            if (each.info["environ"] or {}).get("JOB") == str(Path.cwd())
        ]
        if not left or time.monotonic() > deadline:
            return left
        time.sleep(0.2)


def assert_resumes_exactly(cli, monkeypatch, words, fault):
    cli(*words, "--out", "whole")
    monkeypatch.setenv("FAULT", fault)
    cli(*words, "--out", "run", expect=143)
    monkeypatch.delenv("FAULT")
    cli(*words, "--out", "run")
    assert_same_run("run", "whole")


def assert_same_run(actual, expected):
    assert_close(weights_of(actual), weights_of(expected), atol=0, rtol=0)
    assert history_of(actual) == history_of(expected)
    assert metrics_of(actual) == metrics_of(expected)
