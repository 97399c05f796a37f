"""Which values of one backward pass are right, and which are wrong.

A value is right if it equals the true gradient at some value of forward, or a sum of such gradients for its uses.
It is wrong if it should be the gradient at a certain value, and is not. Two things say what it should be: its name,
and its role, which is that the rest of backward does with it just what it must do with that gradient.
"""

import ast
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from minicaps.checking.differences import typical_size
from minicaps.checking.lines.bench import Run, nudging
from minicaps.checking.lines.recording import Value, ancestors
from minicaps.checking.lines.truth import Truth
from minicaps.checking.names import gradient_of, plain
from minicaps.checking.nested import last_word, outputs, shaped_like
from minicaps.checking.subject import BackwardError


class Review:
    def __init__(self, truth: Truth, run: Run) -> None:
        self.truth, self.bench, self.run = truth, truth.bench, run
        self.counts = Counter(value.key[0] for value in run.values)
        self.at_site, self.users = defaultdict[int, list[Value]](list), defaultdict[Value, list[Value]](list)
        y = self.bench.subject.forward()[0]
        upstream = {truth.print(np.asarray(part)) for part in outputs(shaped_like(y, self.bench.dy))}
        self.upstream = {v for v in run.values if v.array is not None and truth.print(v.array) in upstream}
        self.carriers = set(self.upstream)  # all that depends on it
        for value in run.values:
            self.at_site[value.key[0]].append(value)
            for parent in value.parents:
                self.users[parent].append(value)
            if value.array is not None and not self.carriers.isdisjoint(value.parents):
                self.carriers.add(value)
        self._matches: dict[Value, list[Value]] = {}
        self.role = cache(self._role)

    # Right values

    def matches(self, value: Value) -> list[Value]:
        """The values of forward whose gradient this is, or whose gradients it is the sum of."""
        if value not in self._matches:
            for earlier in ancestors([value], lambda v: v not in self._matches and np.size(v.array) == np.size(value.array)):
                self._matches[earlier] = self._match(earlier) if self.is_judged(earlier) else []
        return self._matches[value]

    def is_judged(self, value: Value) -> bool:
        key = value.key
        return value.array is not None and (key[0] < 0 or self.truth.is_measured(key, self.counts[key[0]], margin=1))

    def is_right(self, value: Value) -> bool:
        """In the middle of a long loop, a value counts as right if those at both ends are."""
        if value.array is None or self.is_judged(value):
            return value.array is not None and bool(self.matches(value)) and not self.is_misplaced(value)
        site = self.at_site[value.key[0]]
        ends = [v for v in (*site[:self.truth.ends], *site[-self.truth.ends:]) if self.is_judged(v)]
        return all(self.matches(v) or not np.any(v.array) for v in ends)

    def is_total(self, value: Value) -> bool:
        """The whole gradient at some value, and not a part of it."""
        return self.is_right(value) and (not self.is_judged(value) or self.is_total_at(value.array, self.matches(value)))

    def is_misplaced(self, value: Value) -> bool:
        """The gradient at one value, but used as that at another."""
        role, matches = self.role(value.key[0]), self.matches(value)
        return bool(role and matches) and not any(match.key[0] in role for match in matches)

    def is_known(self, value: Value) -> bool:
        """No gradient, but nothing new either: a value of forward, a constant, or zeros to add into."""
        array = value.array
        if value not in self.carriers and value.site.is_a_derivative:
            return False
        if array is None or isinstance(value.site.node, ast.Constant) or self.truth.print(array) in self.truth.equal:
            return True
        if value not in self.carriers and any(
            self.truth.agree(np.array(print[1]), np.array(self.truth.print(array)[1]), float(np.linalg.norm(array)))
            for print in self.truth.equal if print[0] == array.size
        ):
            return True
        return not array.any() and (value not in self.carriers or isinstance(value.site.node, ast.Call))

    def merit(self) -> int:
        """How many assigned values are gradients, or values of forward under their own names."""
        count = 0
        for value in self.run.values:
            if (value.in_place or value.site.is_result) and self.is_judged(value):
                count += bool(self.matches(value)) + self.is_known(value) * np.any(value.array) + self.is_namesake(value)
        return count

    def is_namesake(self, value: Value) -> bool:
        """Whether forward has this very value under this name."""
        namesakes = self.truth.by_name.get(plain(last_word(value.site.text)), ())
        return any(self.truth.print(v.array) == self.truth.print(value.array) for v in namesakes)

    def _match(self, value: Value) -> list[Value]:
        array: Any = value.array
        if not value.is_new and (same := [p for p in value.parents if p.array is array and p in self._matches]):
            return self._matches[same[0]]
        if found := self.truth.whose_gradient(array):
            return found
        for parent in value.parents:  # one more term of a sum
            if np.size(parent.array) == array.size and (so_far := self._matches.get(parent)):
                added = array - np.reshape(parent.array, array.shape)  # type: ignore[arg-type]
                kin = {self.truth.print(use.array) for use in so_far}
                more = [use for use in self.truth.whose_gradient(added) if self.truth.print(use.array) in kin]
                if not added.any() or set(more) - set(so_far):
                    return [*so_far, *more]
        return self._sum_of_uses(array) if value.is_assigned and value in self.carriers else []

    def _sum_of_uses(self, array: np.ndarray) -> list[Value]:
        shadow, scale = self.truth.shadow(array), float(np.linalg.norm(array))
        measured = set(self.truth.of_size(array.size)[0])
        for (size, _), equals in self.truth.equal.items() if scale > 1e-12 else ():
            uses = [use for use in equals if size == array.size and use in measured and not use.site.assigns]
            if uses and any(self.truth.agree(total, shadow, scale) for total in self.truth.totals(uses[0])):
                return uses
            for some in (some for n in (2, 3) if len(uses) < 8 for some in combinations(uses, n)):
                if self.truth.agree(np.sum([self.truth.gradient(use) for use in some], axis=0), shadow, scale):
                    return list(some)
        return []

    # Wrong values

    def wrong_by_role(self, value: Value) -> bool:
        role = self.role(value.key[0]) if self.is_judged(value) else {}
        users = [user for user in self.users[value] if user.array is not None]
        if not role or any(user.key[0] < 0 or role.keys() & self.role(user.key[0]) for user in users):
            return False  # a term of a sum is not wrong for being less than the sum
        if not all(user.is_new for user in users) and (len(users) == 1 or value not in self.carriers):
            return False  # it is judged where it is read
        same_site = [match for match in self.matches(value) if match.key[0] in role]
        return not self.is_total_at(value.array, [*self.meant_by_role(value), *same_site])

    def wrong_by_name(self, value: Value) -> bool:
        if not (value.is_assigned and self.is_judged(value) and value in self.carriers and np.any(value.array)):
            return False
        name = last_word(value.site.text)
        for user in self.users[value]:  # it is still being built
            if user.in_place or name in map(_stored_name, ast.walk(user.site.statement)):
                return False
        return bool(self.meant_by_name(value)) and not self.matches(value)

    def meant_by_name(self, value: Value) -> list[Value]:
        names = [plain(name) for name in gradient_of(last_word(value.site.text))]
        found = next((self.truth.by_name[name] for name in names if name in self.truth.by_name), [])
        size = np.size(value.array)  # `dh` may be one step of `h`
        is_step = any(np.shape(v.array)[1:] == np.shape(value.array) or np.size(v.array) < size for v in found)
        return [v for v in found if np.size(v.array) == size] or ([] if is_step and not self.run.error else found)

    def meant_by_role(self, value: Value) -> list[Value]:
        """In a loop, the passes are paired in reverse if backward's last is forward's first, and else in order."""
        found = []
        for site, (forward_count, backward_count) in self.role(value.key[0]).items():
            earlier = backward_count - value.key[1]
            counts = {forward_count + earlier, forward_count - earlier}
            found += [v for count in counts if (v := self.truth.at.get((site, count)))]
        return [v for v in found if np.size(v.array) == np.size(value.array)]

    def best_named(self, wrong: Value, meant: list[Value]) -> Value | None:
        """Of the values that `wrong` may be the gradient at, the one that a reader would think of."""
        called = set(self.meant_by_name(wrong))
        uses = [use for value in meant for use in self.truth.uses(value) if use.site.assigns] or meant
        return max(uses, default=None, key=lambda v: (v in called, not isinstance(v.site.node, ast.arg), self.truth.uses(v)[0].time, -v.time))

    def is_total_at(self, array: Any, meant: list[Value]) -> bool:
        shadow, scale = self.truth.shadow(array), max(float(np.linalg.norm(array)), 1e-3)
        if meant and not (meant := [v for v in meant if np.size(v.array) == array.size]):
            return False
        totals = [total for v in meant for total in self.truth.totals(v)]
        return not totals or any(not np.isfinite(t).all() or self.truth.agree(t, shadow, scale) for t in totals)

    def _role(self, site: int) -> dict[int, tuple[int, int]]:
        """Forward's sites whose gradient this site's values are used as, each with a pair of passes that belong together.

        Add r to the value. If it is used as the gradient at v, the gradient of an input x changes by (∂v/∂x)ᵀ r.
        Only the last passes of a loop can show that, since earlier ones run through the wrong line again.
        """
        found: dict[int, tuple[int, int]] = {}
        for value in self.at_site[site][:-4:-1] if site >= 0 and not self.run.error else ():
            if value.array is None or not value.array.size or isinstance(value.site.node, ast.Constant):
                continue
            size = value.array.size
            changes = [self._change(value, k) for k in self.truth.ks] if size in self.truth.sizes else [{}]
            for name in [name for name in changes[0] if all(abs(change.get(name, 0)) > 1e-7 for change in changes)]:
                seen, (movers, speeds) = np.array([change[name] for change in changes]), self.truth.movers(name, size)
                fits = np.abs(speeds - seen).max(axis=1) <= max(2e-5, self.truth.tolerance) * np.abs(seen).max()
                found = {movers[i].key[0]: (movers[i].key[1], value.key[1]) for i in np.flatnonzero(fits)} | found
            if found:
                break
        return found

    def _change(self, value: Value, k: int) -> dict[str, float]:
        array: Any = value.array
        h = max(typical_size(array), 0.01) * (1 if self.truth.is_single else 1e-6)
        arrays, before = self.bench.subject.arrays, self.run.gradients
        with suppress(BackwardError):
            after = self.bench.gradients(nudging(value.key, h * self.bench.direction(array.size, k)))
            return {name: self.bench.along(1.0 * after[name] - before[name], k) / h for name, a in arrays.items()
                    if after[name] is not None and after[name].shape == a.shape == np.shape(before[name])}
        return {}


def _stored_name(node: ast.AST) -> str | None:
    return last_word(ast.unparse(node)) if isinstance(getattr(node, "ctx", None), ast.Store) else None
