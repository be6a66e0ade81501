"""One process for each device.

Lightning's own launcher kills all processes as soon as one fails, which loses the message and the exit status.
"""

import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

from vitrail.config import Config
from vitrail.endings import OUTSIDE_TRAINING, plain_endings
from vitrail.process import long_imports, tune_process
from vitrail_core.errors import InputError, Preempted, RunFault
from vitrail_core.files import replacing

EXPECTED = (InputError, RunFault, Preempted, KeyboardInterrupt)
AUTOMATIC = ("auto", -1, "-1")
SECONDS_TO_FOLLOW = 15  # for the other processes to close their logs after one has failed


def is_first_process() -> bool:
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def is_our_process() -> bool:
    """Whether `launch` started this process, and not the user, torchrun or SLURM."""
    return multiprocessing.parent_process() is not None


def cluster_layout(trainer: Config) -> Config:
    """The trainer's devices and nodes, if torchrun or SLURM has started the processes. Otherwise nothing."""
    if is_our_process():
        return {}
    if "LOCAL_WORLD_SIZE" in os.environ:
        here = int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = int(os.environ["WORLD_SIZE"]) // here
    elif (tasks := slurm_tasks()) > 1:
        here = tasks // (nodes := int(os.environ.get("SLURM_NNODES", 1)))
    else:
        return {}
    if trainer.get("devices", "auto") in AUTOMATIC:
        return {"devices": here, "num_nodes": nodes}
    if (asked := local_processes(trainer)) != here:
        raise InputError(f"trainer.devices is {asked}, but each node was given {here} process(es). Leave it out.")
    return {"num_nodes": nodes}


def slurm_tasks() -> int:
    """That srun has started. A batch script or a shell in an allocation sees the job's count, though it runs once."""
    outside_a_step = "SLURM_SUBMIT_DIR" in os.environ and "SLURM_STEP_NUM_TASKS" not in os.environ
    return 1 if outside_a_step else int(os.environ.get("SLURM_STEP_NUM_TASKS", os.environ.get("SLURM_NTASKS", 1)))


def local_processes(trainer: Config) -> int:
    devices = trainer.get("devices", "auto")
    if devices in AUTOMATIC:
        with long_imports():
            import torch

        return max(torch.cuda.device_count(), 1) if trainer.get("accelerator") != "cpu" else 1
    if isinstance(devices, str):
        return int(devices) if devices.isdecimal() else len(devices.strip(",").split(","))
    if isinstance(devices, list | int) and (count := len(devices) if isinstance(devices, list) else devices) > 0:
        return count
    raise InputError(f"trainer.devices should be a count from 1, a list of indices or 'auto', not {devices!r}.")


def launch(work: Callable[[], None], trainer: Config) -> None:
    """Run `work` once for each local device, and raise the first cause of failure."""
    already_launched = "LOCAL_RANK" in os.environ or slurm_tasks() > 1
    if already_launched or (count := local_processes(trainer)) == 1:
        work()
        return
    # Causes come through files. A pipe could fill up, and leave half of one behind a process that is then killed.
    with TemporaryDirectory(prefix="vitrail-") as reports:
        statuses = _run_processes(work, count, trainer.get("num_nodes", 1), Path(reports))
        causes = [pickle.loads(file.read_bytes()) for file in sorted(Path(reports).glob("[!.]*"), key=os.path.getmtime)]
    _raise_the_first_cause(causes, statuses)


def _run_processes(work: Callable[[], None], count: int, nodes: int, reports: Path) -> list[int | None]:
    """Their exit statuses when the first failed, or else at the end."""
    context, environment = multiprocessing.get_context("spawn"), _shared_environment(count, nodes)
    processes = [context.Process(target=_rank, args=(work, rank, count, environment, reports)) for rank in range(count)]

    def pass_on(*_: object) -> None:
        for process in processes:
            if process.is_alive():
                process.terminate()

    previous = {}
    try:
        for process in processes:
            process.start()
        previous = {number: signal.signal(number, pass_on) for number in (signal.SIGTERM, signal.SIGINT)}
        _wait_for_the_end_or_a_failure(processes, reports)
    finally:
        statuses, deadline = [process.exitcode for process in processes], time.monotonic() + SECONDS_TO_FOLLOW
        for process in (process for process in processes if process.pid):
            process.join(max(deadline - time.monotonic(), 0) if previous else 0)
            process.kill()
            process.join()
        for number, handler in previous.items():
            signal.signal(number, handler)
    return statuses


def _raise_the_first_cause(causes: list[BaseException], statuses: list[int | None]) -> None:
    """The other processes only report that their peer has gone."""
    for cause in (cause for cause in causes if isinstance(cause, EXPECTED)):
        raise cause
    if -signal.SIGTERM in statuses:
        raise Preempted(OUTSIDE_TRAINING)
    for rank, status in enumerate(statuses):
        if status is not None and status < 0:
            hint = " That often means that memory ran out." * (status == -signal.SIGKILL)
            raise RunFault(f"Process {rank} died of {signal.Signals(-status).name}.{hint}")
    if causes:
        raise causes[0]
    if any(statuses):
        raise RunFault(f"A process failed, and could not record why: is {gettempdir()} full? Statuses: {statuses}.")


def _wait_for_the_end_or_a_failure(processes: list[Any], reports: Path) -> None:
    """A process that has reported may be slow to exit: NCCL waits for its peers."""
    while not (any(process.exitcode for process in processes) or any(reports.glob("[!.]*"))):
        if not (running := [process.sentinel for process in processes if process.exitcode is None]):
            return
        wait(running, timeout=1)  # a dead process's loader workers can keep its sentinel open


def _shared_environment(count: int, nodes: int) -> dict[str, str]:
    """Defaults, which the user's own variables beat."""
    cores = os.process_cpu_count() or 1
    environment = {"OMP_NUM_THREADS": str(max(cores // count, 1))}
    if nodes == 1:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
        if sys.platform == "linux":
            environment["GLOO_SOCKET_IFNAME"] = "lo"
    return environment


def _rank(work: Callable[[], None], rank: int, count: int, environment: dict[str, str], reports: Path) -> None:
    os.environ.update(environment | os.environ)
    os.environ.update(LOCAL_RANK=str(rank), RANK=str(int(os.environ.get("NODE_RANK", 0)) * count + rank))
    tune_process()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        with plain_endings():
            work()
    except (Exception, Preempted, KeyboardInterrupt) as error:
        report = RuntimeError(f"Process {rank} failed:\n{traceback.format_exc()[-6000:]}")
        with replacing(reports / str(rank)) as draft:
            draft.write_bytes(pickle.dumps(error if isinstance(error, EXPECTED) else report))
        sys.exit(1)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
