"""One run of tapped code, written down: each value, and the values that it was computed from."""

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minicaps.checking.lines.taps import Site
from minicaps.checking.nested import leaves
from minicaps.checking.torch_function import as_numpy, is_tensor

_MOST_ENTRIES = 4e7
_MOST_VALUES = 200_000


class OverBudgetError(BaseException):
    """No `except Exception` in the code under test may stop it."""


@dataclass(eq=False)
class Value:
    site: Site
    key: tuple[int, int]       # the site's number, and how often it had been passed before
    time: int
    array: np.ndarray | None   # a copy; None for what holds no floats, such as a size or a tuple
    parents: list["Value"] = field(repr=False)
    is_new: bool               # computed here, and not only read, named or handed on
    in_place: bool = False
    holds_arrays: bool = False
    is_number: bool = False    # a whole number, or an array of them

    @property
    def is_assigned(self) -> bool:
        return self.site.assigns or self.in_place


class Recorder:
    """A tap that changes nothing. An array is followed by its identity, through calls, containers and views."""

    def __init__(self, sites: list[Site]) -> None:
        self.sites, self.values, self.entries = sites, list[Value](), 0
        self._counts = Counter[int]()
        self._unused = defaultdict[int, list[tuple[Value, Any]]](list)  # by site, until their expression is computed
        self._last: dict[int, tuple[Value, Any]] = {}     # by site
        self._made: dict[int, list[tuple[Value, Any]]] = {}   # by identity; holding the object keeps that unique
        self._written: dict[int, list[tuple[Value, Any]]] = {}  # by the identity of the array that owns the memory
        self._named: dict[str, list[tuple[Value, Any]]] = {}  # for whole numbers, whose identity says nothing

    def __call__(self, number: int, x: Any) -> Any:
        site, key = self.sites[number], (number, self._counts[number])
        self._counts[number] += 1
        if site.assigns:
            children = [self._last[i] for i in site.children if i in self._last]
        else:
            children = [child for i in site.children for child in self._unused.pop(i, ())]
        if callable(x):
            return x
        parents, origins = [value for value, _ in children], self._origins(x, site)
        if site.assigns and isinstance(site.statement, ast.AugAssign):  # `a += b` makes a new `a` if that is a number
            origins = origins or [value for value, _ in self._named.get(site.text, ())]
            value = self._add(site, key, x, [*parents, *origins], is_new=True, in_place=True)
        elif site.assigns and isinstance(site.node, ast.Subscript) and not any(x is child for _, child in children):
            value = self._add(site, key, x, [*parents, *origins], is_new=True, in_place=True)
        elif origins and _has_identity(x):  # only handed on; an index that chose it still counts
            indices = [] if site.assigns or isinstance(site.node, ast.Call) else [p for p in parents if p.array is None]
            is_written = self._has_changed(x, origins)  # by `out=`, or by a method such as `mul_`
            value = self._add(site, key, x, [*(parents if is_written else indices), *origins], is_written, is_written)
        else:
            is_new = not (site.assigns or isinstance(site.node, ast.Name) or _is_taken(site, children))
            value = self._add(site, key, x, [*parents, *origins], is_new)
        self._last[number] = value, x
        self._unused[number].append((value, x))
        if site.assigns:
            self._named[site.text] = [(value, x)]
        for child, argument in children if isinstance(site.node, ast.Call) else ():  # np.add.at(dx, ...) and its like
            if child.array is not None and self._has_changed(argument, [child, *self._origins(argument, site)]):
                self._add(child.site, (-1, 0), argument, parents, is_new=True, in_place=True)
        return x

    def _add(
        self, site: Site, key: tuple[int, int], x: Any, parents: list[Value], is_new: bool, in_place: bool = False
    ) -> Value:
        array = floats(x)
        if array is not None:
            same = next((p.array for p in parents[::-1] if not is_new and p.array is not None), None)
            array = same if same is not None and np.array_equal(same, array) else np.array(array, np.float64)
            self.entries += array.size * (array is not same)
        if self.entries > _MOST_ENTRIES or len(self.values) > _MOST_VALUES:
            raise OverBudgetError
        value = Value(site, key, len(self.values), array, list(dict.fromkeys(parents)), is_new, in_place)
        value.holds_arrays = isinstance(x, list | tuple) and not site.is_opened and any(map(_has_identity, x))
        value.is_number = array is None and (isinstance(x, int | np.integer) or _has_identity(x))
        self.values.append(value)
        if _has_identity(x) and (is_new or site.is_handing_on):
            self._made[id(x)] = [(value, x)]
        if in_place and array is not None:
            self._written[id(_owner(x))] = [(value, x)]
        return value

    def _origins(self, x: Any, site: Site) -> list[Value]:
        """The values through which `x` came to be as it is."""
        if isinstance(site.node, ast.arg):  # from the call that has just been made
            passed = [self._last[value.key[0]] for value in self.values[:-30:-1] if value.key[0] >= 0]
            if found := [value for value, argument in passed if argument is x and not value.site.assigns]:
                return found[:1]
        found = [value for value, named in self._named.get(site.text, ()) if named is x and not site.assigns]
        if _has_identity(x):
            found = found or [value for value, _ in self._made.get(id(x), ())]
            return found + [v for v, _ in self._written.get(id(_owner(x)), ()) if found and v.time > found[0].time]
        if isinstance(x, list | tuple) and not site.assigns and not site.is_opened and not isinstance(site.node, ast.Call):
            found += [value for leaf in leaves(x) if _has_identity(leaf) for value in self._origins(leaf, site)]
        return found

    @staticmethod
    def _has_changed(x: Any, earlier: list[Value]) -> bool:
        last = max(earlier, key=lambda value: value.time, default=None)
        if last is None or last.array is None or (now := floats(x)) is None or now.shape != last.array.shape:
            return False
        return not np.array_equal(now, last.array, equal_nan=True)


def floats(x: Any) -> np.ndarray | None:
    """A float, an array of floats or a mask, as an array."""
    x = x if isinstance(x, np.ndarray) else as_numpy(x)
    is_wanted = isinstance(x, float) or (isinstance(x, np.ndarray | np.floating) and x.dtype.kind in "fb")
    return np.asarray(x) if is_wanted else None


def ancestors(values: Iterable[Value], through: Callable[[Value], bool] = lambda _: True) -> list[Value]:
    """`values` and all that they were computed from, in the order of time. The walk enters only what `through` lets."""
    found = set(values)
    waiting = list(found)
    while waiting:
        new = {parent for parent in waiting.pop().parents if parent not in found and through(parent)}
        found |= new
        waiting += new
    return sorted(found, key=lambda value: value.time)


def _has_identity(x: Any) -> bool:
    return isinstance(x, np.ndarray | float | np.floating) or is_tensor(x)


def _is_taken(site: Site, children: list[tuple[Value, Any]]) -> bool:
    """Out of an object or a container, as `cache.x` and `saved[0]` are, and `x.T` and `x[0]` are not."""
    is_access = isinstance(site.node, ast.Attribute | ast.Subscript)
    return is_access and not (children and _has_identity(children[0][1]))


def _owner(x: Any) -> Any:
    base = getattr(x, "_base" if is_tensor(x) else "base", None)
    return x if base is None else base
