"""What tapped and edited code calls."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from minicaps.checking.torch_function import as_numpy, is_tensor

Tap: TypeAlias = Callable[[int, Any], Any]  # (a site's number, its value) -> the value to go on with


def untouched(number: int, x: Any) -> Any:
    return x


class Hook:
    def __init__(self) -> None:
        self.tap: Tap = untouched
        self.turns_left = np.inf

    def stored(self, number: int, is_update: bool, *chain: Any) -> None:
        """Nothing can be put in the place of an array that was written into, so a change goes into it too."""
        x = next((part for part in chain if isinstance(part, np.ndarray) or is_tensor(part)), chain[-1])
        if (new := self.tap(number, x)) is not x and (x is not chain[-1] or is_update) and np.ndim(x):
            x[...] = new

    def may_loop(self) -> bool:
        """A `while` that has been changed might never end."""
        self.turns_left -= 1
        if self.turns_left < 0:
            raise TimeoutError
        return True

    @staticmethod
    def add_at(array: Any, index: Any, terms: Any) -> None:
        index = tuple(map(as_numpy, index)) if isinstance(index, tuple) else as_numpy(index)
        np.add.at(as_numpy(array), index, as_numpy(terms))

    def __getitem__(self, index: Any) -> Any:
        """An index with slices in it, as a value for `add_at`."""
        return index
