"""The folder that holds a run, and the rules that keep it from being overwritten."""

import itertools
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from filelock import FileLock, Timeout

from vitrail.config import Config, differences, read_config, to_yaml
from vitrail.plan import Plan
from vitrail_core.classes import Classes
from vitrail_core.errors import InputError
from vitrail_core.figures import Confusions, PerClass
from vitrail_core.files import read_json_object, write_json, write_text

FORMAT_VERSION = 1
CONFIG, STATE, METRICS, HISTORY = "config.yaml", "run.json", "metrics.json", "history.csv"
WEIGHTS, REPORT, PICTURES = "weights.safetensors", "report.html", "pictures"
HELD_OUT, TRAINED_ON, CONFUSIONS = "held_out.txt", "trained_on.json", "confusions.csv"
PER_CLASS, PREDICTIONS, FEATURES = "per_class.json", "predictions.json", "features.npz"
RUNS = Path("runs")
WRITTEN = (
    *(STATE, METRICS, HISTORY, WEIGHTS, REPORT, PER_CLASS, PREDICTIONS, FEATURES, HELD_OUT, TRAINED_ON, CONFUSIONS),
    *("predictions", "checkpoints", "stages", PICTURES),
)
SECONDS_FOR_THE_LOCK = 2  # the loader workers of a killed run hold it for a moment


def unused_folder(name: str) -> Path:
    return next(folder for number in itertools.count(1) if not (folder := RUNS / f"{name}-{number}").exists())


@dataclass
class StageResult:
    metrics: dict[str, float]
    steps: int
    setup: Config  # image counts, devices, precision and the micro-batch, as they were when the stage ended
    per_class: PerClass = field(default_factory=dict)
    confusions: Confusions = field(default_factory=dict)
    eval_rate: float = 0.0  # images a second


@dataclass
class Ablation:
    """Figures with ever more post-processing, and the steps that could not be taken."""

    rows: dict[str, dict[str, float]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    def figures(self, prefix: str = "postprocessed") -> dict[str, float]:
        """Of the last row."""
        return {f"{prefix}_{name}": value for row in list(self.rows.values())[-1:] for name, value in row.items()}


@dataclass
class RunState:
    """What a run has found out and done so far. The configuration says only what it was asked to do."""

    classes: Classes
    steps_per_epoch: dict[str, int]  # by stage
    command_line: str
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    before_training: dict[str, float] = field(default_factory=dict)
    stages: dict[str, StageResult] = field(default_factory=dict)
    deviations: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    ablation: Ablation = field(default_factory=Ablation)
    micro_batches: dict[str, int] = field(default_factory=dict)  # by stage, where the memory decided

    @classmethod
    def read(cls, path: Path) -> RunState:
        saved = read_json_object(path)
        try:
            saved["classes"] = tuple(saved["classes"])
            saved["stages"] = {name: StageResult(**result) for name, result in saved["stages"].items()}
            saved["ablation"] = Ablation(**saved.get("ablation", {}))
            return cls(**saved)
        except AttributeError, KeyError, TypeError:
            raise InputError(f"{path} is not as the run left it. Restore it, or choose another --out.") from None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def started(self) -> bool:
        return (self.path / CONFIG).is_file()

    @property
    def finished(self) -> bool:
        return self.started and (self.path / METRICS).is_file()

    @property
    def has_checkpoint(self) -> bool:
        return any(self.path.glob("checkpoints/[!.]*.ckpt"))

    def checkpoint(self, stage: str) -> Path:
        return self.path / "checkpoints" / f"{stage}.ckpt"

    def stage_file(self, stage: str, name: str) -> Path:
        """Where a stage that is not the main one keeps what that keeps under `name`."""
        return self.path / "stages" / f"{stage}{Path(name).suffix}"

    def metrics(self) -> dict[str, float]:
        return read_json_object(self.path / METRICS)

    def require_no_results(self, *names: str) -> None:
        """For a command that writes only the `names`, and makes no run."""
        if self.started or any((self.path / name).exists() for name in names):
            raise InputError(f"{self.path} already holds results, which are never overwritten. Choose another --out.")

    def make(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot make the run folder {self.path}: {error.strerror}. Choose another --out."
            ) from None

    def stored_plan(self, command: str | None = None) -> Plan:
        stored = read_config(self.path / CONFIG)
        resolved = stored.get("resolved") or {}
        if resolved.get("format", 0) > FORMAT_VERSION:
            raise InputError(f"The run {self.path} was made by a newer Vitrail. Upgrade to open it.")
        if command and resolved.get("command") != command:
            raise InputError(f"{self.path} holds a {CONFIG} that is not from a '{command}' run. Choose another --out.")
        return Plan.of(stored, {})

    def resume(self, stored: Plan, plan: Plan, fresh: RunState) -> RunState:
        """The state of the run here, provided that it is the run being asked for."""
        state = RunState.read(self.path / STATE) if (self.path / STATE).is_file() else fresh
        changes = [
            f"{key} was {old}, now {new}" for key, old, new in differences(stored.essentials(), plan.essentials())
        ]
        if not state.stages and not self.has_checkpoint:
            state = replace(fresh, id=state.id)  # nothing was learnt from the data, so it may have changed freely
        if state.classes != fresh.classes:
            changes.append(f"the classes differ in {', '.join(sorted(set(state.classes) ^ set(fresh.classes))[:5])}")
        if not changes:  # the schedule and the data order both rest on an epoch's length
            changes = [
                f"the training images filled {old} batches, now {new}"
                for _, old, new in differences(state.steps_per_epoch, fresh.steps_per_epoch)
            ]
        if changes:
            raise InputError(
                f"{self.path} holds a run with another configuration. Choose another --out, or undo these changes:"
                + "".join(f"\n  {change}" for change in changes)
            )
        return state

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Become the only writer."""
        self.make()
        try:
            lock = FileLock(self.path / ".lock", timeout=SECONDS_FOR_THE_LOCK).acquire()
        except Timeout:
            raise InputError(
                f"Another process is running in {self.path}. Wait for it, or choose another --out."
            ) from None
        with lock:
            for name in (name for name in WRITTEN if not self.started and (self.path / name).exists()):
                raise InputError(
                    f"{self.path} is not a run, and its {name} would be overwritten. Choose another --out."
                )
            yield

    def begin(self, command: str, plan: Plan, state: RunState) -> None:
        header = {"resolved": {"format": FORMAT_VERSION, "command": command}}
        write_text(self.path / CONFIG, to_yaml(header | plan.as_recipe()))
        self.save(state)

    def save(self, state: RunState) -> None:
        write_json(self.path / STATE, asdict(state))

    def finish(self, metrics: dict[str, float]) -> None:
        """The last write of a run: it is what marks the run as finished."""
        write_json(self.path / METRICS, metrics)
