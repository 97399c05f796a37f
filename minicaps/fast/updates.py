"""Optimisers that update a large array on all cores, and Adam in one kernel on a GPU."""

from typing import Any

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.fast import kernels
from minicaps.fast.blocks import entrywise
from minicaps.nn.optimizers import SGD, Adam, Optimizer

_SMALL = 1 << 18  # bytes


class FastOptimizer(Optimizer):
    """It shares its `__dict__` with the plain optimiser."""

    __slots__ = ("agrees_on",)
    agrees_on: dict[object, bool]

    @classmethod
    def standing_in_for(cls, plain: Any) -> Any:
        fast = object.__new__(cls)
        object.__setattr__(fast, "__dict__", vars(plain))
        object.__setattr__(fast, "agrees_on", {})
        return fast

    def _update(self, rate: float, *arrays: Array) -> None:
        w = arrays[0]
        pays = w.nbytes > _SMALL if array_module(w) is np else self._has_kernel(*arrays)
        (self._fast_update if pays and self._agrees(array_module(w)) else super()._update)(rate, *arrays)

    def _has_kernel(self, *arrays: Array) -> bool:
        return isinstance(self, Adam) and kernels.usable(*arrays)

    def _fast_update(self, rate: float, *arrays: Array) -> None:
        if self._has_kernel(*arrays):
            return kernels.adam(self, rate, *arrays)
        rule, is_flat = super()._update, all(a.flags.c_contiguous for a in arrays)
        return entrywise(lambda *parts: rule(rate, *parts), *(a.reshape(-1) if is_flat else a for a in arrays))

    def _agrees(self, xp: Any) -> bool:
        """Whether two pieces of a tiny array, the fast way, end as the whole does by the plain rule."""
        if xp not in self.agrees_on:
            whole = xp.asarray(np.random.default_rng(0).random((2 + len(self._slots), 2, 3)))  # w, g and the slots
            pieces = whole.copy()
            super()._update(0.1, *whole)
            for k in range(2):
                self._fast_update(0.1, *pieces[:, k])
            self.agrees_on[xp] = bool(abs(whole - pieces).max() < 1e-12)
        return self.agrees_on[xp]

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self).__bases__[1],), vars(self)  # a copy is a plain optimiser


FAST_OPTIMIZERS: dict[type, Any] = {
    plain: type(plain.__name__, (FastOptimizer, plain), {"_fixed": ()}) for plain in (SGD, Adam)
}
