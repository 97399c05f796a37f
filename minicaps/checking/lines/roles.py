"""What a value of backward is meant to be the gradient at. Its name may say, and so does its role.

A value has the role of the gradient at v if the rest of backward does with it just what it must do with that
gradient: adding r to it changes the gradient of an input x by (∂v/∂x)ᵀ r. That also proves the rest right.
"""

import ast
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import product
from typing import NamedTuple

from minicaps.checking.differences import typical_size
from minicaps.checking.errors import BackwardError
from minicaps.checking.lines.bench import Run, along, direction, nudging
from minicaps.checking.lines.recording import Value
from minicaps.checking.lines.taps import Site
from minicaps.checking.lines.truth import Truth
from minicaps.checking.names import gradient_of, plain
from minicaps.checking.nested import last_word

_TURNS = 6


class Pair(NamedTuple):
    gradient_at: Value
    weight: float       # the factor that the value is still to get
    name: str           # the input whose gradient shows it


class Roles:
    def __init__(self, truth: Truth, run: Run, weights: Callable[[Value], set[float]]) -> None:
        self.truth, self.run, self.weights = truth, run, weights
        self.turns = defaultdict[Site, list[Value]](list)
        for value in run.values:
            self.turns[value.site] += [value] * (value.turn is not None)
        self.pairs, self.of, self._measured = cache(self._pairs), cache(self._of), cache(self._measure)
        self._speeds = cache(self._speeds_of)

    def meant_by_role(self, value: Value) -> list[Value]:
        return list(dict.fromkeys(pair.gradient_at for pair in self.pairs(value)))

    def is_own(self, value: Value) -> bool:
        """Whether its role was measured on itself, and not taken over from another turn."""
        return value in self.turns[value.site][-_TURNS:] and bool(self.pairs(value)) and bool(self._measured(value))

    def meant_by_name(self, value: Value) -> list[Value]:
        names = [plain(name) for name in gradient_of(last_word(value.site.text))]
        found = next((self.truth.by_name[name] for name in names if name in self.truth.by_name and value.size), [])
        is_part = any(other.array.shape[1:] == value.array.shape or other.size < value.size for other in found)
        alike = [other for other in found if other.size == value.size]
        return alike if alike or (is_part and not self.run.error) else found  # `dh` may be one step of `h`

    def _of(self, value: Value) -> set[Site]:
        """The sites of forward whose gradient it is used as."""
        return {pair.gradient_at.site for pair in self.pairs(value)}

    def _pairs(self, value: Value) -> list[Pair]:
        """In a loop, early turns run through the wrong line again, so they take their role from the last turns.

        Backward may go through the loop in reverse, or in order.
        """
        last = self.turns[value.site][:-_TURNS - 1:-1] if value.turn is not None and not self.run.error else []
        for other in [value] * (value in last) + last[:3]:
            if found := self._measured(other):
                ahead = (other.turn or 0) - (value.turn or 0)
                shifted = [
                    (self.truth.at.get((at.site.number, (at.turn or 0) + turns)), weight, name)
                    for at, weight, name in found for turns in {ahead, -ahead}
                ]
                return [Pair(at, weight, name) for at, weight, name in shifted if at and at.size == value.size]
        return []

    def _measure(self, value: Value) -> list[Pair]:
        node = value.site.node
        if value.site.assigns and not value.is_new and value.parents and not isinstance(node, ast.Name | ast.arg):
            return self._measured(value.parents[-1])  # what went into a dict or an attribute cannot be nudged there
        if not value.size or isinstance(node, ast.Constant):
            return []
        changes, found = cache(partial(self._changes, value)), dict[Pair, None]()
        for name, weight in product(changes(0), self.weights(value)):
            agreeing = list(self.truth.moving(name, value.size))
            for k in self.truth.ks:
                if agreeing:
                    change, speeds = changes(k).get(name, 0) / weight, self._speeds(name, value.size, k)
                    allowance = 2 * self.truth.tolerance * abs(change)
                    agreeing = [other for other in agreeing if abs(speeds.get(other, 0) - change) < allowance]
            found |= dict.fromkeys(Pair(other, weight, name) for other in agreeing)
        return list(found)

    def _speeds_of(self, name: str, size: int, k: int) -> dict[Value, float]:
        return {value: along(speed, k) for value, speed in self.truth.moving(name, size, k).items()}

    def _changes(self, value: Value, k: int) -> dict[str, float]:
        """Of each input's gradient along its direction, for a step of the value along its own."""
        h, bench = max(typical_size(value.array), 0.01) * (1 if self.truth.is_single else 1e-6), self.truth.bench
        with suppress(BackwardError):
            before, after = self.run.gradients, bench.gradients(nudging(value, h * direction(value.size, k)))
            changes = {
                name: along(1.0 * after[name] - before[name], k) / h
                for name, array in bench.subject.arrays.items()
                if after[name] is not None and after[name].shape == array.shape == before[name].shape
            }
            return {name: change for name, change in changes.items() if abs(change) > 1e-7}
        return {}
