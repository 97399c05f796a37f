"""The whole check of one layer, taken as a black box."""

import traceback
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from minicaps.checking import contract
from minicaps.checking.comparison import Comparison, Point
from minicaps.checking.diagnosis import diagnose
from minicaps.checking.differences import typical_size
from minicaps.checking.report import Failure, Note, Report, Result
from minicaps.checking.subject import ContractError, Subject, flat


class LayerCheck:
    """Adds the results, failures and notes of the layer at `path` to a report."""

    def __init__(self, subject: Subject, path: str, report: Report, rng: np.random.Generator) -> None:
        self.subject, self.path, self.report, self.rng = subject, path, report, rng
        self.kind = getattr(subject.layer, "title", type(subject.layer).__name__)
        self.failed: set[str] = set()

    def run(self) -> None:
        y = flat(self.subject.forward()[0])  # an error in the first forward pass is the caller's to see
        self.subject.replay.forget_unused()
        if not np.isfinite(y).all():
            self._fail("output", "not-finite", "forward gives NaN or infinity here. trace() shows where it starts.")
            return
        if not self._is_repeatable(y):
            return
        try:
            for fault in contract.side_effects(self.subject, self.rng):
                self._fail(*fault)
            if not self.failed:
                self._compare()
        except ContractError as error:
            self._fail("input", "shape", str(error))
        except Exception as error:
            if not any(frame.name == "_backward" for frame in traceback.extract_tb(error.__traceback__)):
                raise
            self._fail("input", "raises", f"backward raised {_located(error)}")

    def _is_repeatable(self, y: np.ndarray) -> bool:
        if contract.same(y, flat(self.subject.forward()[0])):
            return True
        fresh = self.subject.again()
        if contract.same(y, flat(fresh.forward()[0])):
            if not all(contract.same(fresh.layer.params[k], p) for k, p in self.subject.again().layer.params.items()):
                return True  # `side_effects` names the parameter
            self._fail("input", "stateful", (
                "a second forward pass on the same input gives another output, so the layer keeps something between "
                "calls. Start it anew in each call, or keep it in `state`."
            ))
        else:
            self.report.results.append(Result(self.path, self.kind, "input", "inconclusive"))
            self._note("random", (
                "a second forward pass gives another output, from random numbers that cannot be replayed. "
                "Keep one np.random.Generator as an attribute of the layer."
            ))
        return False

    def _compare(self) -> None:
        subject, comparisons = self.subject, dict[str, list[Comparison]]()
        habits, start = list(contract.habits(subject, self.rng)), len(self.report.results)
        for where in self._points():
            point = Point(subject, self.rng)
            if len(subject.inputs) > 1 and any(point.gradients[name] is not None for name in subject.inputs):
                subject.fixed |= {name for name in subject.inputs if point.gradients[name] is None}  # labels, masks
            for name, array in subject.arrays.items():
                if name in self.failed:
                    continue
                if fault := contract.malformed(name, array, point.gradients[name]):
                    self._fail(*fault)
                    continue
                comparison = Comparison(point, name)
                comparisons.setdefault(name, []).append(comparison)
                if comparison.verdict == "fail":
                    self._explain(comparison, where)
        for name, at_points in comparisons.items():
            if name not in self.failed:
                self._conclude(name, at_points)
        order = list(subject.arrays)
        self.report.results[start:] = sorted(self.report.results[start:], key=lambda r: order.index(r.name))
        if subject.surrogates:
            habits.append(("surrogate", (
                "its backward pass is inexact on purpose, so it was checked against the surrogate forward pass that "
                "the layer supplies, not against the real one."
            )))
        for topic, message in habits:
            self._note(topic, message)

    def _points(self) -> Iterator[str]:
        """The given point; then a random one, where identities, ones, zeros and small weights hide nothing."""
        yield ""
        arrays, params = self.subject.arrays, self.subject.layer.params
        given = {name: array.copy() for name, array in arrays.items()}
        for tame in (False, True):  # the second try stays close, for layers with a narrow domain
            for name, array in arrays.items():
                if name not in params:
                    array[...] = given[name] if tame else _enlarged(_shaken(given[name], self.rng))
                elif tame:
                    array[...] = _shaken(given[name], self.rng)
                else:
                    array[...] = self.rng.standard_normal(array.shape) * max(array.size, 16) ** -0.25
            try:
                if np.isfinite(flat(self.subject.forward()[0])).all():
                    yield " It passes at the values given, and shows only at random ones."
                    return
            except (ValueError, ArithmeticError, AssertionError):
                continue
        self._note("one-point", "forward is not finite at random values, so only the given ones were checked.")

    def _explain(self, c: Comparison, where: str) -> None:
        result = self._result(c.name, "fail", [c])
        c.find_wrong_entries()
        cause, message = diagnose(c)
        index, worst = max(c.entries(), key=lambda pair: abs(pair[1].by_hand - pair[1].numerical), default=(0, None))
        entry = () if worst is None else (
            tuple(int(i) for i in np.unravel_index(index, c.array.shape)), worst.by_hand, worst.numerical
        )
        self.failed.add(c.name)
        self.report.results.append(result)
        self.report.failures.append(Failure(self.path, c.name, cause, message + where, *entry))

    def _conclude(self, name: str, at_points: list[Comparison]) -> None:
        passed = any(c.verdict == "pass" for c in at_points)
        result = self._result(name, "pass" if passed else "inconclusive", at_points)
        self.report.results.append(result)
        if result.kinks:
            self._note("kink", (
                "a kink or a tie: the slopes to the left and to the right differ, so there is no derivative to "
                "compare. Those entries were left out."
            ))
        if not passed:
            self._note("unclear", (
                f"no step size measures the gradient of {name}: it is lost in rounding, or every entry is a kink. "
                "Try inputs of size near 1, and keep float64 inside the layer."
            ))
        elif "." not in name and not any(c.counts["right"] for c in at_points):
            self._note("zero", f"the gradient of {name} is zero to within rounding, by hand and numerically.")

    def _result(self, name: str, verdict: str, at_points: list[Comparison]) -> Result:
        first, errors = at_points[0], [error for c in at_points if (error := c.error) is not None]
        count, kinks = len(first.findings), max(c.counts["kink"] for c in at_points)
        return Result(self.path, self.kind, name, verdict, count * first.every_entry, count * (not first.every_entry),
                      kinks, max(errors, default=None))

    def _fail(self, name: str, cause: str, message: str) -> None:
        self.failed.add(name)
        self.report.results.append(Result(self.path, self.kind, name, "fail"))
        self.report.failures.append(Failure(self.path, name, cause, message))

    def _note(self, topic: str, message: str) -> None:
        """Unless it is said already, of this layer or of one inside it."""
        note, inside = Note(self.path, topic, message), f"{self.path}." if self.path else ""
        below = {n.topic for n in self.report.notes if n.layer != self.path and n.layer.startswith(inside)}
        if topic not in below and note not in self.report.notes:
            self.report.notes.append(note)


def _shaken(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Other values with no ties or zeros, no larger than before and of the same signs: probabilities stay so."""
    low = 0.1 if x.size and x.min() >= 0 and x.any() else -1.0
    return np.where(x == 0, typical_size(x) * rng.uniform(low, 1, x.shape), x * rng.uniform(0.2, 1, x.shape))


def _enlarged(x: np.ndarray) -> np.ndarray:
    """Tiny inputs hide every term of higher order, as small weights do."""
    largest = np.abs(x).max(initial=0)
    return x * (0.9 / largest) if 0 < largest < 0.5 else x


def _located(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not Path(frame.filename).is_relative_to(Path(np.__file__).parent)][-1]
    line = f": {own.line}" if own.line else ""
    return f"{type(error).__name__}: {error} ({Path(own.filename).name}, line {own.lineno}{line})"
