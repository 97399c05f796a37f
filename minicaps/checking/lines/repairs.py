"""Trying edits on the lines under suspicion. Nothing of the user's is changed for longer than one trial."""

import ast
import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from minicaps.checking.lines import edits
from minicaps.checking.lines.edits import Edit
from minicaps.checking.lines.recording import Value
from minicaps.checking.lines.review import Review
from minicaps.checking.lines.source import Place, Source, hook_call, running
from minicaps.checking.lines.suspects import Suspects
from minicaps.checking.lines.taps import Site, loaded

_BUDGET = 1.5e6  # in the units of `Bench.cost`
_SHARED = re.compile(r"(self|ctx)\.\w+(\['\w+'\])?|[A-Z_]{2,}")  # what forward reads, and backward could too


class Repair(NamedTuple):
    edit: Edit
    source: Source
    place: Place
    cause: str
    texts: tuple[str, str]  # before and after, with enough around them to find the spot


class Workshop:
    def __init__(self, review: Review, name: str) -> None:
        self.review, self.truth, self.bench = review, review.truth, review.bench
        arrays, now = self.bench.subject.arrays, review.run.gradients
        self.wanted = [name, *(other for other in arrays if other != name and self._is_right(other, now.get(other)))]
        if review.run.error:
            self.wanted = list(arrays)
        self.left, self.other_dy = _BUDGET, self.bench.dy * self.bench.direction(self.bench.dy.size, 3)

    def repairs(self, suspects: Suspects) -> list[Repair]:
        """The best for each line that has one, the best first. Lines that the numbers cannot tell apart tie."""
        near = _latest(value for value in suspects.unproven)
        statements = {site.statement for site in near} | {suspects.wrong.site.statement, suspects.possible[-1].site.statement}
        copies = {v.site.statement for v in suspects.possible if v in self.review.carriers and _is_copy(v.site.statement)}
        statements |= copies
        everything = _latest(self.review.run.values)
        at_hand = _latest(v for v in self.bench.forward if _SHARED.fullmatch(v.site.text)) | everything
        near = {site: value for site, value in everything.items() if site.statement in statements}
        possible = {value.site.statement for value in suspects.possible}
        results = [value for value in self.review.run.values if value.is_assigned and value.array is not None]
        settled = {v.site.statement for v in results} - {v.site.statement for v in results if not self.review.is_total(v)}
        far = {site: value for site, value in everything.items() if site not in near and (
            site.statement in possible - settled or isinstance(site.statement, ast.If | ast.For | ast.While))}
        if suspects.wrong.array is None:  # the statement that raised ran only in part
            near |= {s: None for s in self.bench.sites if s.statement is suspects.wrong.site.statement and s not in near}

        found: dict[Place, Repair] = {}
        rounds = [(near, _small), (far, _small), (near, self._rescalings), (near, _replacements), (far, _replacements), (near, _additions)]
        for number, (sites, kind) in enumerate(rounds):
            if number in (2, 5) and any(repair.edit.cost == 0 and place in suspects.places for place, repair in found.items()):
                break
            for site, edit in sorted(kind(sites, at_hand), key=lambda pair: pair[1].cost):
                place = site.source.place(_line_of(edit, site))
                if (place not in found or edit.cost < found[place].edit.cost) and self._mends(site.source, edit):
                    found[place] = _described(edit, site, place)

        def rank(repair: Repair) -> tuple[int, ...]:
            is_copy = any(copy.lineno == repair.place.line for copy in copies) and repair.edit.cost > 0
            merit = self._merit(repair) if len(found) > 1 else 0
            return -merit, repair.edit.cost, not is_copy, repair.place not in suspects.places

        ranks = {place: rank(repair) for place, repair in found.items()}
        return [repair for place, repair in found.items() if ranks[place] == min(ranks.values())]

    def _rescalings(self, sites: dict[Site, Any], _: object) -> Iterator[tuple[Site, Edit]]:
        """A lost constant may be any number. Doubling a value shows which, if the gradient is linear in it."""
        name, now = self.wanted[0], self.review.run.gradients.get(self.wanted[0])
        for site, value in sites.items() if now is not None and now.size > 1 else ():
            if not site.assigns and value and value.array is not None:
                doubled = self._gradients(site.source, edits.scaled(site.node, 2.0)).get(name)
                if np.shape(doubled) == now.shape and (change := self.bench.along(1.0 * doubled - now)):
                    lack = (self.truth.of_input(name, 0) - self.bench.along(now)) / change
                    factors = (1 + lack, 1 / (1 - lack / 2) if lack != 2 else 0)  # as a factor, and as a divisor
                    yield from ((site, edits.scaled(site.node, float(f"{k:.7g}"))) for k in factors if 1e-6 < abs(k) < 1e6)

    def _gradients(self, source: Source, edit: Edit, dy: np.ndarray | None = None) -> dict[str, Any]:
        self.left -= 300 + self.bench.cost + len(self.review.run.values) / 2
        if self.left > 0:
            with suppress(Exception), _applied(source, edit), running({source: source.compiled(source.node, self.bench.hook)}):
                return self.bench.gradients(dy=dy)
        return {}

    def _mends(self, source: Source, edit: Edit) -> bool:
        for dy in (self.bench.dy, self.other_dy):
            gradients = self._gradients(source, edit, dy)
            given = [name for name in self.wanted if gradients.get(name) is not None or not self.review.run.error]
            if not given or not all(self._is_right(name, gradients.get(name), dy) for name in given):
                return False
        return True

    def _is_right(self, name: str, gradient: Any, dy: np.ndarray | None = None) -> bool:
        if gradient is None or gradient.shape != self.bench.subject.arrays[name].shape:
            return False
        scale = max(float(np.linalg.norm(gradient)), 1e-3)
        return np.isfinite(scale) and all(
            abs(self.bench.along(gradient, k) - self.truth.of_input(name, k, dy)) <= 5 ** (not self.truth.is_single) * self.truth.tolerance * scale
            for k in range(3)
        )

    def _merit(self, repair: Repair) -> int:
        """A repair at the slip leaves every value right. One that makes up for it elsewhere does not."""
        bench = copy.copy(self.bench)
        with suppress(Exception), _applied(repair.source, repair.edit, guarded=False):
            bench.tap_sources()
            return Review(self.truth, bench.record()).merit()
        return 0


