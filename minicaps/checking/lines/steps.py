"""The place in forward that a wrong value of backward belongs to."""

import ast
from contextlib import suppress

import numpy as np

from minicaps.checking.errors import BackwardError
from minicaps.checking.lines.bench import nudging
from minicaps.checking.lines.paths import Story
from minicaps.checking.lines.recording import Value, ancestors
from minicaps.checking.lines.review import Review
from minicaps.checking.lines.source import Place
from minicaps.checking.lines.suspects import Suspects


def step_between(review: Review, suspects: Suspects) -> Place | None:
    """The one line that leads from the value whose gradient is wrong to those whose gradients that is made of.

    If a part of a formula is wrong and belongs to no single line, the whole formula may.
    """
    last = suspects.wrong
    while users := [user for user in review.users[last] if user.site.statement is last.site.statement and user.size]:
        last = users[0]
    whole = [use for value in review.roles.meant_by_role(last) for use in review.truth.uses(value.array)]
    return _step(review, suspects, set(_uses(review, suspects))) or _step(review, suspects, set(whole))


def _step(review: Review, suspects: Suspects, starts: set[Value]) -> Place | None:
    feeding = [parent for value in suspects.unproven for parent in value.parents]
    matched = {match for value in feeding for match in review.matches[value]}
    ends = matched - starts or {v for v in review.truth.values if np.array_equal(v.array.ravel(), review.bench.y)}
    reached = starts - matched  # a use whose term is right was handled well, unless all are
    reached = reached if any(not (value.is_new or value.site.assigns) for value in reached) else set(starts)
    for value in ancestors(ends, lambda value: value not in starts and value not in ends and value.kind != "other"):
        if any(parent in reached and parent not in ends for parent in value.parents):
            reached.add(value)
    computed = [value for value in reached - starts if value.is_new]
    places = {value.site.place for value in computed}
    is_in_backward_itself = suspects.wrong.site.source is review.run.values[-1].site.source
    if computed and (len(places) > 1 or is_in_backward_itself):  # a helper's lines count as the call to it
        forward = [value for value in review.bench.forward if not isinstance(value.site.node, ast.arg)]
        sources = {value.site.source for value in (*starts, *computed)}
        level = next(v.site.source for v in review.bench.forward if v.site.source in sources)  # the outermost
        callers = (next((v for v in forward if v.time >= at.time and v.site.source is level), at) for at in computed)
        places = {value.site.place for value in callers}
    return places.pop() if len(places) == 1 else None


def likeliest(stories: list[Story], review: Review, suspects: Suspects, step: Place | None) -> Story | None:
    """Along one chain all fit. Prefer that step, then a use of the value whose gradient is wrong, then a late name."""
    meant = {use.site for use in _uses(review, suspects)}

    def tells_something(story: Story) -> bool:
        only_restates = step and story.value.is_new and story.value.site in meant
        return story.value.site.place == step or not (only_restates or story.is_whole)

    return max(filter(tells_something, stories), default=None, key=lambda story: (
        story.value.site.place == step, story.value.site in meant, not story.value.is_new, story.value.time
    ))


def overwritten_cache(review: Review, suspects: Suspects, name: str) -> tuple[Value, Value] | None:
    """A value that backward reads, and the step of forward that changed it in place, if it was right before that."""
    given = [v for v in suspects.possible if v.size and v.site.assigns and v not in review.carriers and not v.is_new]
    for read, update in [(v, use) for v in given[:30] for use in review.truth.uses(v.array) if use.in_place]:
        for old in [parent for parent in update.parents if parent.size == read.size][-1:]:
            with suppress(BackwardError):
                gradients = review.bench.gradients(nudging(read, old.array.ravel() - read.array.ravel()))
                if review.truth.is_right(name, gradients[name]):
                    return read, update
    return None


def best_named(review: Review, suspects: Suspects) -> Value | None:
    """Of the values that the wrong one may be the gradient at, the one that a reader would think of."""
    called, named = review.roles.meant_by_name(suspects.wrong), [v for v in _uses(review, suspects) if v.site.assigns]
    return max(named or suspects.meant, default=None, key=lambda value: (
        value in called, not isinstance(value.site.node, ast.arg), review.truth.uses(value.array)[0].time, -value.time
    ))


def _uses(review: Review, suspects: Suspects) -> list[Value]:
    return [use for value in suspects.meant for use in review.truth.uses(value.array)]
