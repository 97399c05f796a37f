"""What differences say about the values inside forward: the true gradient at each, and how each moves with an input."""

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from minicaps.checking.differences import Precision, typical_size
from minicaps.checking.lines.bench import Bench, nudging
from minicaps.checking.lines.hook import Tap
from minicaps.checking.lines.recording import Value, floats
from minicaps.checking.names import plain
from minicaps.checking.nested import last_word

_BUDGET = 1.2e6  # in the units of `Bench.cost`


class Truth:
    """Arrays are compared along random directions: one is enough in float64, and three in float32."""

    def __init__(self, bench: Bench, precision: Precision) -> None:
        self.bench, self.is_single = bench, precision.tolerance > 1e-4
        self.step, self.tolerance, self.ks = (2e-3, 1e-2, range(3)) if self.is_single else (2e-6, 2e-6, range(1))
        self.values = [v for v in bench.forward if v.array is not None and v.array.size and v.key[0] >= 0]
        self.equal = defaultdict[tuple[int, float], list[Value]](list)  # a value, and each use of it
        self.by_name = defaultdict[str, list[Value]](list)
        for value in self.values:
            self.equal[self.print(value.array)].append(value)
            if value.site.assigns or not value.is_new:
                self.by_name[plain(last_word(value.site.text))].append(value)
        self.inputs = {self.print(array): name for name, array in bench.subject.arrays.items()}

        # Of a long loop, only the first and last few passes are measured.
        self.counts = Counter(value.key[0] for value in self.values)
        self.ends = next((m for m in (1000, 100, 30, 12, 8, 6, 4, 3) if self._cost_of(m) < _BUDGET), 2)
        self.sizes = {size for size, _ in self.equal}
        self.at = {value.key: value for value in self.values}
        self.gradient, self.of_size, self.motion = cache(self._gradient), cache(self._of_size), cache(self._motion)
        self.response, self.movers = cache(self._response), cache(self._movers)

    def print(self, array: Any) -> tuple[int, float]:
        return array.size, self.bench.along(np.clip(array, -1e300, 1e300))

    def uses(self, value: Value) -> list[Value]:
        return self.equal[self.print(value.array)]

    def shadow(self, array: Any) -> np.ndarray:
        return np.array([self.bench.along(array, k) for k in self.ks])

    def agree(self, a: np.ndarray, b: np.ndarray, scale: float) -> bool:
        return bool(np.abs(a - b).max() <= self.tolerance * scale)

    def whose_gradient(self, array: np.ndarray) -> list[Value]:
        """The values at which `array` is the true gradient."""
        if not (scale := float(np.linalg.norm(array))) > 1e-12:
            return []
        values, gradients = self.of_size(array.size)
        return [values[i] for i in np.flatnonzero(np.abs(gradients - self.shadow(array)).max(1) <= self.tolerance * scale)]

    def totals(self, value: Value) -> list[np.ndarray]:
        """The gradient at a value from all of its uses. One that is computed twice may be meant as one, or as two."""
        uses = self.uses(value)
        if name := self.inputs.get(self.print(value.array)):
            return [np.array([self.of_input(name, k) for k in self.ks])]
        makers = [use for use in uses if use.is_new and not use.in_place][:8]
        found = [self.gradient(use) for use in (uses[0], *([value] if value.site.assigns else []))]
        return [*found, sum(map(self.gradient, makers), np.zeros(len(self.ks)))] if len(makers) > 1 else found

    def is_measured(self, key: tuple[int, int], count: int, margin: int = 0) -> bool:
        return min(key[1], count - 1 - key[1]) < self.ends - margin

    def slope(self, run: Callable[[float], np.ndarray], size: float) -> float:
        """Of dy · y, where `run(h)` is y after a step h."""
        h = self.step * size
        with suppress(Exception):  # the step left a domain, or the value may not change
            return float(self.bench.dy @ (run(h) - run(-h))) / (2 * h)
        return np.nan

    def with_input_moved(self, name: str, k: int, h: float, tap: Tap) -> np.ndarray:
        array = self.bench.subject.arrays[name]
        start = array.copy()
        try:
            array += h * self.bench.direction(array.size, k).reshape(array.shape)
            return self.bench.output(tap)
        finally:
            array[...] = start

    def through(self, name: str, k: int, make_tap: Callable[[], Tap]) -> float:
        """The slope along a direction of an input, in a forward pass that a tap has changed."""
        size = typical_size(self.bench.subject.arrays[name])
        return self.slope(lambda h: self.with_input_moved(name, k, h, make_tap()), size)

    def of_input(self, name: str, k: int, dy: np.ndarray | None = None) -> float:
        """The true gradient of an input, along a direction."""
        return float((self.bench.dy if dy is None else dy) @ self.response(name, k))

    def _response(self, name: str, k: int) -> np.ndarray:
        array = self.bench.subject.arrays[name]
        return self.bench.subject.derivative(array, self.bench.direction(array.size, k), self.step)

    def _gradient(self, value: Value) -> np.ndarray:
        if value.site.assigns and not value.is_new and value.parents and value.parents[-1].is_new:
            made = value.parents[-1]
            if made.site.statement is value.site.statement and made.array is value.array and made.key[0] >= 0:
                return self.gradient(made)  # `h = f(x)`: a name for it
        array: Any = value.array

        def along(k: int) -> float:
            r = self.bench.direction(array.size, k)
            return self.slope(lambda h: self.bench.output(nudging(value.key, h * r)), max(typical_size(array), 1e-4))

        return np.array([along(k) for k in self.ks])

    def _of_size(self, size: int) -> tuple[list[Value], np.ndarray]:
        values = [v for v in self.values if np.size(v.array) == size and not isinstance(v.site.node, ast.Constant)
                  and self.is_measured(v.key, self.counts[v.key[0]])]
        return values, np.array([self.gradient(value) for value in values]).reshape(-1, len(self.ks))

    def _motion(self, name: str, k: int) -> dict[tuple[int, int], np.ndarray]:
        """How fast each value moves, as the input `name` moves along a direction. Those that stand still are left out."""
        h, ends = self.step * typical_size(self.bench.subject.arrays[name]), []
        for step in (h, -h):
            passed, seen = Counter[int](), dict[tuple[int, int], np.ndarray]()

            def tap(number: int, x: Any, passed: Counter[int] = passed, seen: Any = seen) -> Any:
                if (number, passed[number]) in self.at and (array := floats(x)) is not None:
                    seen[number, passed[number]] = np.array(array, np.float64)
                passed[number] += 1
                return x

            with suppress(Exception):
                self.with_input_moved(name, k, step, tap)
            ends.append(seen)
        return {key: (up - ends[1][key]) / (2 * h) for key, up in ends[0].items()
                if np.shape(ends[1].get(key)) == up.shape == np.shape(self.at[key].array) and (up != ends[1][key]).any()}

    def _movers(self, name: str, size: int) -> tuple[list[Value], np.ndarray]:
        """The values of a size that move with an input, and how fast along their directions."""
        values = [self.at[key] for key, moved in self.motion(name, 0).items() if moved.size == size]
        speeds = [[self.bench.along(self.motion(name, k).get(v.key, np.zeros(size)), k) for k in self.ks] for v in values]
        return values, np.reshape(speeds, (-1, len(self.ks)))

    def local_slopes(self, near: Value, size: int) -> Iterator[np.ndarray]:
        """∂a/∂b entry by entry, for values a and b that are computed about when `near` is."""
        for name in self.bench.subject.arrays:
            motion = self.motion(name, 0)
            moves = [motion[v.key].ravel() for v in self.movers(name, size)[0]
                     if abs(v.time - near.time) < 60 and v is self.uses(v)[0]]
            yield from (later / earlier for earlier, later in combinations(moves, 2) if earlier.all())

    def _cost_of(self, ends: int) -> float:
        return 2 * len(self.ks) * self.bench.cost * sum(min(count, 2 * ends) for count in self.counts.values()) * 0.6
