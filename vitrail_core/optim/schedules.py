"""Schedules are functions of the position in training: they hold no state, and they shrink with the run."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from vitrail_core.errors import require


class Schedule(ABC):
    @abstractmethod
    def lr(self, peak: float, step: int, steps: int) -> float:
        """The learning rate of `step`, counted from 0, in a run of `steps`."""

    def scaled_lr(self, peak: float, scale: float, step: int, steps: int) -> float:
        """For the parameters whose rate is scaled."""
        return scale * self.lr(peak, step, steps)


@dataclass(frozen=True)
class WarmupCosine(Schedule):
    """ViT: rise from `start_lr` over the `warmup` fraction of the run, then fall to `end_lr` along a cosine."""

    warmup: float = 0.0
    start_lr: float = 0.0
    end_lr: float = 0.0

    def __post_init__(self) -> None:
        require(0 <= self.warmup < 1, "warmup is a fraction of the run, at least 0 and below 1")
        require(min(self.start_lr, self.end_lr) >= 0, "start_lr and end_lr cannot be negative")

    def lr(self, peak: float, step: int, steps: int) -> float:
        progress, start, end = step / steps, min(self.start_lr, peak), min(self.end_lr, peak)
        if progress < self.warmup:
            return start + (peak - start) * progress / self.warmup
        return end + (peak - end) * _falling((progress - self.warmup) / (1 - self.warmup))


@dataclass(frozen=True)
class HeadFirst(WarmupCosine):
    """For a new head on a trained network. Only what has a raised rate learns in the first `wait` of the run.

    Until a detector's head tells its queries apart, they are matched by their boxes alone, and the rest would learn
    from the wrong ones.
    """

    wait: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.wait < 1, "wait is a fraction of the run, at least 0 and below 1")

    def lr(self, peak: float, step: int, steps: int) -> float:
        start = int(self.wait * steps)
        return super().lr(peak, step - start, steps - start) if step >= start else 0.0

    def scaled_lr(self, peak: float, scale: float, step: int, steps: int) -> float:
        return scale * (super().lr if scale > 1 else self.lr)(peak, step, steps)


@dataclass(frozen=True)
class Trapezoid(Schedule):
    """Rise over the `warmup` fraction of the run, stay, and fall to 0 over the `cooldown` fraction."""

    warmup: float = 0.05
    cooldown: float = 0.5

    def __post_init__(self) -> None:
        require(min(self.warmup, self.cooldown) >= 0, "warmup and cooldown cannot be negative")
        require(self.warmup + self.cooldown <= 1, "warmup and cooldown are fractions of the run, together at most 1")

    def lr(self, peak: float, step: int, steps: int) -> float:
        return peak * min(1, (step + 1) / max(self.warmup * steps, 1), (steps - step) / max(self.cooldown * steps, 1))


@dataclass(frozen=True)
class EpochCosine(Schedule):
    """DeiT: one rate for each of the paper's `epochs`, which are spread over the run's real length.

    The warm-up replaces the start of the cosine and does not shift it. DeiT's code sets the rate after an
    epoch from that epoch's number, so it trails the formula by a `lag` of one.
    DMT counts its epochs from 1, which is a lag of −1.
    """

    epochs: int
    warmup_epochs: int = 0
    start_lr: float = 0.0
    end_lr: float = 0.0
    lag: int = 0
    floor_epochs: int = 0  # more, at `end_lr`

    def __post_init__(self) -> None:
        require(0 <= self.warmup_epochs < self.epochs, "warmup_epochs must be at least 0 and below epochs")
        require(min(self.start_lr, self.end_lr) >= 0, "start_lr and end_lr cannot be negative")
        require(self.lag >= -1 and self.floor_epochs >= 0, "lag cannot be below -1, nor floor_epochs below 0")

    def lr(self, peak: float, step: int, steps: int) -> float:
        epoch = min(max(step * (self.epochs + self.floor_epochs) // steps - self.lag, 0), self.epochs)
        start, end = min(self.start_lr, peak), min(self.end_lr, peak)
        if epoch < self.warmup_epochs:
            return start + (peak - start) * epoch / self.warmup_epochs
        return end + (peak - end) * _falling(epoch / self.epochs)


@dataclass(frozen=True)
class StepDecay(Schedule):
    """DETR: multiply by `factor` at each of `drops`, after a linear `warmup` from `warmup_factor` times the peak.

    `drops` and `warmup` are in the paper's epochs or steps, whose `length` is spread over the run's real one.
    """

    length: int
    drops: tuple[int, ...] = ()
    factor: float = 0.1
    warmup: int = 0
    warmup_factor: float = 0.01

    def __post_init__(self) -> None:
        require(0 <= self.warmup < self.length, "warmup must be at least 0 and below length")
        require(min(self.factor, self.warmup_factor) >= 0, "factor and warmup_factor cannot be negative")

    def lr(self, peak: float, step: int, steps: int) -> float:
        position = step * self.length / steps
        warmth = min(position / self.warmup, 1) if self.warmup else 1
        peak *= self.warmup_factor + (1 - self.warmup_factor) * warmth
        return peak * self.factor ** sum(position >= drop for drop in self.drops)


@dataclass(frozen=True)
class EpochSteps(StepDecay):
    """DMT: the same with one rate for each epoch, and the epochs counted from 1."""

    def lr(self, peak: float, step: int, steps: int) -> float:
        return super().lr(peak, step * self.length // steps + 1, self.length)


@dataclass(frozen=True)
class Polynomial(Schedule):
    """SETR and MaskFormer: fall to `end_lr` as (1 − progress) to the `power`. Scaled rates end at the same one."""

    power: float = 0.9
    end_lr: float = 0.0

    def __post_init__(self) -> None:
        require(min(self.power, self.end_lr) >= 0, "power and end_lr cannot be negative")

    def lr(self, peak: float, step: int, steps: int) -> float:
        end = min(self.end_lr, peak)
        return end + (peak - end) * max(1 - step / steps, 0) ** self.power

    def scaled_lr(self, peak: float, scale: float, step: int, steps: int) -> float:
        return self.lr(scale * peak, step, steps)


@dataclass(frozen=True)
class ReciprocalSqrt(Schedule):
    """ViT-G: a linear `warmup`, a fall as 1/√step, and a linear `cooldown` to 0 on top of that.

    All are in the paper's steps, whose `length` is spread over the run's real one.
    """

    length: int
    warmup: int = 0
    timescale: int = 10_000
    cooldown: int = 0

    def __post_init__(self) -> None:
        require(min(self.length, self.timescale) > 0, "length and timescale must be positive")
        require(min(self.warmup, self.cooldown) >= 0, "warmup and cooldown cannot be negative")

    def lr(self, peak: float, step: int, steps: int) -> float:
        position = step * self.length / steps
        rising = min(position / self.warmup, 1) if self.warmup else 1
        cooling = min((self.length - position) / self.cooldown, 1) if self.cooldown else 1
        return peak * rising * cooling / math.sqrt(1 + max(position - self.warmup, 0) / self.timescale)


def _falling(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
