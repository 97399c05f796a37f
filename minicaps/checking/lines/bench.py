"""A subject whose two passes can be run with taps in them, within a budget."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from minicaps.checking.contract import same
from minicaps.checking.lines.hook import Hook, Tap, untouched
from minicaps.checking.lines.recording import OverBudgetError, Recorder, Value, floats
from minicaps.checking.lines.source import outermost, running, sources_of
from minicaps.checking.lines.taps import Site, Tapper
from minicaps.checking.nested import flat, shaped_like
from minicaps.checking.subject import BackwardError, Subject
from minicaps.checking.torch_function import is_tensor

SECONDS = 10  # for all that is asked of one layer. Counts keep a small one well below it, and repeatable.


class Run(NamedTuple):
    """A recorded backward pass."""

    values: list[Value]
    gradients: dict[str, Any]
    error: BaseException | None


class Bench:
    """Raises LookupError if there is no source, or if the tapped copy does not give the same output."""

    def __init__(self, subject: Subject, rng: np.random.Generator) -> None:
        self.subject, self.rng, self.deadline = subject, rng, time.process_time() + SECONDS
        y, cache = subject.forward()
        self.dy, self.y = subject.upstream(y, rng), flat(y)
        self.backward_sources = sources_of(lambda: subject.backward(shaped_like(y, self.dy), cache))
        self.sources = outermost([*self.backward_sources, *sources_of(subject.value)])
        self.hook, self.cost = Hook(), np.inf
        self.tap_sources()
        self._directions: dict[tuple[int, int], np.ndarray] = {}

        recorder = Recorder(self.sites)
        if not self.backward_sources or not same(subject.value(), self.output(recorder)):
            raise LookupError
        self.forward = recorder.values
        self.backward = self.record()
        if not self.backward.error and not all(same(g, self.backward.gradients[k]) for k, g in self.gradients().items()):
            raise LookupError
        self.cost = 100 + len(self.forward) + recorder.entries / 200  # of a pass, in about microseconds

    def tap_sources(self) -> None:
        self.sites = list[Site]()
        self.codes = {source: source.compiled(Tapper(source, self.sites).node, self.hook) for source in self.sources}

    def output(self, tap: Tap) -> np.ndarray:
        return self._tapped(self.subject.value, tap).astype(np.float64)

    def gradients(self, tap: Tap | None = None, dy: np.ndarray | None = None, forward_tap: Tap | None = None) -> dict[str, Any]:
        y, cache = self._tapped(self.subject.forward, forward_tap or (tap and untouched))  # it may return a closure
        upstream = shaped_like(y, self.dy if dy is None else dy)
        return self._tapped(lambda: self.subject.backward(upstream, cache), tap)

    def watched(self, value: Value, tap: Tap | None = None, dy: np.ndarray | None = None) -> np.ndarray:
        """What a value of backward becomes with a tap, or with another upstream gradient."""
        seen = []

        def watch(number: int, x: Any) -> Any:
            if number == value.key[0]:
                seen.append(np.array(floats(x), np.float64))
            return tap(number, x) if tap else x

        with suppress(BackwardError):
            self.gradients(watch, dy)
        return seen[value.key[1]] if len(seen) > value.key[1] else np.array(value.array)

    def sways(self, value: Value, others: list[Value]) -> bool:
        """Whether a change to a value of backward reaches any of `others`."""
        array: Any = value.array
        later = self.record(nudging(value.key, 1e-3 * self.direction(array.size))).values
        now = {v.key: v.array for v in later}
        return any(not same(other.array, now.get(other.key)) for other in others if other.key[0] >= 0)

    def record(self, tap: Tap = untouched) -> Run:
        recorder = Recorder(self.sites)
        try:
            return Run(recorder.values, self.gradients(lambda number, x: recorder(number, tap(number, x))), None)
        except BackwardError as error:
            return Run(recorder.values, {}, error.__cause__)

    def direction(self, size: int, k: int = 0) -> np.ndarray:
        """The same for all arrays of one size, so that any two of them can be compared by one number."""
        if (size, k) not in self._directions:
            self._directions[size, k] = np.random.default_rng([size, k]).uniform(0.5, 1.5, size)
            self._directions[size, k] *= np.random.default_rng([k, size, 1]).choice([-1, 1], size)
        return self._directions[size, k]

    def along(self, array: np.ndarray, k: int = 0) -> float:
        return float(self.direction(array.size, k) @ array.ravel())

    def _tapped(self, run: Callable[[], Any], tap: Tap | None) -> Any:
        if time.process_time() > self.deadline:
            raise OverBudgetError
        self.hook.turns_left = 1000 + 10 * self.cost
        if tap is None:
            return run()
        self.hook.tap = tap
        try:
            with running(self.codes):
                return run()
        finally:
            self.hook.tap = untouched


def nudging(key: tuple[int, int], step: np.ndarray) -> Tap:
    """A tap that adds `step` to one value."""
    (site, count), passed = key, Counter[int]()

    def tap(number: int, x: Any) -> Any:
        if number != site:
            return x
        passed[site] += 1
        return shifted(x, step) if passed[site] == count + 1 else x

    return tap


def shifted(x: Any, step: np.ndarray) -> Any:
    """`x + step`, as the kind of thing that `x` is."""
    array = floats(x)
    if array is None or array.dtype.kind != "f":
        return x
    step = np.reshape(step, array.shape)
    return x + (x.new_tensor(step) if is_tensor(x) else step.astype(array.dtype)[()])
