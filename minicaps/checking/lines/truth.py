"""What differences say about the values inside forward: the true gradient at each, and how each moves with an input."""

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from minicaps.checking.comparison import CLOSE
from minicaps.checking.differences import SINGLE, Precision, typical_size
from minicaps.checking.lines.bench import Bench, along, direction, nudging
from minicaps.checking.lines.hook import Tap
from minicaps.checking.lines.recording import Value, floats
from minicaps.checking.names import plain
from minicaps.checking.nested import last_word

_BUDGET = 2e6  # in the units of `Bench.cost`


class Truth:
    """Nothing is measured entry by entry. Two arrays are equal if they are so along a few random directions."""

    def __init__(self, bench: Bench, precision: Precision) -> None:
        self.bench, self.is_single = bench, precision is SINGLE
        self.step, self.tolerance, self.ks = (2e-3, 1e-2, range(3)) if self.is_single else (2e-6, CLOSE, range(2))
        self.values = [value for value in bench.forward if value.size and value.turn is not None]
        self.at = {(value.site.number, value.turn): value for value in self.values}
        self.equal = defaultdict[tuple[int, float], list[Value]](list)  # a value, and each use of it
        self.by_name = defaultdict[str, list[Value]](list)
        for value in self.values:
            self.equal[fingerprint(value.array)].append(value)
            if value.site.assigns or not value.is_new:
                self.by_name[plain(last_word(value.site.text))].append(value)
        self.inputs = {fingerprint(array): name for name, array in bench.subject.arrays.items()}

        self._turns = Counter(value.site for value in self.values)
        self.ends = next((n for n in (1000, 100, 30, 12, 8, 6, 4) if self._cost_of(n) < _BUDGET), 3)
        self.gradient, self.of_size = cache(self._gradient), cache(self._of_size)
        self.response, self.motion = cache(self._response), cache(self._motion)
        if not self.is_single:  # an epsilon must not count as an error, unless no error is larger
            self.tolerance = float(np.clip(max(self._errors(), default=1) / 100, 2e-7, CLOSE))
        given = {name: g for name, g in bench.backward.gradients.items() if name in bench.subject.arrays}
        self.failing = [name for name, g in given.items() if g is not None and not self.is_right(name, g)]

    def uses(self, array: np.ndarray) -> list[Value]:
        """The values of forward that equal `array`. The first one made it."""
        return self.equal.get(fingerprint(array), [])

    def has(self, array: np.ndarray) -> bool:
        """Whether a value of forward equals `array` but for rounding."""
        (size, mark), allowance = fingerprint(array), self.tolerance / 100 * np.linalg.norm(array)
        return any(n == size and abs(other - mark) <= allowance < np.inf for n, other in self.equal)

    def is_measured(self, turn: int, turns: int, margin: int = 0) -> bool:
        """Of a long loop, only the first and the last few turns are."""
        return min(turn, turns - 1 - turn) < self.ends - margin

    # True gradients

    def fits(self, array: np.ndarray, slope: Callable[[int], float]) -> bool:
        """Whether `array` is the gradient that has `slope(k)` along the k-th direction."""
        allowance = self.tolerance * max(float(np.linalg.norm(array)), 1e-5)
        return all(abs(along(array, k) - slope(k)) <= allowance < np.inf for k in self.ks)

    def is_sum_at(self, array: np.ndarray, uses: Sequence[Value]) -> bool:
        return self.fits(array, lambda k: sum(self.gradient(use, k) for use in uses))

    def is_total_at(self, array: np.ndarray, value: Value) -> bool:
        """From all uses of the value. One that forward computes twice may be meant as one value, or as two."""
        if array.size != value.size:
            return False
        if name := self.inputs.get(fingerprint(value.array)):
            return self.fits(array, lambda k: self.of_input(name, k))
        uses = self.uses(value.array)
        makers = [use for use in uses if use.is_new and not use.in_place][:8]
        choices = [uses[:1], *[[value]] * value.site.assigns, *[makers] * (len(makers) > 1)]
        return any(self.is_sum_at(array, choice) for choice in choices)

    def whose_gradient(self, array: np.ndarray) -> list[Value]:
        """The values at which `array` is the true gradient."""
        if not (size := float(np.linalg.norm(array))) > 1e-12:
            return []
        values, slopes = self.of_size(array.size)
        near = np.flatnonzero(np.abs(slopes - along(array)) <= self.tolerance * size)
        return [values[i] for i in near if self.is_sum_at(array, [values[i]])]

    def of_input(self, name: str, k: int, dy: np.ndarray | None = None) -> float:
        """The true gradient of an input, along a direction."""
        return float((self.bench.dy if dy is None else dy) @ self.response(name, k))

    def is_right(self, name: str, gradient: np.ndarray | None, dy: np.ndarray | None = None) -> bool:
        if gradient is None or gradient.shape != self.bench.subject.arrays[name].shape:
            return False
        return self.fits(gradient, lambda k: self.of_input(name, k, dy))

    def through(self, name: str, k: int, make_tap: Callable[[], Tap]) -> float:
        """`of_input`, for a forward pass that a tap has changed."""
        size = typical_size(self.bench.subject.arrays[name])
        return self._slope(lambda h: self._with_input_moved(name, k, h, make_tap()), size)

    def _gradient(self, value: Value, k: int) -> float:
        """Along the k-th direction."""
        made = value.parents[-1] if value.site.assigns and not value.is_new and value.parents else value
        is_named_here = made.site.statement is value.site.statement and made.array is value.array
        if is_named_here and made is not value and made.turn is not None:
            return self.gradient(made, k)  # `h = f(x)` only names it
        r = direction(value.size, k)
        return self._slope(lambda h: self.bench.output(nudging(value, h * r)), max(typical_size(value.array), 1e-4))

    def _of_size(self, size: int) -> tuple[list[Value], np.ndarray]:
        values = [v for v in self.values if v.size == size and not isinstance(v.site.node, ast.Constant)
                  and self.is_measured(v.turn or 0, self._turns[v.site])]
        return values, np.array([self.gradient(value, 0) for value in values])

    def _response(self, name: str, k: int) -> np.ndarray:
        array = self.bench.subject.arrays[name]
        return self.bench.subject.derivative(array, direction(array.size, k), self.step)

    def _slope(self, run: Callable[[float], np.ndarray], size: float) -> float:
        """Of dy · y, where `run(h)` is y after a step h."""
        h = self.step * size
        with suppress(Exception):  # the step left a domain, or the value may not change
            return float(self.bench.dy @ (run(h) - run(-h))) / (2 * h)
        return np.nan

    # Motion

    def moving(self, name: str, size: int, k: int = 0) -> dict[Value, np.ndarray]:
        """How fast each value of a size moves, as the input `name` moves along its k-th direction."""
        return self.motion(name, k).get(size, {})

    def _motion(self, name: str, k: int) -> dict[int, dict[Value, np.ndarray]]:
        h = self.step * typical_size(self.bench.subject.arrays[name])
        up, down, by_size = self._seen(name, k, h), self._seen(name, k, -h), defaultdict[int, Any](dict)
        for value in [value for value in up if value in down and (up[value] != down[value]).any()]:
            by_size[value.size][value] = (up[value] - down[value]) / (2 * h)
        return by_size

    def _seen(self, name: str, k: int, h: float) -> dict[Value, np.ndarray]:
        turns, seen = Counter[int](), {}

        def tap(number: int, x: Any) -> Any:
            value, array = self.at.get((number, turns[number])), floats(x)
            turns[number] += 1
            if value and array is not None and array.size == value.size:
                seen[value] = np.array(array, np.float64).ravel()
            return x

        with suppress(Exception):
            self._with_input_moved(name, k, h, tap)
        return seen

    def _with_input_moved(self, name: str, k: int, h: float, tap: Tap) -> np.ndarray:
        array = self.bench.subject.arrays[name]
        return self.bench.subject.moved(array, h * direction(array.size, k), lambda: self.bench.output(tap))

    def _errors(self) -> Iterator[float]:
        """Of the hand-written gradients, relative to their sizes."""
        for name, array in self.bench.subject.arrays.items():
            if (gradient := self.bench.backward.gradients.get(name)) is None:
                continue
            gaps = (abs(along(gradient, k) - self.of_input(name, k)) for k in self.ks)
            error = max(gaps) / max(float(np.linalg.norm(gradient)), 1e-5) if gradient.shape == array.shape else 1
            yield error if np.isfinite(error) else 1

    def _cost_of(self, ends: int) -> float:
        return 2 * self.bench.cost * sum(min(turns, 2 * ends) for turns in self._turns.values())


def fingerprint(array: np.ndarray) -> tuple[int, float]:
    """The same for equal arrays, whatever their shapes."""
    return array.size, along(np.clip(array, -1e300, 1e300))
