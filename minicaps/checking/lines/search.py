"""From a failure to its lines.

`source`, `taps` and `recording` write down every value of both passes, and `truth` measures the gradient at each of
forward's. `review` sorts backward's values into right and wrong, and `suspects` walks from the first wrong one to the
lines that made it. `repairs` and `factors` tell such lines apart; `paths` and `steps` find the line of forward. All of
it is finite differences.
"""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import cached_property

import numpy as np

from minicaps.checking.lines import steps
from minicaps.checking.lines.bench import Bench, NoSourceError
from minicaps.checking.lines.factors import narrowed
from minicaps.checking.lines.inside import diagnose_inside
from minicaps.checking.lines.paths import Paths
from minicaps.checking.lines.recording import OverBudgetError, Value, ancestors
from minicaps.checking.lines.repairs import Workshop
from minicaps.checking.lines.review import Review
from minicaps.checking.lines.source import Place
from minicaps.checking.lines.suspects import Tracer
from minicaps.checking.lines.truth import Truth
from minicaps.checking.lines.wording import Found, told
from minicaps.checking.nested import outputs
from minicaps.checking.points import precision_of
from minicaps.checking.report import Failure
from minicaps.checking.subject import Subject

_log = logging.getLogger(__name__)


class Search:
    """For one layer at one point. Nothing is run until something is asked."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.limit, self._has_started = subject, "", False

    def explained(self, failure: Failure, advice: str = "", is_near: bool = False) -> Failure:
        """`advice` is for when no line is found. A gradient that `is_near` may come from an approximation."""
        with self._trying():
            found = self._findings.get(failure.name)
            if found and (failure.cause == "raises") == bool(found.review.run.error):
                self._follow(failure.name, found)
                if not is_near or failure.cause != "unknown" or found.repair or found.story:
                    return told(failure, advice, found)
        return replace(failure, message=" ".join(filter(None, (failure.message, advice, self.limit))))

    def line_that_writes(self, in_forward: bool) -> Place | None:
        """The first to change in place an array that the pass was given."""
        with self._trying():
            truth = self._paths.truth
            given = [*self.subject.arrays.values(), *outputs(truth.bench.upstream), truth.bench.y]
            for value in truth.bench.forward if in_forward else truth.bench.backward.values:
                for old in [p for p in value.parents if value.in_place and p.size == value.size][-1:]:
                    is_given = any(np.array_equal(old.array.ravel(), np.ravel(array)) for array in given if old.size)
                    if is_given and not any(earlier.is_new for earlier in ancestors([old], lambda v: v.size)):
                        return value.site.place
        return None

    def epsilon(self, name: str) -> str | None:
        """A sentence on the epsilon without which a gradient is exact, if there is one."""
        with self._trying():
            if where := ", ".join(f"{x:g} in line {place.line}" for place, x in self._paths.epsilons(name).items()):
                return f"The two passes differ by an epsilon ({where}); without it, the gradient is exact."
        return None

    def lacks_a_term(self, name: str) -> bool:
        """Or has one with the wrong sign, however small."""
        with self._trying():
            return bool(self._paths.stories(name))
        return False

    @cached_property
    def _paths(self) -> Paths:
        if self._has_started:
            raise LookupError("the first attempt failed, and a second would too")
        self._has_started, rng = True, np.random.default_rng(0)
        return Paths(Truth(Bench(self.subject, rng), precision_of(self.subject, rng)[0]))

    @cached_property
    def _findings(self) -> dict[str, Found]:
        """For all wrong gradients at once, since one repair may mend several."""
        run, findings = self._paths.truth.bench.backward, {}
        with self._trying():
            tracer = Tracer(Review(self._paths.truth, run), self._paths)
            workshop = Workshop(tracer)
            for name in list(self.subject.arrays)[:1] if run.error else self._paths.truth.failing:
                if suspects := tracer.suspects(name):
                    findings[name] = Found(tracer.review, suspects, suspects.places)
            with self._trying():
                for name, found in findings.items():
                    workshop.search(name, found.suspects)
            narrow: dict[Value, list[Place]] = {}
            for found in findings.values():
                alike = {other for other, f in findings.items() if f.suspects.wrong is found.suspects.wrong}
                if repairs := workshop.best(alike, found.suspects):
                    found.places, found.repair = [r.place for r in repairs], repairs[0] if len(repairs) == 1 else None
                elif len(found.places) > 1:
                    if found.suspects.wrong not in narrow:
                        narrow[found.suspects.wrong] = narrowed(tracer.review, found.suspects)
                    found.places = narrow[found.suspects.wrong]
                else:
                    found.places = found.places + tracer.doubts(found.suspects, [f.suspects for f in findings.values()])
        return findings

    def _follow(self, name: str, found: Found) -> None:
        """Into forward. What is known of another gradient with the same first wrong value holds for this one too."""
        review, suspects = found.review, found.suspects
        twin = next((f for f in self._findings.values() if f.is_followed and f.suspects.wrong is suspects.wrong), None)
        found.is_followed = True
        if twin:
            found.at, found.forward, found.story, found.inside = twin.at, twin.forward, twin.story, twin.inside
            found.stale = twin.stale
            return
        with self._trying():
            found.at, found.forward = steps.best_named(review, suspects), steps.step_between(review, suspects)
            if review.run.error:
                return
            if stale := steps.overwritten_cache(review, suspects, name):
                found.stale, found.forward = stale, stale[1].site.place
            else:
                found.story = steps.likeliest(self._paths.stories(name), review, suspects, found.forward)
                found.forward = found.story.value.site.place if found.story else found.forward
                if found.at and suspects.wrong.array is not suspects.result.array:
                    found.inside = diagnose_inside(review, found.at, suspects.wrong)

    @contextmanager
    def _trying(self) -> Iterator[None]:
        """Changed code may print, warn or raise anything. A search that cannot go on leaves the verdict as it is."""
        try:
            with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
                yield
        except NoSourceError:
            self.limit = "Python has no source for this backward pass, so no line can be shown."
        except Exception as error:
            _log.debug("the search stopped", exc_info=error)
        except OverBudgetError:
            self.limit = "The search for the line ran out of its budget; a smaller input would let it finish."
