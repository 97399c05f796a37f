"""One value inside forward, with its gradient inside backward, as a subject of its own for the rules on values."""

from typing import Any

import numpy as np

from minicaps.checking.comparison import Comparison
from minicaps.checking.diagnosis import Diagnosis, diagnose
from minicaps.checking.lines.bench import Bench, nudging
from minicaps.checking.lines.recording import Value
from minicaps.checking.lines.review import Review
from minicaps.checking.points import Point
from minicaps.checking.subject import Subject

_BUDGET = 3e5  # in the units of `Bench.cost`
_CAUSES = ("sign", "scale", "mask", "transposed", "reordered")  # the others speak of the whole pass


class Inside(Subject):
    def __init__(self, bench: Bench, at: Value, gradient: Value) -> None:
        vars(self).update(vars(bench.subject))
        self.bench, self.at, self.gradient, self.array = bench, at, gradient, np.array(at.array)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {"value": self.array}

    def value(self) -> np.ndarray:
        return self.bench.output(nudging(self.at, self.array - self.at.array))

    def gradients(self, dy: np.ndarray) -> dict[str, Any]:
        return {"value": self.bench.watched(self.gradient, dy=dy).reshape(self.array.shape)}


def diagnose_inside(review: Review, at: Value, gradient: Value) -> Diagnosis | None:
    """None if it costs too much, or no rule fits."""
    bench = review.bench
    is_comparable = gradient.turn is not None and at.size == gradient.size and review.weight(gradient) == 1
    if not is_comparable or 10 * at.size * bench.cost > _BUDGET:
        return None
    comparison = Comparison(Point(Inside(bench, at, gradient), bench.rng), "value")
    found = diagnose(comparison) if comparison.verdict == "fail" else None
    return found if found and found[0] in _CAUSES else None
