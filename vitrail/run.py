"""A run in progress: its folder, its logs, and the trainers that work in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning import Callback, Trainer

from callbacks import Checkpoints, Progress, PseudoLabels
from vitrail.commands import Job
from vitrail.config import Config
from vitrail.history import History
from vitrail.launch import is_first_process
from vitrail.plan import Plan
from vitrail.report.deviations import deviations
from vitrail.report.page import write_report
from vitrail.report.results import result_rows
from vitrail.report.terminal import say, show_results
from vitrail.run_folder import HISTORY, PER_CLASS, WEIGHTS, RunFolder, RunState, StageResult
from vitrail.run_log import RunLog
from vitrail.stage import Stage, complete_plan
from vitrail.tracking import wandb_run
from vitrail.trainers import FULL_PRECISION, evaluation_options, in_micro_batches, make_trainer
from vitrail_core.errors import Preempted
from vitrail_core.files import write_json
from vitrail_core.weights import save_weights


class Run:
    """Every process has one. Only the first writes, and only it has a `log`."""

    def __init__(self, job: Job, plan: Plan, stages: list[Stage], left_out: dict[str, str] | None = None) -> None:
        self.job, self.plan, self.folder = job, plan, RunFolder(job.folder)
        self.log: RunLog | None = None
        self.main = next(stage for stage in stages if stage.name == plan.main)
        self.setups = {stage.name: stage.setup(training=job.kind == "reproduce") for stage in stages}
        epochs = {name: setup["steps_per_epoch"] for name, setup in self.setups.items() if "steps_per_epoch" in setup}
        self.state = RunState(self.main.data.facts.classes, epochs, job.command_line)
        if self.folder.started:
            self.state = self.folder.resume(complete_plan(self.folder.stored_plan(job.kind)), plan, self.state)
        self.state.warnings = list(
            dict.fromkeys(line for stage in stages for line in stage.warnings(self.setups[stage.name]))
        )
        reasons = (left_out or {}) | {name: result.setup.get("left_out") for name, result in self.state.stages.items()}
        self.state.warnings += [_left_out(name, reason) for name, reason in reasons.items() if reason]

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Open the folder and the logs. If the block ends normally, report and mark the run as finished."""
        if not is_first_process():
            yield
            return
        with self.folder.claim(self.job.kind, self.plan, self.state):
            say(f"{self.plan.about['name']} → {self.folder.path}")
            for line in self.state.warnings:
                say(f"Warning: {line}")
            history = History(self.folder.path / HISTORY)
            with wandb_run(self.folder.path, self.plan, self.state.id) as tracked:
                self.log = RunLog(history, tracked)
                yield
                self.state.deviations = deviations(self.plan, self.state, trained=self.job.kind == "reproduce")
                self.save_state()
                main, metrics = self.state.stages[self.main.name], self._metrics()
                tracked.summary.update(metrics)
                if main.per_class:
                    write_json(self.folder.path / PER_CLASS, main.per_class)
                    self.log.log_per_class(main.per_class)
                for label, figures in self.state.ablation.rows.items():
                    tracked.summary.update({f"ablation/{label}/{name}": value for name, value in figures.items()})
                for row in result_rows(self.plan, self.state):
                    tracked.summary[f"measured/{row.stage}/{row.metric}"] = row.measured
                    if row.published is not None:
                        tracked.summary[f"published/{row.stage}/{row.metric}"] = row.published
            write_report(self.folder.path, self.plan, self.state, history)
            self.folder.finish(metrics)
        self.show_results()

    def fit(self, stage: Stage) -> int:
        """Train, from the stage's checkpoint if it has one, and return the number of steps."""
        setup, checkpoint = self.setups[stage.name], self.folder.checkpoint(stage.name)
        relabelled = any(isinstance(callback, PseudoLabels) for callback in stage.callbacks)
        what = f"{setup['train_images']:,} images" + f", {setup['classes']} classes" * (setup["classes"] > 1)
        say(
            f"{'Resuming' if checkpoint.is_file() else 'Stage'} '{stage.name}': "
            f"{'the test images, unlabelled' if relabelled else what}, "
            f"{setup['precision']} on {setup['processes']} × {setup['device']}, "
            f"batch {setup['batch_size']} ({setup['micro_batch_size']} a device, accumulation {setup['accumulation']})."
        )
        saving = Checkpoints(checkpoint, self.plan.run["checkpoint_minutes"])
        options = in_micro_batches(stage.config["trainer"], setup["steps_per_epoch"], setup["accumulation"])
        if options.get("limit_val_batches"):
            options["limit_val_batches"] = setup["eval_batches"]
        trainer = self._trainer(stage, options, 0, saving)
        trainer.fit(stage.task, datamodule=stage.data, ckpt_path=checkpoint if checkpoint.is_file() else None)
        stage.task.trained = True
        return trainer.global_step

    def score(self, stage: Stage, steps: int = 0, precision: str = FULL_PRECISION) -> dict[str, float]:
        options = evaluation_options(stage.config["trainer"], self.setups[stage.name]["eval_batches"], precision)
        trainer = self._trainer(stage, options, steps)
        trainer.validate(stage.task.float(), datamodule=stage.data, verbose=False)
        if trainer.strategy.reduce_boolean_decision(trainer.received_sigterm, all=False):
            raise Preempted("Stopped outside training; nothing was lost.")
        return stage.task.scores

    def end_stage(self, stage: Stage, metrics: dict[str, float], steps: int = 0) -> None:
        if self.log:
            stage.task.write_predictions(self.file_of(stage.name, stage.task.PREDICTIONS))
        self._record(stage, StageResult(metrics, steps, self.setups[stage.name], stage.task.per_class))

    def leave_out(self, stage: Stage, reason: str) -> None:
        """The stage keeps the weights that it started from."""
        self.state.warnings.append(_left_out(stage.name, reason))
        say(f"Warning: {self.state.warnings[-1]}")
        self._record(stage, StageResult({}, 0, {"left_out": reason}))

    def _record(self, stage: Stage, result: StageResult) -> None:
        self.state.stages[stage.name] = result
        if self.log and self.job.kind == "reproduce":
            save_weights(stage.weights(), self.file_of(stage.name, WEIGHTS))
        self.save_state()
        stage.task.trainer.strategy.barrier()  # the next stage reads these weights on every process

    def file_of(self, stage: str, name: str) -> Path:
        return self.folder.path / name if stage == self.main.name else self.folder.stage_file(stage, name)

    def _metrics(self) -> dict[str, float]:
        """The main stage's figures, and those that its sequels and post-processing add. Adapted ones are the last."""
        main = self.state.stages[self.main.name].metrics
        sequels = [self.state.stages[name].metrics for name in self.plan.in_role("sequel") if name in self.state.stages]
        added = {
            name: value
            for metrics in sequels
            for name, value in metrics.items()
            if name not in main or name.startswith("adapted_")
        }
        return main | added | self.state.ablation.figures()

    def save_state(self) -> None:
        if self.log:
            self.log.history.save()
            self.folder.save(self.state)

    def show_results(self) -> None:
        shown = self.state.deviations if any(map(self.plan.published, self.plan.stages)) else []
        show_results(result_rows(self.plan, self.state), self.plan.about, self.state.ablation, shown, self.folder.path)

    def _trainer(self, stage: Stage, options: Config, steps_done: int, *extra: Callback) -> Trainer:
        progress = Progress(
            stage.name, self.log.latest if self.log else {}, options.get("enable_progress_bar") is not False
        )
        callbacks = [*stage.callbacks, progress, *extra]
        if self.log:
            self.log.stage = stage.name
            self.log.latest.clear()
            self.log.steps_before = sum(result.steps for result in self.state.stages.values()) + steps_done
            callbacks.append(self.log)
        # Frozen norms never drift apart, so they need not be sent to every process at every step.
        drifting = any(getattr(module, "track_running_stats", False) for module in stage.task.modules())
        return make_trainer(options, self.folder.path, callbacks, self.log, sync_buffers=drifting)


def _left_out(stage: str, reason: str) -> str:
    return f"Stage '{stage}' is left out, and the run goes on without it: {reason}."