def _is_copy(statement: Any) -> bool:
    """`a = b` does nothing, so it may have lost what it should do."""
    return isinstance(statement, ast.Assign) and all(isinstance(n, ast.Name) for n in (statement.value, *statement.targets))


def _latest(values: Any) -> dict[Site, Any]:
    return {value.site: value for value in values}


def _small(sites: dict[Site, Any], everything: dict[Site, Value]) -> Iterator[tuple[Site, Edit]]:
    for statement, site in {site.statement: site for site in sites if not isinstance(site.node, ast.arg)}.items():
        for node in _own_nodes(statement):
            yield from ((site, edit) for edit in edits.reworded(node))
    for site, value in sites.items():
        if not site.assigns and not site.is_opened:
            is_array = value is None or value.array is not None
            if is_array or isinstance(site.node, ast.Name | ast.Attribute):
                yield from ((site, edit) for edit in edits.extended(site.node, is_array))


def _replacements(sites: dict[Site, Any], everything: dict[Site, Value]) -> Iterator[tuple[Site, Edit]]:
    is_loose = None in sites.values() or any(v.array is None and v.site.assigns for v in sites.values())
    for site, value in sites.items():
        if not site.assigns and _is_operand(site):
            for other, kind in _operands(site, everything).items():
                if other != site.text and (is_loose or value is None or kind == (value.array is not None) or not np.ndim(value.array) and not kind):
                    yield site, Edit(site.node, ast.parse(other, mode="eval").body, "operand")
                    yield from ((site, edit) for edit in edits.replaced_throughout(site.statement, site.node, other))


