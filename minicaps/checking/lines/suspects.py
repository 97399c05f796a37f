"""From a wrong gradient back to the lines that can have spoilt it."""

import ast
from dataclasses import dataclass, replace
from itertools import islice
from traceback import walk_tb
from typing import Any

import numpy as np

from minicaps.checking.contract import same
from minicaps.checking.lines.bench import nudging
from minicaps.checking.lines.recording import Value, ancestors
from minicaps.checking.lines.review import Review
from minicaps.checking.lines.source import Place


@dataclass
class Suspects:
    wrong: Value           # the first value that is known to be wrong
    meant: list[Value]     # the values of forward that it may be meant as the gradient at
    unproven: list[Value]  # it and what it is computed from, back to values that are right
    places: list[Place]    # the lines that compute those
    possible: list[Value]  # all that comes before the part of backward that is known to be right


def result_of(review: Review, name: str) -> Value | None:
    """The value that was returned as a gradient, or one that stands for the statement that raised."""
    values, error = review.run.values, review.run.error
    if error is None:
        gradient = review.run.gradients[name]
        equal = [v for v in values[::-1] if v.array is not None and np.array_equal(v.array, gradient, equal_nan=True)]
        returned = (v for v in equal[:6] if not same(review.bench.gradients(nudging(v.key, 1 + 0 * gradient))[name], gradient))
        return next(returned, next(iter(equal), None))  # two gradients may be equal by mistake
    for frame, line in list(walk_tb(error.__traceback__))[::-1]:
        there = [site for site in review.bench.sites if site.source.code.co_filename == frame.f_code.co_filename
                 and site.statement.lineno <= line <= site.statement.end_lineno and not isinstance(site.node, ast.arg)]
        if there:
            site = min(there, key=lambda site: (site.statement.end_lineno - site.statement.lineno, abs(site.line - line)))
            read = {v.site: v for v in values if v.site.statement is site.statement}
            target = getattr(site.statement, "target", None) or getattr(site.statement, "targets", [site.statement])[0]
            names = {node.id for node in ast.walk(target) if isinstance(node, ast.Name)}
            written = {v.site.text: v for v in values if v.site.assigns and v.site.text in names}
            return Value(site, (-1, 0), len(values), None, [*read.values(), *written.values()], True)
    return None


class Tracer:
    """Knows the values that are wrong though nothing before them is, and those that lead to something right."""

    def __init__(self, review: Review) -> None:
        self.review, values = review, review.run.values
        proven, seen = [], set[Value]()
        for value in [v for v in values if review.is_judged(v) and review.is_right(v)]:
            if (value.is_assigned or review.role(value.key[0])) and not seen.issuperset(review.matches(value)):
                proven += [value] * (value not in review.upstream)
                seen.update(review.matches(value))
        self.cleared = set(ancestors(proven, lambda value: value.array is not None))
        self.trusted = {value.site for value in self.cleared - review.carriers}  # a helper that is right elsewhere
        self.first_wrong, spoilt = list[Value](), set[Value]()
        for value in values:
            if not spoilt.isdisjoint(value.parents):
                spoilt.add(value)
            elif review.wrong_by_role(value) and not self._leads_to(value, proven) and not self._has_partner(value):
                spoilt.add(value)
                self.first_wrong.append(value)

    def _leads_to(self, value: Value, proven: list[Value]) -> bool:
        """A right result vouches for a value only if it depends on it: a sum over the batch can cancel an error."""
        later = [other for other in proven if other.time > value.time and other.array is not value.array]
        return value in self.cleared and not self.review.is_misplaced(value) and self.review.bench.sways(value, later)

    def _has_partner(self, value: Value) -> bool:
        """A right part of a gradient is not wrong if the rest is passed back beside it, and joins it later."""
        review, spoilt = self.review, {value}
        if not review.is_right(value):
            return False
        for later in review.run.values[value.time:]:
            if not spoilt.isdisjoint(later.parents):
                spoilt.add(later)
                beside = [p for p in later.parents if p not in spoilt and p in review.carriers and p not in self.cleared]
                if any(np.any(p.array) and not review.is_right(p) and p not in review.upstream for p in beside):
                    return True
        return False

    def suspects(self, result: Value, meant: list[Value]) -> Suspects:
        review, before, wrong = self.review, ancestors([result]), result
        by_role = [value for value in before if value in self.first_wrong]
        if result.array is not None and not np.isfinite(result.array).all():
            wrong = next(v for v in before if v.array is not None and not np.isfinite(v.array).all() and v.is_new)
            meant = []
        elif by_role:
            wrong = by_role[0]
            meant = review.meant_by_role(wrong)
        possible = ancestors([wrong])
        by_name = next((v for v in possible if v not in self.cleared and review.wrong_by_name(v)), None)
        if by_name and by_name.array is not wrong.array:
            wrong, meant = by_name, review.meant_by_name(by_name)
        suspects = self._around(wrong, meant, possible)
        if len(suspects.places) > 1:  # one slip that spoils several values lies before each of them
            others = [self._around(other, [], []).places for other in self.first_wrong[:8]]
            shared = [place for place in suspects.places if all(place in places for places in others)]
            suspects.places = shared or suspects.places
        return suspects

    def _around(self, wrong: Value, meant: list[Value], possible: list[Value]) -> Suspects:
        review, made = self.review, _where_assigned(wrong)
        is_named_truly = self._is_named_truly(made)
        if made.site.statement is not wrong.site.statement and is_named_truly is not False and self._is_sound(wrong, made):
            is_vouched = made in self.cleared or made not in review.carriers or isinstance(made.site.node, ast.arg)
            blamed = [wrong] if is_named_truly or is_vouched else [made, wrong]
            return Suspects(blamed[0], meant, blamed, [value.site.place for value in blamed], possible)
        term = _only_unproven_term(review, made)
        unproven = ancestors([term], self._is_unproven)
        if not term.is_new:
            unproven = ancestors([*unproven, *(p for p in term.parents if p.site.statement is term.site.statement)], self._is_unproven)
        computed = [v for v in unproven if v.is_new or (v is term and not isinstance(v.site.node, ast.arg)) or (v.site.is_a_derivative and v.array is None)]
        in_forward = {value.site for value in review.bench.forward}
        places = [v.site.place for v in computed if v.site not in self.trusted and v.site not in in_forward]
        return Suspects(made, meant, unproven, list(dict.fromkeys(places)) or [made.site.place], possible)

    def _is_unproven(self, value: Value) -> bool:
        review = self.review
        if value.holds_arrays:
            return True
        if review.run.error and value.array is None:  # the arithmetic of an index
            return not value.is_new or isinstance(value.site.node, ast.BinOp | ast.Subscript) and not value.site.is_opened
        return not (value in self.cleared or value in review.upstream or review.is_right(value) or review.is_known(value))

    def _is_sound(self, wrong: Value, made: Value) -> bool:
        """A sound value in the wrong place is the fault of the line that reads it, unless it was meant as another."""
        review = self.review
        if made not in review.carriers:
            return review.is_known(made) and np.any(made.array)
        return made in self.cleared and not review.matches(made) or review.is_misplaced(wrong)

    def _is_named_truly(self, value: Value) -> bool | None:
        """Whether it is the gradient that its name says; None if that says nothing."""
        meant = self.review.meant_by_name(value) if value.array is not None else []
        return self.review.is_total_at(value.array, meant) if meant else None


