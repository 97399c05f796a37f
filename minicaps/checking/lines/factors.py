"""Telling a wrong factor, such as a local derivative on a line of its own, from a wrong use of it."""

import ast
from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from minicaps.checking.lines.bench import nudging
from minicaps.checking.lines.recording import Value, ancestors
from minicaps.checking.lines.review import Review
from minicaps.checking.lines.source import Place
from minicaps.checking.lines.suspects import Suspects

_BUDGET = 5e5  # in the units of `Bench.cost`, for each factor


def narrowed(review: Review, suspects: Suspects) -> list[Place]:
    """A factor that holds no gradient is wrong if a value or a slope of forward, put in its place, mends the result."""
    wrong, places = suspects.wrong, suspects.places
    factors = [v for v in suspects.unproven if v.size and v not in review.carriers and v.site.is_result
               and v.site.statement is not wrong.site.statement and v.site.place in places]
    arguments = [v for v in ancestors(factors, lambda v: v.site.source is not wrong.site.source)
                 if isinstance(v.site.node, ast.arg) and v.size and not review.is_namesake(v)]
    if not suspects.meant or any(_can_be_bettered(review, suspects, argument) for argument in arguments):
        return places  # a helper may be right, and called with the wrong value
    for factor in factors[::-1]:
        if factor.site.place in places and _can_be_bettered(review, suspects, factor):
            before = {value.site.place for value in ancestors([factor])}
            places = [place for place in places if place in before and place != wrong.site.place] or places
    return places


def _can_be_bettered(review: Review, suspects: Suspects, factor: Value) -> bool:
    truth, wrong = review.truth, suspects.wrong
    for other in islice(_candidates(review, suspects.meant[0], factor.size), int(_BUDGET / 3 / truth.bench.cost)):
        changed = review.bench.watched(wrong, nudging(factor, other - factor.array.ravel()))
        if any(truth.is_total_at(review.weight(wrong) * changed, value) for value in suspects.meant):
            return True
    return False


def _candidates(review: Review, near: Value, size: int) -> Iterator[np.ndarray]:
    """Forward's values, and ∂a/∂b for those that are computed about when `near` is."""
    truth = review.truth
    made = [uses[0] for (n, _), uses in truth.equal.items() if n == size]
    made = [value for value in made if abs(value.time - truth.uses(near.array)[0].time) < 60]
    yield from (value.array.ravel() for value in made)
    for name in review.bench.subject.arrays:
        speeds = [speed for value, speed in truth.moving(name, size).items() if value in made]
        yield from (later / earlier for earlier, later in combinations(speeds, 2) if earlier.all())