def _additions(sites: dict[Site, Any], everything: dict[Site, Value]) -> Iterator[tuple[Site, Edit]]:
    """Anywhere in a product is the same place for another factor."""
    inner = {id(part) for site in sites if isinstance(site.node, ast.BinOp) and isinstance(site.node.op, ast.Mult)
             for part in (site.node.left, site.node.right) if not isinstance(part, ast.BinOp) or isinstance(part.op, ast.Mult)}
    for site, value in sorted(sites.items(), key=lambda pair: id(pair[0].node) in inner):
        is_array = not value or value.array is not None
        if not site.assigns and (is_array or (isinstance(site.node, ast.Name) and not site.is_opened)):
            for other in [other for other, kind in _operands(site, everything).items() if is_array or not kind]:
                for edit in edits.joined(site.node, ast.parse(other, mode="eval").body):
                    if id(site.node) not in inner or edit.cause == "missing-path":
                        yield site, edit


def _operands(site: Site, everything: dict[Site, Value]) -> dict[str, bool]:
    """What else the function has at hand, and whether each is an array."""
    return {other.text: value.array is not None for other, value in reversed(everything.items())
            if (other.source is site.source or _SHARED.fullmatch(other.text)) and (_is_operand(other) or other.source is not site.source) and (value.array is not None or value.is_number)}


def _is_operand(site: Site) -> bool:
    is_access = isinstance(site.node, ast.Attribute | ast.Subscript) and getattr(site.node, "attr", "") != "T"
    return isinstance(site.node, ast.Name | ast.arg) or (is_access and not site.assigns)


def _own_nodes(statement: Any) -> Iterator[ast.AST]:
    """Without the statements inside it."""
    yield statement
    for part in ast.iter_child_nodes(statement):
        if isinstance(part, ast.expr):
            yield from ast.walk(part)


def _described(edit: Edit, site: Site, place: Place) -> Repair:
    """A number, or a name that the line has twice, is shown within the operation around it."""
    around = [node for node in ast.walk(site.statement) if any(part is edit.old for part in ast.walk(node))]
    is_number = isinstance(getattr(getattr(edit.old, "operand", edit.old), "value", None), int | str)
    is_unclear = is_number or [ast.unparse(node) for node in _own_nodes(site.statement)].count(ast.unparse(edit.old)) > 1
    operations = (node for node in around[-2::-1] if isinstance(node, ast.BinOp | ast.Call | ast.Subscript | ast.Compare))
    shown = next(operations, None) if is_unclear else None
    is_index = any(getattr(outer, "slice", None) is inner for outer, inner in pairwise(around))
    cause = "axis" if is_index or (is_number and isinstance(shown, ast.Call)) else edit.cause
    before = ast.unparse(shown or edit.old)
    with _applied(site.source, edit, guarded=False):
        return Repair(edit, site.source, place, cause, (before, ast.unparse(shown or edit.new)))


def _line_of(edit: Edit, site: Site) -> int:
    """In a formula over several lines, a sign goes with the term after it."""
    return (edit.old.right if isinstance(edit.old, ast.BinOp) and edit.cause == "sign" and not edit.cost else edit.old).lineno


@contextmanager
def _applied(source: Source, edit: Edit, guarded: bool = True) -> Iterator[None]:
    new = edit.new
    if isinstance(new, ast.AugAssign) and edit.cause == "overwritten":  # a = a + b writes into nothing new
        new = ast.Assign([new.target], ast.BinOp(loaded(new.target), new.op, new.value))
    elif guarded and isinstance(new, ast.expr) and not isinstance(getattr(new, "ctx", None), ast.Store):
        new = hook_call("own", new)
    elif guarded and isinstance(new, ast.Assign):
        new = ast.Assign(new.targets, hook_call("own", new.value))
    holder, field, value = next(
        (holder, field, value) for holder in ast.walk(source.node) for field, value in ast.iter_fields(holder)
        if value is edit.old or (isinstance(value, list) and any(part is edit.old for part in value))
    )
    new = ast.fix_missing_locations(ast.copy_location(new, edit.old) if not hasattr(new, "lineno") else new)
    setattr(holder, field, [new if part is edit.old else part for part in value] if isinstance(value, list) else new)
    try:
        yield
    finally:
        setattr(holder, field, value)
