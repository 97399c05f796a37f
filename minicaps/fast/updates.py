"""Optimisers that update a large array on all cores."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.fast.blocks import entrywise
from minicaps.fast.threads import holding_blas
from minicaps.nn.optimizers import SGD, Adam, Optimizer

_SMALL = 1 << 21  # bytes


class FastOptimizer(Optimizer):
    """It shares its `__dict__` with the plain optimiser."""

    __slots__ = ("agrees",)
    agrees: bool | None  # until it is tried

    @classmethod
    def standing_in_for(cls, plain: Any) -> Any:
        fast = object.__new__(cls)
        object.__setattr__(fast, "__dict__", vars(plain))
        object.__setattr__(fast, "agrees", None)
        return fast

    def step(self, params: Mapping[str, Array], grads: Mapping[str, Array]) -> None:
        """Threads start once, and not for each array."""
        step = partial(super().step, params, grads)
        return holding_blas(step) if any(map(_is_worth_cutting, params.values())) else step()

    def _update(self, rate: float, *arrays: Array) -> None:
        rule = super()._update
        if not (_is_worth_cutting(arrays[0]) and self._may_be_cut()):
            return rule(rate, *arrays)
        is_flat = all(a.flags.c_contiguous for a in arrays)
        return entrywise(lambda *parts: rule(rate, *parts), *(a.reshape(-1) if is_flat else a for a in arrays))

    def _may_be_cut(self) -> bool:
        """Whether the rule, which you may have edited, does to two pieces of a tiny array what it does to the whole."""
        if self.agrees is None:
            whole = np.random.default_rng(0).random((2 + len(self._slots), 2, 3))  # w, g and the slots
            pieces = whole.copy()
            for arrays in whole, pieces[:, 0], pieces[:, 1]:
                super()._update(0.1, *arrays)
            object.__setattr__(self, "agrees", bool(abs(whole - pieces).max() < 1e-12))
        return bool(self.agrees)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self).__bases__[1],), vars(self)  # a copy is a plain optimiser


def _is_worth_cutting(w: Array) -> bool:
    return array_module(w) is np and w.nbytes > _SMALL


FAST_OPTIMIZERS: dict[type, Any] = {
    plain: type(plain.__name__, (FastOptimizer, plain), {"_fixed": ()}) for plain in (SGD, Adam)
}
