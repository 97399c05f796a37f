"""One hand-written gradient against differences: entry by entry if that is cheap, along random directions if not."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from minicaps.checking.differences import Finding, Probe, estimate, judge, line_through, steps_for
from minicaps.checking.subject import Subject

TOLERANCE = 1e-6          # relative to the gradient's size
_SINGLE_TOLERANCE = 1e-4  # if the layer works in float32 whatever it is given
_DIRECTIONS = 3
_MOST_ENTRIES = 1024
_MOST_ENTRIES_IN_CONTAINER = 16  # its children's arrays have had their own checks
_MOST_WORK = 2e7          # entries checked × numbers that one forward pass reads and writes


class Point:
    """A subject where it now stands, with a random upstream gradient: all ones would hide a wrong softmax."""

    def __init__(self, subject: Subject, rng: np.random.Generator) -> None:
        subject.settle()
        self.subject, self.rng, self.y = subject, rng, subject.value()
        self.dy = random_upstream(self.y.size, rng)
        self.gradients = subject.gradients(self.dy)
        self.work = self.y.size + sum(np.size(a) for a in (*subject.inputs.values(), *subject.layer.params.values()))
        sizes = [np.abs(g).max(initial=0) for g in self.gradients.values() if g is not None and np.isfinite(g).all()]
        self.negligible = 1e-6 * max([1.0, *sizes])


def random_upstream(size: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice([-1.0, 1.0], size) * rng.uniform(1.1, 1.9, size) * rng.choice([0.5, 1.0], size)


class Comparison:
    """The findings on the gradient of one array at one point."""

    def __init__(self, point: Point, name: str) -> None:
        self.point, self.name = point, name
        self.array, self.by_hand = point.subject.arrays[name], point.gradients[name]
        self.tolerance = _SINGLE_TOLERANCE if np.float32 in (self.by_hand.dtype, point.y.dtype) else TOLERANCE
        self.by_hand = self.by_hand.astype(np.float64, copy=False)
        self._largest, self._norm = float(np.abs(self.by_hand).max(initial=0)), float(np.linalg.norm(self.by_hand))
        self.probes: list[Probe] = []
        self.findings: list[Finding] = []

        size, most = self.array.size, _MOST_ENTRIES_IN_CONTAINER if "." in name else _MOST_ENTRIES
        self.every_entry = size <= _DIRECTIONS or (size <= most and size * point.work <= _MOST_WORK)
        self._add(range(size) if self.every_entry else [self._direction() for _ in range(_DIRECTIONS)])
        self.counts = Counter(finding.outcome for finding in self.findings)

    @property
    def verdict(self) -> str:
        if self.counts["wrong"]:
            return "fail"
        zeros = sum(f.outcome == "zero" and f.error <= self.point.negligible for f in self.findings)
        right, judged = self.counts["right"] + zeros, len(self.findings) - self.counts["kink"]
        return "pass" if not self.findings or (right and right >= 0.9 * judged) else "inconclusive"

    @property
    def error(self) -> float | None:
        """The largest difference, relative to the gradient's size."""
        judged = self.judged()
        size = max([self._largest if self.every_entry else self._norm, *(abs(f.numerical) for _, f in judged)])
        return max(abs(f.by_hand - f.numerical) for _, f in judged) / size if judged and size else None

    def judged(self) -> list[tuple[Probe, Finding]]:
        return [(p, f) for p, f in zip(self.probes, self.findings, strict=True) if f.outcome in ("right", "wrong")]

    def entries(self) -> list[tuple[int, Finding]]:
        return [(probe, finding) for probe, finding in self.judged() if not isinstance(probe, np.ndarray)]

    def find_wrong_entries(self) -> None:
        """After a direction failed: halve it down to one wrong entry, and add a sample of others."""
        if self.every_entry:
            return
        direction, finding = max(self.judged(), key=lambda pair: abs(pair[1].by_hand - pair[1].numerical))
        start, stop, gap = 0, self.array.size, finding.by_hand - finding.numerical
        while stop - start > 1:
            middle, half = (start + stop) // 2, np.zeros_like(direction)
            half.flat[start:middle] = np.asarray(direction).flat[start:middle]
            line, h = line_through(*self._setting(), half), steps_for(self.array, half)[0]
            first = project(self.by_hand, half) - (line(h)[0] - line(-h)[0]) / (2 * h)
            start, stop, gap = (start, middle, first) if abs(first) >= abs(gap - first) else (middle, stop, gap - first)
        sample = self.point.rng.choice(self.array.size, min(self.array.size, 8), replace=False).tolist()
        self._add({start, int(np.abs(self.by_hand).argmax()), *sample})

    def slope(self, probe: Probe, dy: np.ndarray) -> float:
        """The numerical derivative along a probe under another upstream gradient."""
        value, y, _, array = self._setting()
        return estimate(line_through(value, y, dy, array, probe), steps_for(array, probe)[0]).slope

    def _setting(self) -> tuple[Callable[[], np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
        return self.point.subject.value, self.point.y, self.point.dy, self.array

    def _direction(self) -> np.ndarray:
        return 2 * self.point.rng.integers(2, size=self.array.shape, dtype=np.int8) - 1

    def _add(self, probes: Iterable[Probe]) -> None:
        for probe in probes:
            scale = self._norm if isinstance(probe, np.ndarray) else self._largest
            line, steps = line_through(*self._setting(), probe), steps_for(self.array, probe)
            self.probes.append(probe)
            self.findings.append(judge(line, steps, project(self.by_hand, probe), scale, self.tolerance))


def project(gradient: np.ndarray, probe: Probe) -> float:
    """What a gradient says the derivative along a probe is."""
    return float(np.vdot(gradient, probe) if isinstance(probe, np.ndarray) else gradient.flat[probe])