def _where_assigned(value: Value) -> Value:
    """Back through reads, calls and returns, to the statement that computed or chose it."""
    while not value.is_new and (same := [parent for parent in value.parents if parent.array is value.array]):
        if value.site.assigns and not isinstance(value.site.node, ast.arg):
            made = same[-1]
            if made.is_new or not isinstance(made.site.node, ast.Call):
                break
        if isinstance(same[-1].site.node, ast.arg) and not same[-1].parents:  # what backward was given is right
            break
        value = same[-1]
    return value


def _only_unproven_term(review: Review, total: Value) -> Value:
    """If a term of a sum is added in rightly, and the rest of the sum is right, then that term is wrong."""
    while role := review.role(total.key[0]).keys():
        array: Any = total.array
        terms = [p for p in total.parents if np.size(p.array) == array.size and role & review.role(p.key[0]).keys()]
        terms = [term for term in terms if not review.matches(term) and not review.is_known(_where_assigned(term))]
        if len(terms) != 1:
            break
        rest = array.ravel() - np.ravel(terms[0].array)  # type: ignore[arg-type]
        others = [p for p in total.parents if p is not terms[0] and p.array is not None]
        is_right = not rest.any() or any(value.key[0] in role for value in review.truth.whose_gradient(rest))
        if not is_right and not all(review.is_right(p) and role & review.role(p.key[0]).keys() for p in others):
            break
        total = terms[0]
    return total


def replaceable(review: Review, suspects: Suspects) -> list[Place]:
    """The lines left once each factor that holds no gradient has been compared with forward's own slopes.

    A factor that is such a slope is right. One is wrong if a slope, or a value of forward, does better in its place.
    """
    truth, wrong = review.truth, suspects.wrong
    factors = [v for v in suspects.unproven if v not in review.carriers and v.site.statement is not wrong.site.statement
               and v.site.place in suspects.places and v.site.is_result and v.array is not None and v.key[0] >= 0]
    cleared = set[Value]()
    arguments = [v for v in ancestors(factors, lambda v: v.site.source is not wrong.site.source)
                 if isinstance(v.site.node, ast.arg) and v.array is not None and not review.is_namesake(v)]
    if any(_does_better(review, suspects, argument, []) for argument in arguments):
        return suspects.places  # a helper may be right, and called with the wrong value
    for factor in factors[::-1] if suspects.meant and wrong.key[0] >= 0 else ():
        array: Any = factor.array
        near = truth.uses(suspects.meant[0])[0]
        slopes = list(islice(truth.local_slopes(near, array.size), 1000))
        if factor in cleared or any(np.allclose(slope, array.ravel(), 100 * truth.tolerance, 1e-9) for slope in slopes):
            cleared.update(ancestors([factor]))
            continue
        if _does_better(review, suspects, factor, slopes):
            inner = [other for other in factors if other is not factor and other in ancestors([factor])]
            places = list(dict.fromkeys(value.site.place for value in (*inner, factor)))
            return replaceable(review, replace(suspects, places=places, unproven=inner))
    kept = {value.site.place for value in suspects.unproven if value not in cleared and value.is_new}
    return [place for place in suspects.places if place in kept or place not in {v.site.place for v in cleared}]


def _does_better(review: Review, suspects: Suspects, factor: Value, slopes: list[np.ndarray]) -> bool:
    array: Any = factor.array
    values: Any = [equals[0].array for (size, _), equals in review.truth.equal.items() if size == array.size]
    taps = (nudging(factor.key, other.ravel() - array.ravel()) for other in [*values[:100], *slopes])
    return bool(suspects.meant) and any(
        review.is_total_at(review.bench.watched(suspects.wrong, tap), suspects.meant) for tap in taps
    )
