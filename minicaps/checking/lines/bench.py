"""A subject whose two passes can be run with taps in them, within a budget."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from minicaps.checking.contract import same
from minicaps.checking.errors import BackwardError
from minicaps.checking.lines.hook import Hook, Tap, untouched
from minicaps.checking.lines.recording import OverBudgetError, Recorder, Value, floats
from minicaps.checking.lines.source import outermost, running, sources_of
from minicaps.checking.lines.taps import Site, Tapper
from minicaps.checking.nested import flat, shaped_like
from minicaps.checking.subject import Subject
from minicaps.checking.torch_function import is_tensor
from minicaps.nn.layer import Grads

SECONDS = 10.0  # of CPU, for all that is asked of one layer. Counts keep a small one below it, and repeatable.
_clock = getattr(time, "thread_time", time.monotonic)  # a browser has no clock for a thread


class NoSourceError(LookupError):
    """Python has kept none of the backward pass's."""


class Run(NamedTuple):
    """A recorded backward pass."""

    values: list[Value]
    gradients: Grads
    error: BaseException | None
    given: list[tuple[np.ndarray, np.ndarray]]  # the arrays that it did not make, with copies


class Bench:
    """Raises LookupError if the tapped copies do not give the same results."""

    def __init__(self, subject: Subject, rng: np.random.Generator) -> None:
        self.subject, self.rng, self.deadline = subject, rng, _clock() + SECONDS
        y, cache = subject.forward()
        self.dy, self.y = subject.upstream(y, rng), flat(y)
        self.upstream = shaped_like(y, self.dy)
        if not getattr(subject.layer, "takes_upstream", True):  # so that what backward returns is the gradient
            self.dy, self.upstream = np.sign(self.dy) ** 2, None
        if not (of_backward := sources_of(lambda: subject.backward(shaped_like(y, self.dy), cache))):
            raise NoSourceError
        self.sources, self.hook, self.cost = outermost([*of_backward, *sources_of(subject.value)]), Hook(), np.inf
        self.tap_sources()

        recorder = Recorder(self.sites)
        is_faithful = same(subject.value(), self.output(recorder))
        self.forward, self.backward = recorder.values, self.record()
        self.given = [*recorder.given.values(), *self.backward.given]
        untapped = {} if self.backward.error else self.gradients()
        if not is_faithful or not all(same(g, self.backward.gradients[name]) for name, g in untapped.items()):
            raise LookupError
        self.cost = 100 + len(self.forward) + recorder.entries / 200  # of a forward pass, in about microseconds

    def tap_sources(self) -> None:
        self.sites = list[Site]()
        self.codes = {source: source.compiled(Tapper(source, self.sites).node, self.hook) for source in self.sources}

    def output(self, tap: Tap) -> np.ndarray:
        return self._run(self.subject.value, tap).astype(np.float64)

    def gradients(self, tap: Tap | None = None, dy: np.ndarray | None = None, forward: Tap = untouched) -> Grads:
        y, cache = self._run(self.subject.forward, tap and forward)  # tapped too, since it may return a closure
        upstream = shaped_like(y, self.dy if dy is None else dy)
        return self._run(lambda: self.subject.backward(upstream, cache), tap)

    def watched(self, value: Value, tap: Tap = untouched, dy: np.ndarray | None = None) -> np.ndarray:
        """What a value of backward becomes with a tap, or with another upstream gradient."""
        seen = []

        def watch(number: int, x: Any) -> Any:
            if number == value.site.number:
                seen.append(np.array(floats(x), np.float64))
            return tap(number, x)

        with suppress(BackwardError):
            self.gradients(watch, dy)
        return seen[value.turn] if value.turn is not None and len(seen) > value.turn else value.array

    def record(self) -> Run:
        recorder = Recorder(self.sites)
        try:
            return Run(recorder.values, self.gradients(recorder), None, [*recorder.given.values()])
        except BackwardError as error:
            return Run(recorder.values, {}, error.__cause__, [*recorder.given.values()])

    def restore(self) -> None:
        """Edited code may write into an array that outlives the pass: a parameter, or a global of the user's."""
        for array, start in self.given:
            if array.flags.writeable:
                array[...] = start

    def _run(self, run: Callable[[], Any], tap: Tap | None) -> Any:
        if _clock() > self.deadline:
            raise OverBudgetError
        self.hook.tap, self.hook.turns_left = tap or untouched, 1000 + 10 * self.cost
        with running(self.codes if tap else {}):
            return run()


@lru_cache(maxsize=64)
def direction(size: int, k: int) -> np.ndarray:
    """The same for all arrays of one size, so that any two of them can be compared by one number."""
    rng = np.random.default_rng([size, k])
    return rng.uniform(0.5, 1.5, size) * rng.choice([-1, 1], size)


def along(array: np.ndarray, k: int = 0) -> float:
    return float(direction(array.size, k) @ array.ravel())


def nudging(value: Value, step: np.ndarray) -> Tap:
    """A tap that adds `step` to one value."""
    site, turns = value.site.number, count()
    return lambda number, x: shifted(x, step) if number == site and next(turns) == value.turn else x


def shifted(x: Any, step: np.ndarray) -> Any:
    """`x + step`, as the kind of thing that `x` is."""
    array = floats(x)
    if array is None or array.dtype.kind != "f":
        return x
    step = np.reshape(step, array.shape)
    return x + (x.new_tensor(step) if is_tensor(x) else step.astype(array.dtype)[()])
