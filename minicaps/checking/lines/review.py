"""Which values of one backward pass are right, and which are wrong.

A value is right if it is the true gradient at some value of forward, or the sum of those at some of its uses. It is
wrong if its role or its name says which gradient it should be, and it is not that. Many values are neither.
"""

import ast
from collections import defaultdict
from functools import cache
from itertools import combinations

import numpy as np

from minicaps.checking.lines.bench import Run, direction
from minicaps.checking.lines.recording import Value
from minicaps.checking.lines.roles import Roles
from minicaps.checking.lines.truth import Truth, fingerprint
from minicaps.checking.names import plain
from minicaps.checking.nested import last_word, outputs


class Review:
    def __init__(self, truth: Truth, run: Run) -> None:
        self.truth, self.bench, self.run = truth, truth.bench, run
        self.roles = Roles(truth, run, lambda value: {1, self.weight(value)})
        self.users = defaultdict[Value, list[Value]](list)
        given = {fingerprint(np.asarray(part)) for part in outputs(self.bench.upstream)}
        self.upstream = {value for value in run.values if value.size and fingerprint(value.array) in given}
        self.carriers = set(self.upstream)  # all that depends on the upstream gradient
        self.matches = defaultdict[Value, list[Value]](list)  # the values of forward whose gradient a value is
        for value in run.values:
            for parent in value.parents:
                self.users[parent].append(value)
            if value.size and not self.carriers.isdisjoint(value.parents):
                self.carriers.add(value)
            if self.is_judged(value):
                self.matches[value] = self._match(value)
        self.is_known = cache(self._is_known)

    def weight(self, value: Value) -> float:
        """A loss may leave its upstream gradient, which is one number, to the end."""
        return float(self.bench.dy[0]) if self.bench.dy.size == 1 and value not in self.carriers else 1.0

    def is_judged(self, value: Value) -> bool:
        turns = len(self.roles.turns[value.site])
        return value.size > 0 and (value.turn is None or self.truth.is_measured(value.turn, turns, margin=1))

    def is_right(self, value: Value) -> bool:
        """In the middle of a long loop, a value counts as right if those at both ends are."""
        if self.is_judged(value) or not value.size:
            return bool(self.matches[value]) and not self.is_misplaced(value)
        turns = self.roles.turns[value.site]
        ends = [other for other in (*turns[:self.truth.ends], *turns[-self.truth.ends:]) if self.is_judged(other)]
        return all(self.matches[other] or not other.array.any() for other in ends)

    def is_total(self, value: Value, meant: list[Value]) -> bool:
        """The whole gradient at one of `meant`, and not a part of it."""
        return any(self.truth.is_total_at(self.weight(value) * value.array, other) for other in meant)

    def is_misplaced(self, value: Value) -> bool:
        """The gradient at one value, but used as that at another."""
        if not (matches := self.matches[value]) or not (role := self.roles.of(value)):
            return False
        if self.roles.is_own(value):
            return set(matches).isdisjoint(self.roles.meant_by_role(value))
        return role.isdisjoint(match.site for match in matches)

    def is_named_truly(self, value: Value) -> bool | None:
        """Whether it is the gradient that its name says; None if that says nothing."""
        meant = self.roles.meant_by_name(value)
        alike = [other for other in meant if np.squeeze(other.array).shape == np.squeeze(value.array).shape]
        return self.is_total(value, alike) if meant else None

    def is_namesake(self, value: Value) -> bool:
        """Whether forward has this very value under this name."""
        namesakes = self.truth.by_name.get(plain(last_word(value.site.text)), ())
        return value.size > 0 and not set(namesakes).isdisjoint(self.truth.uses(value.array))

    def is_slope(self, value: Value) -> bool:
        """Whether it is ∂a/∂b entry by entry for two values of forward, as 1 − h² is for h = tanh z."""
        for name in self.bench.subject.arrays if value.size > 1 and np.ptp(value.array) > 0 else ():
            speeds = np.reshape(list(self.truth.moving(name, value.size).values()), (-1, value.size))[:400]
            speeds_that_show = np.all((speeds != 0) | (value.array.ravel() == 0), axis=1)  # in every entry
            r = np.stack([direction(value.size, k) for k in self.truth.ks], axis=1)
            seen, expected = speeds @ r, (speeds * value.array.ravel()) @ r
            agree = (np.abs(seen[:, None] - expected) < self.truth.tolerance * np.abs(expected)).all(axis=2)
            if (agree & speeds_that_show & ~agree.diagonal()).any():  # a value that it leaves as it is shows nothing
                return True
        return False

    def _is_known(self, value: Value) -> bool:
        """No gradient, but nothing new either: a value or a slope of forward, a constant, or zeros to add into."""
        if value.array is None or isinstance(value.site.node, ast.Constant):
            return not value.site.is_a_derivative
        if not value.array.any():
            return value.size > 0 and (value not in self.carriers or isinstance(value.site.node, ast.Call))
        if value in self.carriers:
            return bool(self.truth.uses(value.array))
        is_recomputed = self.truth.has(value.array) or self.truth.has(1 / value.array)
        return (is_recomputed and not value.site.is_a_derivative) or self.is_slope(value)

    def wrong_by_role(self, value: Value) -> bool:
        is_a_factor = value.size == 1 and (value in self.upstream or value not in self.carriers)  # it fits by chance
        is_given = isinstance(value.site.node, ast.arg) and not value.parents
        role = self.roles.of(value) if self.is_judged(value) and not (is_a_factor or is_given) else set()
        users = [user for user in self.users[value] if user.size]
        if role and not any(pair.name in self.truth.failing for pair in self.roles.pairs(value)):
            return False  # whatever it is, it serves its purpose
        if not role or any((user.turn is None and user.in_place) or role & self.roles.of(user) for user in users):
            return False  # a term of a sum is not wrong for being less than the sum
        if users and all(user.is_new and self.roles.of(user) and self.is_right(user) for user in users):
            return False  # the part of it that is used is right
        if not all(user.is_new for user in users) and (len(users) == 1 or not value.array.any()):
            return False  # it is judged where it is read
        meant = self.roles.meant_by_role(value) + [match for match in self.matches[value] if match.site in role]
        is_measurable = any(np.isfinite(self.truth.gradient(other, 0)) for other in meant)
        weights = {pair.weight for pair in self.roles.pairs(value)}
        return is_measurable and not any(self.truth.is_total_at(w * value.array, v) for w in weights for v in meant)

    def wrong_by_name(self, value: Value) -> bool:
        if not (value.is_assigned and self.is_judged(value) and value.array.any()):
            return False
        if value not in self.carriers and self.carriers:  # a local derivative may be called dh too
            return False
        name = last_word(value.site.text)
        is_unfinished = any(user.in_place or name in _written_by(user.site.statement) for user in self.users[value])
        return not is_unfinished and not self.matches[value] and self.is_named_truly(value) is False

    def merit(self) -> int:
        """How much sense the named values make: as gradients, as values of forward, and under forward's names."""
        named = [v for v in self.run.values if (v.is_assigned or v.site.is_result) and self.is_judged(v)]
        return sum(
            2 * bool(self.matches[v] or (v.array.any() and self.is_known(v))) + self.is_namesake(v)
            + {True: 1, None: 0, False: -1}[self.is_named_truly(v) if v in self.carriers else None] for v in named
        )

    def _match(self, value: Value) -> list[Value]:
        truth, array = self.truth, self.weight(value) * value.array.ravel()
        if not value.is_new and (same := [parent for parent in value.parents if parent.array is value.array]):
            if self.matches[same[0]] or not value.site.assigns:
                return self.matches[same[0]]
        elif found := truth.whose_gradient(array):
            return found
        for parent in [p for p in value.parents if p.size == value.size and self.matches[p]]:  # one more term of a sum
            so_far, added = self.matches[parent], array - self.weight(parent) * parent.array.ravel()
            kin = {use for old in so_far for use in truth.uses(old.array)}
            more = [use for use in truth.whose_gradient(added) if use in kin]
            if not added.any() or set(more) - set(so_far):
                return so_far + more
        return self._sum_of_uses(array) if value.is_assigned and value in self.carriers and array.any() else []

    def _sum_of_uses(self, array: np.ndarray) -> list[Value]:
        truth, measured = self.truth, set(self.truth.of_size(array.size)[0])
        for uses in [uses for uses in truth.equal.values() if uses[0] in measured]:
            if truth.is_total_at(array, uses[0]):
                return uses
            reads = [use for use in uses if use in measured and not use.site.assigns and not use.is_new]
            for some in [*combinations(reads, 2), *combinations(reads, 3)] if len(reads) < 8 else ():
                if truth.is_sum_at(array, some):
                    return list(some)
        return []


def _written_by(statement: ast.AST) -> list[str]:
    targets = [node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]
    return [last_word(ast.unparse(target)) for target in targets]
