"""A contender in a process of its own, so that its memory and its allocator are its own too."""

import ctypes
import itertools
import multiprocessing
import re
import time
from collections.abc import Callable, Iterator
from enum import Enum
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from torch._dynamo.utils import counters

from benchmarks.products import ProductCount
from vitrail.process import keep_freed_memory

IMPORTED_ONCE = ["benchmarks.rows", "transformers.modeling_utils", "torch._inductor.compile_fx"]


class Form(Enum):
    OURS = "Vitrail"
    OURS_COMPILED = "Vitrail with --compile"
    SHIPPED = "as shipped"
    TUNED = "tuned"
    COMPILED = "compiled"  # and tuned


class Report(NamedTuple):
    seconds: float
    peak_bytes: int
    operations: int  # in matrix products and convolutions; counted in our warm-up
    answer: Any
    compiled: bool  # something, during this turn


class Turns:
    """A contender does one round's work for each number that this yields. Equal numbers mean equal inputs.

    What it leaves in `answer` is compared with the other contenders' after each round.
    """

    def __init__(self, pipe: Connection, form: Form) -> None:
        self.pipe, self.compiles_ours = pipe, form is Form.OURS_COMPILED
        self.form = Form.OURS if self.compiles_ours else form
        self.answer: Any = None

    def __iter__(self) -> Iterator[int]:
        return self.prepared(lambda number: number)

    def prepared[T](self, prepare: Callable[[int], T]) -> Iterator[T]:
        """Each number becomes a round's inputs before the clock starts."""
        _return_free_memory()
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh, without what setting up took
        counting = self.form is Form.OURS and not self.compiles_ours
        for turn in itertools.count():
            inputs, graphs, count, started = (
                prepare(self.pipe.recv()),
                _graphs(),
                ProductCount(counting and not turn),
                now(),
            )
            with count:
                yield inputs
            seconds = now() - started
            answer = self.answer.detach().float().cpu().numpy() if torch.is_tensor(self.answer) else self.answer
            if (memory := psutil.virtual_memory()).available < memory.total / 2:
                _return_free_memory()
            if not turn:  # others may be warming up on this GPU
                torch.cuda.empty_cache()
            self.pipe.send(Report(seconds, _peak_bytes(), count.operations, answer, _graphs() > graphs))


Contender = Callable[[Form, Turns], None]


class Apart:
    def __init__(self, contender: Contender, form: Form) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(IMPORTED_ONCE)
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(contender, form, theirs))
        self.process.start()
        theirs.close()

    def warm_up(self) -> Report:
        return self.take_turn(0)

    def take_turn(self, number: int) -> Report:
        self.pipe.send(number)
        return self.pipe.recv()

    def end(self) -> None:
        if self.process.is_alive():
            process = psutil.Process(self.process.pid)
            for each in (*process.children(recursive=True), process):
                each.kill()
        self.process.join()


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _serve(contender: Contender, form: Form, pipe: Connection) -> None:
    if form is not Form.SHIPPED:  # our commands do this, so a peer at its best may too
        keep_freed_memory()
    torch.manual_seed(0)
    turns = Turns(pipe, form)
    contender(turns.form, turns)


def _graphs() -> int:
    return counters["stats"]["unique_graphs"]


def _return_free_memory() -> None:
    ctypes.CDLL(None).malloc_trim(0)
    torch.cuda.empty_cache()


def _peak_bytes() -> int:
    """Allocated on the GPU, or else resident, libraries included."""
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
