"""The whole check of one layer."""

import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from minicaps.checking import contract
from minicaps.checking.comparison import CLOSE, Comparison, Point
from minicaps.checking.contract import Fault
from minicaps.checking.diagnosis import diagnose
from minicaps.checking.differences import typical_size
from minicaps.checking.functions import Functions
from minicaps.checking.lines.search import Search
from minicaps.checking.names import listed
from minicaps.checking.nested import flat, is_float, outputs
from minicaps.checking.report import Failure, Note, Report, Result
from minicaps.checking.subject import BackwardError, ContractError, Foreign, Subject, UncheckableError

_NEAR = 0.02  # an error up to this may be an epsilon's


class LayerCheck:
    """Adds the results, failures and notes of the layer at `path` to a report. With `explain`, failures get lines."""

    def __init__(self, subject: Subject, path: str, report: Report, rng: np.random.Generator, explain: bool) -> None:
        self.subject, self.path, self.report, self.rng, self.explain = subject, path, report, rng, explain
        self.kind = getattr(subject.layer, "title", type(subject.layer).__name__)
        self.is_foreign = isinstance(subject.layer, Foreign)
        self.failed: set[str] = set()
        self.searches: dict[Subject, Search] = {}

    def run(self) -> None:
        y = self.subject.forward()[0]  # an error in the first forward pass is the caller's to see
        self.subject.replay.forget_unused()
        try:
            if self._has_output(y) and self._is_repeatable(flat(y)):
                self._check()
        except ContractError as error:
            self._fail(Fault(next(iter(self.subject.arrays), "input"), "shape", str(error)))
        except BackwardError as error:
            fault = Fault(next(iter(self.subject.arrays), "input"), "raises", f"backward raised {_told(error.__cause__)}")
            self._fail(fault, self.subject)
        except UncheckableError as error:
            self._give_up("uncheckable", str(error))
        except Exception as error:
            self._give_up("uncheckable", f"it runs at the values given, but near them it raises {_told(error)}")

    def _has_output(self, y: object) -> bool:
        if not outputs(y):
            raise UncheckableError(f"forward returned {y!r:.40} as its output, so there is nothing to differentiate.")
        if flat(y).dtype.kind == "c":
            self._fail(Fault("output", "complex", (
                "forward gives complex numbers, which are unsupported: return the real and imaginary parts as two arrays."
            )))
        elif not np.isfinite(flat(y)).all():
            self._fail(Fault("output", "not-finite", "forward gives NaN or infinity here. trace() shows where it starts."))
        if unknown := set(self.subject.detached) - set(range(len(outputs(y)))):
            raise UncheckableError(f"detached holds {unknown.pop()!r}, but outputs go from 0 to {len(outputs(y)) - 1}.")
        return not self.failed

    def _is_repeatable(self, y: np.ndarray) -> bool:
        if contract.same(y, flat(self.subject.forward()[0])):
            return True
        fresh = self.subject.again()
        if not contract.same(y, flat(fresh.forward()[0])):
            raise UncheckableError(
                "a second forward pass gives another output, from random numbers that cannot be replayed: draw them "
                "from one np.random.Generator that is made outside forward."
            )
        if not all(contract.same(fresh.layer.params[k], p) for k, p in self.subject.again().layer.params.items()):
            return True  # `changes` names the parameter
        self._fail(Fault("input", "stateful", (
            "a second forward pass on the same input gives another output, so the layer keeps something between "
            "calls. Start it anew in each call, or keep it in `state`."
        )))
        return False

    def _check(self) -> None:
        before, start = len(self.report.failures), len(self.report.results)
        changes = list(contract.changes(self.subject, self.rng))
        if any(fault.name in self.subject.layer.params for fault in changes):
            self.subject = self.subject.again()
            self.subject.isolated = True
        for fault in contract.inconsistencies(self.subject, self.rng):
            self._fail(fault)
        if isinstance(self.subject.layer, Functions):
            for place in list(contract.statistics(self.subject, self.rng)):
                self.subject.detached = [*self.subject.detached, place]
                self._note("detached", (
                    f"backward takes no gradient from output {place}, so that output was left out as a statistic. "
                    f"If that is meant, say so with detached=[{place}]."
                ))
        self._compare()
        order = list(self.subject.arrays)
        self.report.results[start:] = sorted(self.report.results[start:], key=lambda r: [*order, r.name].index(r.name))

        values_are_right = len(self.report.failures) == before
        for name, cause, message in changes:
            advice = " The gradients are right all the same, but" * values_are_right or " So"
            message += f"{advice} a caller that still needs that array gets the changed one: work on a new array."
            if self.is_foreign and values_are_right:
                self._note(cause, message)
            else:
                self.report.failures.append(Failure(self.path, name, cause, message))

    def _compare(self) -> None:
        given = Point(self.subject, self.rng)
        self._leave_out(given)
        points = [given, *self._random_point()]
        for name in [name for name in self.subject.arrays if name not in self.failed]:
            faults = [(fault, p) for p in points if (fault := contract.malformed(p.subject, name, p.gradients[name]))]
            if faults:
                self._fail(faults[0][0], None if faults[0][0].cause == "missing" else faults[-1][1].subject)
                continue
            comparisons = [Comparison(given, name)]
            comparisons += [Comparison(point, name, quick=comparisons[0].gap > _NEAR) for point in points[1:]]
            if wrong := [c for c in comparisons if c.verdict == "fail"]:
                self._judge_wrong(comparisons, wrong)
            else:
                self._conclude(name, comparisons)
        with suppress(ValueError, ArithmeticError, AssertionError):  # a narrow domain
            for topic, message in contract.habits(self.subject, self.rng):
                self._note(topic, message)
        if self.subject.surrogates:
            self._note("surrogate", (
                "its backward pass is inexact on purpose, so it was checked against the surrogate forward pass that "
                "the layer supplies, not against the real one."
            ))

    def _leave_out(self, point: Point) -> None:
        """Arrays with no gradient, such as labels and masks, are named. If that leaves none, all were owed one."""
        subject = self.subject
        optional = subject.arrays if self.is_foreign else subject.inputs if len(subject.inputs) > 1 else {}
        absent = [name for name in optional if point.gradients[name] is None and name not in subject.fixed]
        if all(point.gradients[name] is None for name in optional):
            subject.forgotten |= {name for name in absent if np.ndim(subject.given.get(name, [0]))} or set(absent)
        subject.fixed |= {name for name in absent if name not in subject.forgotten or not self._matters(name, point)}
        unchecked = [name for name in subject.given if name in subject.fixed and np.ndim(_array(subject.inputs[name]))]
        unchecked += [name for name in subject.layer.params if name in subject.fixed and self._matters(name, point)]
        if unchecked and not self.path and not subject.extra:
            self._note("unchecked", (
                f"{listed(unchecked)} went unchecked, with no gradient from backward. That suits labels, indices and "
                "masks; anything that is learned needs one."
            ))
        if not subject.arrays:
            raise UncheckableError("there is no array of floats to differentiate by.")

    def _matters(self, name: str, point: Point) -> bool:
        array = {**self.subject.inputs, **self.subject.layer.params}[name]
        with suppress(ValueError, ArithmeticError, AssertionError):
            return bool(np.any(self.subject.derivative(array, self.rng.standard_normal(array.shape), 1e-3)))
        return True

    def _random_point(self) -> list[Point]:
        """Where identities, ones, zeros and small weights hide nothing."""
        subject = self.subject.again()
        subject.forward()
        subject.replay.forget_unused()
        given, params = self.subject.arrays, subject.layer.params
        for tame in (False, True):  # the second try stays close, for layers with a narrow domain
            for name, array in subject.arrays.items():
                if name not in params:
                    array[...] = given[name] if tame else _enlarged(_shaken(given[name], self.rng))
                elif tame:
                    array[...] = _shaken(given[name], self.rng)
                else:
                    array[...] = self.rng.standard_normal(array.shape) * max(array.size, 16) ** -0.25
            with suppress(ValueError, ArithmeticError, AssertionError):
                if np.isfinite(subject.value()).all():
                    if tame and not params:
                        break
                    return [Point(subject, self.rng)]
        for name, array in given.items():
            try:
                self.subject.moved(array, 1e-4 * array * self.rng.uniform(0.5, 1, array.shape))
            except (ValueError, ArithmeticError, AssertionError) as error:
                raise UncheckableError(
                    f"differences must nudge {name}, and forward refuses that with {_told(error)} Turn that check off "
                    "for the test, or check the step that makes the input together with this one."
                ) from None
        self._note("one-point", "forward does not work at random values, so only the given ones were checked.")
        return []

    def _judge_wrong(self, comparisons: list[Comparison], wrong: list[Comparison]) -> None:
        """A tiny error is an epsilon's, unless it is exactly a lost term. So is a larger one that goes with it."""
        worst, name = max(wrong, key=lambda c: c.gap), wrong[0].name
        search = self._search(worst.point.subject) if worst.gap <= _NEAR else None
        epsilon = search.epsilon(name) if search else None
        may_be_close = not self.subject.layer.children or any(note.topic == "close" for note in self.report.notes)
        if search and (epsilon or (worst.gap <= CLOSE and may_be_close and not search.lacks_a_term(name))):
            self.report.results.append(self._result(name, "pass", comparisons))
            why = epsilon or "A small epsilon or a rounded constant in one of the two passes does that."
            self._note("close", f"the gradient of {name} is close, but not exact: off by {worst.gap:.0e} of its size. {why}")
            return
        shown = wrong[0] if wrong[0].gap > _NEAR else worst
        index, f = max(shown.entries(), key=lambda pair: abs(pair[1].by_hand - pair[1].numerical), default=(0, None))
        entry = () if f is None else (tuple(int(i) for i in np.unravel_index(index, shown.array.shape)), *f[1:3])
        cause, finding, advice = diagnose(shown) if self.explain else ("unknown", "", "")
        failure = Failure(self.path, name, cause, finding, *entry)
        generic = wrong[-1] if wrong[-1].gap > _NEAR else worst
        if self.explain:
            failure = self._search(generic.point.subject).explained(failure, advice, is_near=worst.gap <= _NEAR)
        if comparisons[0].verdict != "fail":
            failure = replace(failure, message=f"{failure.message} It shows only at random values, not at those given.")
        self._add(failure, self._result(name, "fail", [shown]))

    def _search(self, subject: Subject) -> Search:
        if subject not in self.searches:
            self.searches[subject] = Search(subject)
        return self.searches[subject]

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
        count, kinks = first.array.size if first.every_entry else first.counts.total(), max(c.counts["kink"] for c in at_points)
        return Result(self.path, self.kind, name, verdict, count * first.every_entry, count * (not first.every_entry),
                      kinks, max(errors, default=None))

    def _fail(self, fault: Fault, where: Subject | None = None) -> None:
        failure = Failure(self.path, *fault)
        if where and self.explain:
            failure = self._search(where).explained(failure)
        self._add(failure, Result(self.path, self.kind, fault.name, "fail"))

    def _add(self, failure: Failure, result: Result) -> None:
        self.failed.add(failure.name)
        self.report.failures.append(failure)
        self.report.results.append(result)

    def _give_up(self, topic: str, message: str) -> None:
        self.report.results.append(Result(self.path, self.kind, next(iter(self.subject.arrays), "input"), "inconclusive"))
        self._note(topic, message)

    def _note(self, topic: str, message: str) -> None:
        """Unless it is said already, of this layer or of one inside it."""
        note, inside = Note(self.path, topic, message), f"{self.path}." if self.path else ""
        below = {n.topic for n in self.report.notes if n.layer != self.path and n.layer.startswith(inside)}
        if topic not in below and note not in self.report.notes:
            self.report.notes.append(note)


def _array(x: object) -> object:
    return x if isinstance(x, np.ndarray) else None


def _shaken(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Other values with no ties or zeros, no larger than before and of the same signs: probabilities stay so."""
    low = 0.1 if x.size and x.min() >= 0 and x.any() else -1.0
    return np.where(x == 0, typical_size(x) * rng.uniform(low, 1, x.shape), x * rng.uniform(0.2, 1, x.shape))


def _enlarged(x: np.ndarray) -> np.ndarray:
    """Tiny inputs hide every term of higher order, as small weights do."""
    largest = np.abs(x).max(initial=0)
    return x * (0.9 / largest) if 0 < largest < 0.5 else x


def _told(error: Any) -> str:
    """With the last line of the user's that it passed through."""
    packages = tuple(str(Path(module.__file__ or "").parent) for module in (np, contract))
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(packages)]
    text = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".:")
    return f"{text} (line {lines[-1]})." if lines else f"{text}."
