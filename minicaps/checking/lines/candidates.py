"""Which edits to try on which lines, the likeliest first."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from minicaps.checking.lines import edits
from minicaps.checking.lines.edits import Edit
from minicaps.checking.lines.recording import Value, ancestors
from minicaps.checking.lines.review import Review
from minicaps.checking.lines.suspects import Suspects, Tracer
from minicaps.checking.lines.taps import Site

Trials: TypeAlias = Iterator[tuple[Site, Edit]]

_SHARED = re.compile(r"(self|ctx)\.\w+(\['\w+'\])?|[A-Z_]{2,}")  # what forward reads, and backward could read too


class Candidates:
    """`near` are the suspects, `beside` the statements whose results they read, and `far` all other possible ones."""

    def __init__(self, tracer: Tracer, suspects: Suspects) -> None:
        review = self.review = tracer.review
        self.last = {value.site: value for value in review.run.values}
        self.first = {value.site: value for value in review.run.values[::-1]}
        near = _statements([*suspects.unproven, suspects.wrong, suspects.possible[-1]])
        if review.run.error:
            near |= _statements(suspects.result.parents)
        reads = [value for value in suspects.possible if value.site.statement in near]
        makers = set(ancestors(reads, lambda value: not value.is_new or value.is_assigned or not value.size))
        doubtful = _statements(v for v in suspects.possible if not _is_settled(review, v))
        makers = {value for value in makers if value not in tracer.cleared or not value.site.computes}
        beside = _statements(value for value in suspects.possible if value.site.is_copy or value in makers) - near
        tests = {site.statement for site in self.last if isinstance(site.statement, ast.If | ast.For | ast.While)}
        self.near, self.beside, self.far, self.all = (
            [site for site in review.bench.sites if site.statement in statements and not isinstance(site.node, ast.arg)]
            for statements in (near, beside, (doubtful | tests) - near - beside, _statements(suspects.possible))
        )
        read = {site.text for site in self.last if not site.assigns}
        self.unused = {site.text for site in self.last if site.assigns and site.text not in read}
        self.is_upstream_unused = any(value.site.text in self.unused for value in review.upstream)

    def rounds(self) -> Iterator[Trials]:
        """A name that is never read is probably the one that is missing."""
        close = self.near + self.beside
        yield self._small(close + self.far)
        yield self._replaced(close, unused=True)
        yield self._joined(close, unused=True)
        yield self._joined(self.all if self.is_upstream_unused else [], unused=True)
        yield self._replaced(close + self.far, unused=False)
        yield self._joined(close, unused=False)

    def _small(self, sites: list[Site]) -> Trials:
        for statement, site in {site.statement: site for site in sites}.items():
            yield from ((site, edit) for node in own_nodes(statement) for edit in edits.reworded(node))
        for site in [site for site in sites if not site.assigns and not site.is_opened]:
            kind = self.last[site].kind if site in self.last else "floats"
            if kind in ("floats", "container") or (kind == "whole" and isinstance(site.node, ast.Name | ast.Attribute)):
                yield from ((site, edit) for edit in edits.extended(site.node, kind))

    def _replaced(self, sites: list[Site], unused: bool) -> Trials:
        for site in [site for site in sites if not site.assigns and _is_operand(site)]:
            kind = self.last[site].kind if site in self.last else None
            for other, value in self._at_hand(site, unused).items():
                is_loose = unused or self.review.run.error or kind is None
                may_hold_itself = value.kind == "container" != kind and isinstance(site.statement, ast.Expr)
                lends_a_one = site.is_opened and 1 in np.shape(value.array)  # as a size, that undoes any factor
                if other != site.text and (value.kind == kind or is_loose) and not may_hold_itself and not lends_a_one:
                    yield site, Edit(site.node, edits.parsed(other), "operand")
                    yield from ((site, edit) for edit in edits.replaced_throughout(site.statement, site.node, other))
        for statement, site in {site.statement: site for site in sites if not unused}.items():
            counters = [other for other, value in self._at_hand(site, unused).items() if value.kind == "whole"]
            indices = [node.slice for node in own_nodes(statement) if isinstance(node, ast.Subscript)]
            for index in [part for whole in indices for part in getattr(whole, "elts", [whole])]:
                if isinstance(getattr(getattr(index, "operand", index), "value", None), int):
                    yield from ((site, Edit(index, edits.parsed(other), "axis", 1)) for other in counters)

    def _joined(self, sites: list[Site], unused: bool) -> Trials:
        """Anywhere in a product is the same place for one more factor."""
        products = [site.node for site in sites if isinstance(getattr(site.node, "op", None), ast.Mult)]
        inner = {part for product in products for part in (product.left, product.right)}
        for site in [site for site in sites[::-1] if not site.assigns and not site.is_opened]:  # the outermost first
            value = self.last.get(site)
            if value and value.kind not in ("floats", "whole"):
                continue
            for other, known in self._at_hand(site, unused).items():
                if other != site.text and (known.kind == "whole" or (known.size and _may_meet(value, known))):
                    found = edits.joined(site.node, edits.parsed(other))
                    yield from ((site, e) for e in found if site.node not in inner or e.cause == "missing-path")
                if known.size == 1 and known not in self.review.carriers and site.node not in inner:  # as dropout's p
                    yield site, edits.divided(site.node, edits.parsed(f"1 - {other}"))

    def _at_hand(self, site: Site, unused: bool) -> dict[str, Value]:
        """The values that a site could read, under the text that reads them; the latest first."""
        time = self.last[site].time if site in self.last else np.inf
        forward = (value for value in self.review.bench.forward if value.kind != "container")
        shared = {
            v.site.text: v for v in forward  # a closure can read all of its maker's names
            if _SHARED.fullmatch(v.site.text) or (v.site.source is site.source and v.site.text.isidentifier())
        }
        own = {other.text: self.last[other] for other, value in self.first.items() if other.source is site.source
               and _is_operand(other) and (value.time < time or not other.assigns)}
        return {text: value for text, value in (shared | own).items()
                if value.kind != "other" and (text in self.unused) == unused}


def own_nodes(statement: Any) -> Iterator[ast.AST]:
    """Without the statements inside it."""
    yield statement
    for part in ast.iter_child_nodes(statement):
        if isinstance(part, ast.expr):
            yield from ast.walk(part)


def _statements(values: Iterable[Value]) -> set[ast.AST]:
    return {value.site.statement for value in values}


def _is_settled(review: Review, value: Value) -> bool:
    """Whether it gives no reason to touch its statement: only a result that is not a whole true gradient does."""
    if not (value.is_assigned or value.site.is_result or isinstance(value.site.statement, ast.Expr)):
        return True
    return review.is_right(value) and (not review.is_judged(value) or review.is_total(value, review.matches[value]))


def _is_operand(site: Site) -> bool:
    is_access = isinstance(site.node, ast.Attribute | ast.Subscript) and getattr(site.node, "attr", "") != "T"
    return isinstance(site.node, ast.Name | ast.arg) or (is_access and not site.assigns)


def _may_meet(value: Value | None, other: Value) -> bool:
    """Whether their shapes broadcast. A whole number in an index meets no floats, but one that is a result may."""
    if value is None or value.kind == "whole":
        return value is None or (not value.is_new and value.site.is_copy)
    return all(a == b or 1 in (a, b) for a, b in zip(value.array.shape[::-1], other.array.shape[::-1], strict=False))
