"""Any number of processes, and processes that torchrun or SLURM starts. All are on this machine's loopback."""

import json
import shutil
import socket
from functools import partial
from pathlib import Path

import pytest

from tests.faults.jobs import SABOTAGED, assert_same_run, ended, left_behind, start
from tests.helpers import WandbLog, metrics_of
from tests.tasks import TASKS
from vitrail.cli import main
from vitrail.launch import launch

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def evaluate_each(commands, processes):
    for name, words in commands.items():
        assert main([*map(str, words), "--trainer.devices", str(processes), "--out", f"{name}-{processes}"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("processes", [2, 3])
def test_every_tasks_figures_are_those_of_one_process(run_of, processes):
    """No set divides evenly, and the small ones have one image, or one batch of re-identification's."""
    commands = {}
    for name, task in TASKS.items():
        words = ("evaluate", run_of(task), "--trainer.accelerator", "cpu", "--data.eval_batch_size")
        commands[name] = (*words, 5 if name in ("classes", "identities") else 1)
        # A hold-out this small is one image, or one of each class.
        few = ("--data.root", without_validation(task, run_of), "--data.hold_out.share", 1e-6)
        commands[f"{name}-few"] = (*words, 64, *few)
    evaluate_each(commands, 1)
    launch(partial(evaluate_each, commands, processes), {"devices": processes})
    for name in commands:
        assert metrics_of(f"{name}-{processes}") == metrics_of(f"{name}-1") != {}
        for answers in Path(f"{name}-1").glob("*.[cj]s*"):
            if answers.name != "run.json":
                assert Path(f"{name}-{processes}", answers.name).read_bytes() == answers.read_bytes()
        setup = json.loads(Path(f"{name}-{processes}/run.json").read_text())["stages"]["train"]["setup"]
        assert setup["processes"] == processes
        assert setup["eval_images"] <= 3 or name == "identities-few" or not name.endswith("few")


def without_validation(task, run_of):

    unwanted = shutil.ignore_patterns("*val*", "*test*", "*query*", "blue")
    return shutil.copytree(run_of(task).with_name("data"), task.name, ignore=unwanted)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def on_two_nodes(starter, *words, **variables):
    port = free_port()
    if starter == "torchrun":
        torchrun = ("-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}")
        jobs = [
            start(*words, launcher=(*torchrun, f"--node-rank={node}"), **LOOPBACK, **variables) for node in range(2)
        ]
    else:  # the variables that srun sets
        variables |= {"SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_NTASKS_PER_NODE": "1", "SLURM_LOCALID": "0"}
        variables |= {"SLURM_JOB_NAME": "interactive", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        jobs = [
            start(*words, SLURM_PROCID=str(node), SLURM_NODEID=str(node), **LOOPBACK, **variables) for node in range(2)
        ]
    outcomes = list(map(ended, jobs))
    assert left_behind() == []
    return outcomes


@pytest.mark.slow
@pytest.mark.parametrize("starter", ["torchrun", "slurm"])
def test_two_nodes_train_resume_and_evaluate_in_one_folder_and_one_wandb_run(cli, tiny, starter):
    words = ("reproduce", tiny, *SABOTAGED)
    for node in on_two_nodes(starter, *words, FAULT="term:5"):
        assert "step 6, which is saved" in node.err
    first, second = on_two_nodes(starter, *words)
    assert (first.status, second.status, second.out) == (0, 0, ""), first.err + second.err
    assert "Resuming 'train': 48 images, 3 classes, 32-true on 2 × cpu" in first.out
    [folder] = Path("runs").iterdir()
    assert len(WandbLog(folder).ids) == 1
    assert [step for step, _ in WandbLog(folder).series("train/loss")] == list(range(1, 13))
    cli(*words, "--trainer.devices", 2, "--out", "one node")
    assert_same_run(folder, "one node")
    assert [node.status for node in on_two_nodes(starter, "evaluate", folder, "--trainer.accelerator", "cpu")] == [0, 0]
    [scored] = set(Path("runs").iterdir()) - {folder}
    assert metrics_of(scored) == metrics_of(folder)
