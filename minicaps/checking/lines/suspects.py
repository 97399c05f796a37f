"""From a wrong gradient back to the lines that can have spoilt it."""

import ast
from dataclasses import dataclass
from traceback import walk_tb

import numpy as np

from minicaps.checking.contract import same
from minicaps.checking.lines.bench import nudging
from minicaps.checking.lines.paths import Paths
from minicaps.checking.lines.recording import Value, ancestors
from minicaps.checking.lines.review import Review
from minicaps.checking.lines.source import Place


@dataclass
class Suspects:
    result: Value          # the wrong gradient as it was returned, or the statement that raised
    wrong: Value           # the first value that is known to be wrong
    meant: list[Value]     # the values of forward that it may be meant as the gradient at
    unproven: list[Value]  # it and what it is computed from, back to values that are right
    places: list[Place]    # the lines that compute those
    possible: list[Value]  # all that comes before the part of backward that is known to be right


class Tracer:
    """Knows the values that are wrong though nothing before them is, and those that lead to something right."""

    def __init__(self, review: Review, paths: Paths) -> None:
        self.review, self.paths, values, proven = review, paths, review.run.values, _proven(review)
        vouched = set[Value]()  # a right result vouches for its parts, unless it is smaller: a sum can cancel an error
        for value in [value for value in values[::-1] if review.weight(value) == 1]:
            if value in vouched or value in proven:
                vouched.update(parent for parent in value.parents if 0 < parent.size <= value.size)
        self.first_wrong, spoilt = list[Value](), set[Value]()
        for value in values:
            if not spoilt.isdisjoint(value.parents):
                spoilt.add(value)
            elif value not in vouched and review.wrong_by_role(value) and not self._is_one_part(value):
                spoilt.add(value)
                self.first_wrong.append(value)
        self.cleared = set(ancestors([value for value in proven if value not in spoilt], lambda value: value.size))

    def suspects(self, name: str) -> Suspects | None:
        review = self.review
        if not (result := self._raising() if review.run.error else self._returned(name)):
            return None
        before, wrong = ancestors([result]), result
        meant = [] if review.run.error else review.truth.uses(review.bench.subject.arrays[name])[:1]
        if result.size and not np.isfinite(result.array).all():
            wrong, meant = next(v for v in before if v.is_new and v.size and not np.isfinite(v.array).all()), []
        elif by_role := next((value for value in self.first_wrong if value in before), None):
            wrong, meant = by_role, review.roles.meant_by_role(by_role)
        possible = ancestors([wrong])
        by_name = next((value for value in possible if value not in self.cleared and review.wrong_by_name(value)), None)
        if by_name and by_name.array is not wrong.array:
            wrong, meant = by_name, review.roles.meant_by_name(by_name)
        if review.is_misplaced(wrong):  # a sign that is lost later makes a right value look like another's
            possible = [*before, wrong]
        wrong, unproven, places = self._around(wrong)
        others = [self._around(other)[2] for other in self.first_wrong[:8]]
        shared = [place for place in places if all(place in theirs for theirs in others)]  # one slip before them all
        return Suspects(result, wrong, meant, unproven, shared or places, possible)

    def doubts(self, suspects: Suspects, others: list[Suspects]) -> list[Place]:
        """Lines that only look right, for when no edit mends the one suspect.

        A factor may equal a slope of forward by chance. That is likely if the suspect is a plain product, where edits
        try nearly everything, or if another wrong line reads the same factor.
        """
        statement = suspects.wrong.site.statement
        calls = [ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)]
        is_plain = all(call.endswith("_") for call in calls) and not any(
            isinstance(node, ast.Subscript | ast.Constant | ast.Compare) for node in ast.walk(statement)
        )
        shared = {place for other in others if other.places != suspects.places for place in self._factors(other)}
        return [place for place in self._factors(suspects) if is_plain or place in shared]

    def _factors(self, suspects: Suspects) -> dict[Place, None]:
        review, statement = self.review, suspects.wrong.site.statement
        made = [_where_made(v) for v in suspects.possible if v.site.statement is statement and not v.is_new]
        return dict.fromkeys(
            v.site.place for v in made if v.site.statement is not statement and v.is_assigned and _is_worked_out(v)
            and not (v in self.cleared or v in review.carriers or review.is_namesake(v))
        )

    def _is_one_part(self, value: Value) -> bool:
        """A right part of a gradient may be passed back apart from the rest. It is wrong only if a part is lost."""
        stories = (story for name in self.review.truth.failing[:3] for story in self.paths.stories(name))
        review, role = self.review, self.review.roles.of(value)
        is_part = review.is_right(value) and review.weight(value) in [pair.weight for pair in review.roles.pairs(value)]
        return is_part and not any(story.cause == "missing-path" and story.value.site in role for story in stories)

    def _around(self, wrong: Value) -> tuple[Value, list[Value], list[Place]]:
        """The value to blame, what it rests on that is unproven, and their lines."""
        review, made = self.review, _where_made(wrong)
        is_named_truly = review.is_named_truly(made)
        readers = {other.site.statement for other in self.first_wrong if _where_made(other) is made}
        is_read_once = made.site.statement is not wrong.site.statement and len(readers) < 2  # two seldom slip alike
        is_only_returned = isinstance(wrong.site.statement, ast.Return) and not wrong.site.computes
        may_be_misread = is_named_truly or (is_named_truly is None and not is_only_returned)
        if is_read_once and may_be_misread and self._is_sound(made, wrong):
            is_vouched = is_named_truly or made in self.cleared or made not in review.carriers
            blamed = [wrong] if is_vouched or isinstance(made.site.node, ast.arg) else [made, wrong]
            return blamed[0], blamed, [value.site.place for value in blamed]
        term = self._only_unproven_term(made)
        own = [parent for parent in term.parents if parent.site.statement is term.site.statement and not term.is_new]
        unproven = ancestors([term, *own], self._is_unproven)
        tried = (*review.bench.forward, *self.cleared)  # a helper that forward uses, or that is right in another call
        elsewhere = {value.site for value in tried if value.site.source is not term.site.source}
        computed = [v for v in unproven if v is term or (v.site not in elsewhere and (v.is_new or _is_idle(v)))]
        places = [value.site.place for value in computed if not isinstance(value.site.node, ast.arg)]
        return made, unproven, list(dict.fromkeys(places)) or [wrong.site.place]

    def _is_sound(self, made: Value, read: Value) -> bool:
        """A sound value in the wrong place is the fault of the line that reads it, unless it was meant as another."""
        if made not in self.review.carriers and not self.review.matches[made]:
            return self.review.is_known(made) and bool(np.any(made.array)) and not _is_idle(made)
        return self.review.is_misplaced(read) or (made in self.cleared and not self.review.matches[made])

    def _is_unproven(self, value: Value) -> bool:
        review, made = self.review, _where_made(value)
        if value in self.cleared or value in review.upstream or review.is_right(value):
            return False
        if value.kind == "container":
            return not value.site.is_opened
        if _is_idle(made) and made not in review.carriers and not review.is_namesake(made):
            return True
        if value.array is None and review.run.error:  # the arithmetic of an index
            return not value.is_new or (isinstance(value.site.node, ast.BinOp | ast.Subscript) and _computes(value))
        return not review.is_known(value)

    def _only_unproven_term(self, total: Value) -> Value:
        """If a term of a sum is added in rightly, and the rest of the sum is right, then that term is wrong."""
        review = self.review
        while role := review.roles.of(total):
            added = [p for p in total.parents if p.size == total.size and role & review.roles.of(p)]
            terms = [term for term in added if not review.is_right(term) and term.array.any()]
            if len(terms) != 1 or total.site.is_copy or not self._is_open(terms[0]):
                break
            rest = total.array.ravel() - terms[0].array.ravel()
            is_right = not rest.any() or any(value.site in role for value in review.truth.whose_gradient(rest))
            if not is_right and not all(p in added for p in total.parents if p.size):
                break
            total = terms[0]
        return total

    def _is_open(self, value: Value) -> bool:
        """Whether it is an earlier state of the sum, or a value that nothing speaks for."""
        made = _where_made(value)
        is_spoken_for = self.review.matches[made] or self.review.is_known(made) or made in self.cleared
        return value.is_assigned or not is_spoken_for

    def _returned(self, name: str) -> Value | None:
        """Two gradients may be equal by mistake; then a nudge tells which value is which."""
        bench, run = self.review.bench, self.review.run
        gradient = run.gradients[name]
        equal = [v for v in run.values[::-1] if v.array is not None and np.array_equal(v.array, gradient, True)]
        swaying = (v for v in equal[:6] if not same(bench.gradients(nudging(v, np.ones(v.size)))[name], gradient))
        return next(swaying, next(iter(equal), None))

    def _raising(self) -> Value | None:
        """A value that stands for the statement that raised. Its parents are what that and the calls to it had read."""
        values, error = self.review.run.values, self.review.run.error
        sites = []
        for frame, line in walk_tb(error.__traceback__ if error else None):
            there = [site for site in self.review.bench.sites if site.spans(frame.f_code.co_filename, line)]
            sites += sorted(there, key=lambda site: (-site.statement.lineno, abs(site.line - line)))[:1]
        if not sites:
            return None
        statements = [site.statement for site in sites]
        read = {value.site: value for value in values if value.site.statement in statements}
        target = getattr(statements[-1], "target", None) or getattr(statements[-1], "targets", [ast.Pass()])[0]
        names = {node.id for node in ast.walk(target) if isinstance(node, ast.Name)}
        written = {value.site.text: value for value in values if value.site.assigns and value.site.text in names}
        return Value(sites[-1], None, len(values), None, [*read.values(), *written.values()], True, kind="other")


