"""From a failure to its lines.

`taps` and `recording` write down every value of both passes, and `truth` measures the gradient at each of forward's.
`review` sorts backward's values into right and wrong, and `suspects` walks from the first wrong one to the lines that
made it. `repairs` tells such lines apart, and `paths` finds the step of forward. All of it is finite differences.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from minicaps.checking.comparison import precision_of
from minicaps.checking.lines import paths, wording
from minicaps.checking.lines.bench import Bench
from minicaps.checking.lines.inside import diagnose_inside
from minicaps.checking.lines.recording import OverBudgetError, Value
from minicaps.checking.lines.repairs import Repair, Workshop
from minicaps.checking.lines.review import Review
from minicaps.checking.lines.source import Place
from minicaps.checking.lines.suspects import Suspects, Tracer, replaceable, result_of
from minicaps.checking.lines.truth import Truth
from minicaps.checking.report import Failure
from minicaps.checking.subject import Subject


@dataclass
class Found:
    """About one wrong value, however many gradients it spoils. Filled step by step, as far as the budget goes."""

    places: list[Place]
    repair: Repair | None = None
    story: paths.Story | None = None
    forward: Place | None = None
    at: Value | None = None    # the value of forward whose gradient is the first wrong one
    cause: str | None = None   # what the rules on values say of that gradient
    finding: str | None = None
    right_values: str = ""


class Search:
    """For one layer at one point. Nothing is run until something is asked."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.limit = subject, ""
        self._found: dict[tuple[object, ...], Found] = {}

    @cached_property
    def truth(self) -> Truth:
        rng = np.random.default_rng(0)
        return Truth(Bench(self.subject, rng), precision_of(self.subject, rng)[0])

    @cached_property
    def tracer(self) -> Tracer:
        return Tracer(Review(self.truth, self.truth.bench.backward))

    def explained(self, failure: Failure, advice: str = "", is_near: bool = False) -> Failure:
        """`advice` is for when no line is found. A gradient that `is_near` the true one may come from an approximation."""
        with self._trying():
            review = self.tracer.review
            if (failure.cause == "raises") == bool(review.run.error) and (result := result_of(review, failure.name)):
                meant = [] if review.run.error else self.truth.equal[self.truth.print(self.subject.arrays[failure.name])]
                suspects = self.tracer.suspects(result, meant[:1])
                key = suspects.wrong, *suspects.places
                if key not in self._found:
                    self._found[key] = Found(suspects.places)
                    self._investigate(failure, suspects, self._found[key])
                found = self._found[key]
                if not is_near or failure.cause != "unknown" or found.repair or found.story:
                    return self._told(failure, advice, found, suspects, is_result=suspects.wrong.array is result.array)
        return replace(failure, message=" ".join(filter(None, (failure.message, advice, self.limit))))

    def epsilon(self, name: str) -> str | None:
        """A sentence on the epsilon without which the gradient is exact, if there is one."""
        with self._trying():
            truth, dropped = self.truth, dict[Place, float]()
            tap = paths.without_epsilons(truth, dropped)
            gradient = truth.bench.gradients(tap, forward_tap=tap)[name]
            by_hand, true = np.array([(truth.bench.along(gradient, k), truth.through(name, k, lambda: tap)) for k in range(3)]).T
            if dropped and not truth.is_single and truth.agree(by_hand, true, np.linalg.norm(gradient) / 10):
                where = ", ".join(f"{value:g} in line {place.line}" for place, value in dropped.items())
                return f"The two passes differ by an epsilon ({where}); without it, the gradient is exact."
        return None

    def lacks_a_term(self, name: str) -> bool:
        with self._trying():
            return bool(paths.stories(self.truth, name, self.truth.bench.backward.gradients[name]))
        return False

    def _investigate(self, failure: Failure, suspects: Suspects, found: Found) -> None:
        review, truth = self.tracer.review, self.truth
        with self._trying():
            repairs = Workshop(review, failure.name).repairs(suspects)
            found.repair = repairs[0] if len(repairs) == 1 else None
            found.places = [repair.place for repair in repairs] or suspects.places
            if not repairs and len(found.places) > 1:
                found.places = replaceable(review, suspects)
        with self._trying():
            found.right_values = wording.of_right_values(review, suspects.wrong, found.places[0])
            found.at, found.forward = review.best_named(suspects.wrong, suspects.meant), paths.step_between(review, suspects)
            if failure.cause not in ("raises", "shape", "not-finite"):
                stories = paths.stories(truth, failure.name, review.run.gradients[failure.name])
                found.story = paths.likeliest(stories, truth, suspects, found.forward)
                found.forward = found.story.value.site.place if found.story else found.forward
            if found.at and not review.run.error:
                found.cause, found.finding, _ = diagnose_inside(truth.bench, found.at, suspects.wrong) or (None,) * 3

    def _told(self, failure: Failure, advice: str, found: Found, suspects: Suspects, is_result: bool) -> Failure:
        story, repair, cause, finding = found.story, found.repair, failure.cause, failure.message
        is_structural = cause in ("raises", "shape", "not-finite")
        if repair and repair.cause == "overwritten" and cause != "one-sample" and not is_structural:
            cause, finding = "overwritten", wording.of_cause("overwritten")
        elif cause == "unknown" or (cause == "overwritten" and story):
            cause = (story and story.cause) or found.cause or (repair and repair.cause) or "unknown"
            finding = finding if cause == "unknown" else ""

        sentences, inside = [finding], None
        if not is_result and suspects.wrong.array is not None and (found.at or suspects.wrong.site.assigns):
            inside = found.finding if found.cause == cause or not story else None
            first_wrong = wording.of_first_wrong(suspects.wrong, found.at, inside)
            sentences = [first_wrong] if found.cause == failure.cause and inside else [finding, first_wrong]
        if story and not (story.k and (inside or (story.is_whole and any(sentences)))) and cause != "overwritten":
            sentences.append(wording.of_story(story, self.subject))
        if cause == "raises" and suspects.wrong.array is None:
            sentences.append(wording.of_shapes(suspects.wrong))
        backward = found.places[0] if len(found.places) == 1 else None
        if backward and not any(sentences):
            sentences = [wording.of_cause(cause)]
        is_told = repair or story or (backward and cause == "unknown")
        sentences += [wording.of_places(found.places), "" if is_told and any(sentences) else advice, found.right_values]

        first, *later = filter(None, sentences)
        first = first.replace(f" (line {backward.line})", "") if backward else first
        failure = replace(failure, cause=cause, message=" ".join([first, *(text[0].upper() + text[1:] for text in later)]))
        if backward:
            failure = replace(failure, backward_file=backward.file, backward_line=backward.line, backward_code=backward.code,
                              repair=repair and wording.of_repair(repair))
        if forward := found.forward:
            failure = replace(failure, forward_file=forward.file, forward_line=forward.line, forward_code=forward.code)
        return failure

    @contextmanager
    def _trying(self) -> Iterator[None]:
        """Changed code may print, warn or raise anything. A search that cannot go on leaves the verdict as it is."""
        try:
            with suppress(Exception), warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
                yield
        except OverBudgetError:
            self.limit = "The search for the line ran out of its budget; a smaller input would let it finish."
