"""Which step of forward was mishandled: change forward, and ask if the hand-written gradient is its derivative.

With v₀ a value where the input stands, its tap returns v₀ + k (v − v₀). For k = 0 the path through it is missing;
any other k is a wrong sign or factor on that path. Or it returns v₀ + (u − u₀) for its operand u, which leaves out
the derivative of one operation.
"""

import ast
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from minicaps.checking.lines.bench import shifted
from minicaps.checking.lines.hook import Tap
from minicaps.checking.lines.recording import Value, ancestors, floats
from minicaps.checking.lines.review import Review
from minicaps.checking.lines.source import Place
from minicaps.checking.lines.suspects import Suspects
from minicaps.checking.lines.truth import Truth

_BUDGET = 6e5  # in the units of `Bench.cost`
_DIRECTIONS = range(3)


class Story(NamedTuple):
    """A change to forward that the hand-written gradient is the derivative of."""

    value: Value
    k: float = 0.0
    operand: Value | None = None
    is_whole: bool = False  # all of the gradient passes through this value, so every step before and after fits too

    @property
    def cause(self) -> str:
        return "missing-factor" if self.operand else {0: "missing-path", -1: "sign"}.get(self.k, "scale")


def stories(truth: Truth, name: str, gradient: np.ndarray) -> list[Story]:
    """All of the simplest kind that fits."""
    by_hand = np.array([truth.bench.along(gradient, k) for k in _DIRECTIONS])
    true = np.array([truth.of_input(name, k) for k in _DIRECTIONS])
    size, gap = float(np.abs([true, by_hand]).max()), float(np.abs(by_hand - true).max())
    allowance = min(gap / 10, truth.tolerance * size) if truth.is_single else min(gap / 100, 1e-7 * size)

    def slope(story: Story, k: int) -> float:
        return truth.through(name, k, lambda: _telling(truth, story))

    def fits(story: Story) -> bool:
        return all(abs(slope(story, k) - by_hand[k]) <= allowance for k in _DIRECTIONS)

    moving = {v.key[0]: v for v in truth.values if not v.site.assigns and v.key in truth.motion(name, 0)}
    values = list(moving.values())[-int(_BUDGET / truth.bench.cost / 8) - 1:]
    frozen = {value: slope(Story(value), 0) for value in values}
    frozen = {value: rest for value, rest in frozen.items() if abs(rest - true[0]) > allowance}

    def candidates() -> Iterator[list[Story]]:
        plain = [Story(value, is_whole=abs(rest) <= allowance) for value, rest in frozen.items()]
        yield [story for story in plain if abs(frozen[story.value] - by_hand[0]) <= allowance]
        yield [story._replace(k=-1) for story in plain]
        factors = [(by_hand[0] - frozen[s.value]) / (true[0] - frozen[s.value]) for s in plain]
        yield [s._replace(k=float(k)) for s, k in zip(plain, factors, strict=True) if gradient.size > 2 and gap > size / 50]
        yield [Story(value, operand=operand) for value in frozen if value.is_new for operand in value.parents
               if np.shape(operand.array) == np.shape(value.array) and operand.key[0] in moving]

    return next((found for kind in candidates() if (found := [story for story in kind if fits(story)])), [])


def likeliest(found: list[Story], truth: Truth, suspects: Suspects, step: Place | None) -> Story | None:
    """Along one chain all fit. Prefer a use of the value whose gradient is wrong, and then the last named one."""
    meant = {use.key[0] for value in suspects.meant for use in truth.uses(value)}
    if step:  # a story of the line that makes the value says no more than that its gradient is wrong
        found = [story for story in found if story.value.site.place == step or not (story.value.is_new and story.value.key[0] in meant)]
    found = [story for story in found if story.operand or not story.is_whole or story.value.site.place == step]
    return max(found, default=None, key=lambda story: (
        story.value.site.place == step, story.value.key[0] in meant, not story.value.is_new, story.value.time
    ))


def step_between(review: Review, suspects: Suspects) -> Place | None:
    """The line of forward that leads from the value whose gradient is wrong to those whose gradients it is made of."""
    truth = review.truth
    starts = {use for value in suspects.meant for use in truth.uses(value)}
    feeding = [parent for value in suspects.unproven for parent in value.parents if review.is_judged(parent)]
    matched = {value for parent in feeding for value in review.matches(parent)}
    ends = matched - starts or {value for value in truth.values if np.array_equal(np.ravel(value.array), truth.bench.y)}
    upstream = ancestors(ends, lambda value: value not in starts and value not in ends and value.array is not None)
    reached = set(starts - matched)
    for value in upstream:
        if any(parent in reached and parent not in ends for parent in value.parents):
            reached.add(value)
    places = {value.site.place for value in reached - starts if value.is_new}
    return places.pop() if len(places) == 1 else None


def without_epsilons(truth: Truth, dropped: dict[Place, float]) -> Tap:
    """A tap that takes out each small number that is added to something, or is a floor under it."""
    sites = truth.bench.sites
    guards = {child for site in sites for child in site.children if _may_guard(site.node)}

    def tap(number: int, x: Any) -> Any:
        if number not in guards or not isinstance(x, float) or not 0 < x <= 1e-4:
            return x
        dropped[sites[number].place] = x
        return 0.0

    return tap


def _may_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return any(word in ast.unparse(node.func) for word in ("max", "clip", "clamp"))
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


def _telling(truth: Truth, story: Story) -> Tap:
    site, operand = story.value.key[0], story.operand.key[0] if story.operand else None
    passed, moved = Counter[int](), dict[int, Any]()

    def tap(number: int, x: Any) -> Any:
        if number != site and number != operand:
            return x
        start, now = truth.at.get((number, passed[number])), floats(x)
        passed[number] += 1
        if start is None or now is None:
            return x
        moved[number] = np.subtract(now, start.array, where=now != start.array, out=np.zeros(now.shape))
        if number != site:
            return x
        return shifted(x, (story.k - 1) * moved[site] if operand is None else moved[operand] - moved[site])

    return tap