def _proven(review: Review) -> set[Value]:
    """The values that are the first to hold some true gradient, and that do not hold it by chance."""
    proven, seen = set(), set[Value]()
    for value in [value for value in review.run.values if review.matches[value]]:
        is_sound = review.is_right(value) and (value.is_assigned or review.roles.of(value))
        if is_sound or (value.is_assigned and review.is_named_truly(value)):
            if not seen.issuperset(review.matches[value]) and value not in review.upstream:
                proven.add(value)
            seen.update(review.matches[value])
    return proven


def _where_made(value: Value) -> Value:
    """Back through reads, calls and returns, to the statement that computed or chose it."""
    while not value.is_new and (same := [p for p in value.parents if p.array is value.array and p.kind == value.kind]):
        earlier = same[-1]
        is_made_here = earlier.is_new and earlier.site.statement is value.site.statement
        is_passed_through = isinstance(getattr(value.site.statement, "value", None), ast.Call) and not is_made_here
        if value.site.is_result and not is_passed_through and (value.site.assigns or _is_idle(value)):
            break
        if isinstance(earlier.site.node, ast.arg) and not earlier.parents:  # what backward was given is right
            break
        value = earlier
    return value


def _is_idle(value: Value) -> bool:
    """`a = b` and `a = 1` compute nothing, so they may have lost what they should compute. So may `return s`."""
    site, given = value.site, getattr(value.site.statement, "value", None)
    if not site.is_result or value.in_place or value.kind not in ("floats", "whole"):
        return False
    if not site.assigns:
        return site.is_a_derivative and isinstance(given, ast.Name) and "grad" not in given.id and given.id[0] != "d"
    is_argument = isinstance(given, ast.Name) and given.id in [argument.arg for argument in site.source.node.args.args]
    is_unmeasured = site.is_a_derivative and value.array is None
    return (site.is_copy and not is_argument) or getattr(given, "value", None) == 1 or is_unmeasured


def _is_worked_out(value: Value) -> bool:
    """And not unpacked, counted by a loop, or read off a shape."""
    given = getattr(value.site.statement, "value", None)
    if value.kind == "whole" and given is not None:
        is_read = any(isinstance(node, ast.Attribute | ast.Call | ast.Subscript) for node in ast.walk(given))
        return not is_read and not isinstance(given, ast.Name)
    return value.site.computes and value.size > 1 and bool(value.array.any())


def _computes(value: Value) -> bool:
    return any(isinstance(node, ast.BinOp) for node in ast.walk(value.site.node))
