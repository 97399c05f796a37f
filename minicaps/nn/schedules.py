"""Learning-rate schedules. Any function from the step, counted from 0, to a rate will do."""

from dataclasses import dataclass
from math import cos, pi


@dataclass(frozen=True)
class ExponentialDecay:
    """Falls smoothly, by `factor` in each `every` steps."""

    rate: float
    factor: float
    every: int

    def __call__(self, step: int) -> float:
        return self.rate * self.factor ** (step / self.every)


@dataclass(frozen=True)
class StepDecay:
    """Drops by `factor` after each `every` steps."""

    rate: float
    factor: float
    every: int

    def __call__(self, step: int) -> float:
        return self.rate * self.factor ** (step // self.every)


@dataclass(frozen=True)
class CosineDecay:
    """Rises for `warm_up` steps, then follows half a cosine down to 0 at `steps`."""

    rate: float
    steps: int
    warm_up: int = 0

    def __call__(self, step: int) -> float:
        if step < self.warm_up:
            return self.rate * (step + 1) / self.warm_up
        return self.rate * (1 + cos(pi * min(1, (step - self.warm_up) / max(1, self.steps - self.warm_up)))) / 2
