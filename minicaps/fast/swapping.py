"""`accelerated`: the one way to the fast passes."""

import warnings
from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeVar

import numpy as np

from minicaps.fast import dropout, trials
from minicaps.fast.base import PASSES, Fast
from minicaps.fast.shared_out import SharedOut
from minicaps.fast.table import FAST, MAY_BE_CUT
from minicaps.fast.updates import FAST_OPTIMIZERS
from minicaps.fast.work_arrays import keep_freed_memory
from minicaps.nn.containers import Sequential
from minicaps.nn.dropout import Dropout
from minicaps.nn.layer import Layer, plain_of
from minicaps.nn.optimizers import Optimizer

T = TypeVar("T", bound=Layer | Optimizer)

_told: dict[Any, Any] = {}  # each warning comes once


def accelerated(model: T) -> T:
    """The same model, layer or optimiser, on the same arrays, with fast passes. A change to either reaches both.

    Each of the library's own classes is swapped for a fast subclass. A class of yours stays as it is, with all that
    is in it, and so does anything with `method="plain"`. Each fast class is first tried against the plain one on a
    tiny example: if you have edited the plain pass, yours runs, and a warning says so.
    """
    if not isinstance(model, Layer):
        return FAST_OPTIMIZERS[type(model)].standing_in_for(model) if type(model) in FAST_OPTIMIZERS else model
    keep_freed_memory()
    fast = Swapper().swapped(model)
    list(fast.walk())  # all trials happen now
    return fast


class Swapper:
    """Remembers the trials' results for one accelerated network."""

    accelerated = staticmethod(accelerated)  # for a copy of that network

    def __init__(self) -> None:
        self.results: dict[object, bool] = {}

    def swapped(self, layer: Layer) -> Any:
        is_wanted = type(layer) in FAST and self.knows(layer) and vars(layer).get("method") != "plain"
        return self._stand_in(layer) if is_wanted and self._agrees(layer) else layer

    def knows(self, layer: Layer) -> bool:
        """Whether it is exactly one of the tables' classes, with no pass assigned to it."""
        kind = type(plain_of(layer))
        return (kind in FAST or kind in MAY_BE_CUT) and not vars(layer).keys() & PASSES

    def is_per_sample(self, layer: Any) -> bool:
        """Whether pieces of a batch may go through it side by side."""
        plain = plain_of(layer)
        if not self.knows(layer):  # a subclass with passes of its own has to say it again
            owners = (vars(owner) for owner in (plain, *type(plain).__mro__))
            return next(own for own in owners if own.keys() & {"per_sample", *PASSES}).get("per_sample") is True
        if isinstance(layer, Dropout) and layer.training:
            return isinstance(layer, Fast) and not layer.may.infers and dropout.can_skip(layer.rng)
        if not isinstance(layer, Fast) and type(layer) in FAST and not self._agrees(layer):
            return False
        return self._tried(trials.is_per_sample, plain, layer.training)

    def _stand_in(self, layer: Layer) -> Fast:
        return FAST[type(layer)].standing_in_for(layer, self)

    def _agrees(self, layer: Layer) -> bool:
        can_be_cut = not issubclass(FAST[type(layer)], SharedOut) or self._tried(trials.is_per_sample, layer, True)
        if can_be_cut and self._tried(trials.agrees, layer, self._stand_in):
            return True
        message = f"{_kind(layer).__name__} has been edited, or something that it calls, so its plain passes run"
        warnings.warn_explicit(message, UserWarning, "minicaps", 0, registry=_told)
        return False

    def _tried(self, trial: Callable[..., bool], layer: Layer, detail: object) -> bool:
        kind, settings = _kind(layer), trials.tiny_settings(layer)
        if (key := (trial, kind, repr(settings), detail is True)) not in self.results:
            self.results[key] = Context().run(_holds, trial, kind, settings, detail)  # in no mode or step
        return self.results[key]


def _kind(layer: Layer) -> type[Layer]:
    """A model's fast passes are those of its chain, so a `Sequential` stands for it."""
    return Sequential if isinstance(layer, Sequential) else type(layer)


def _holds(trial: Callable[..., bool], *arguments: object) -> bool:
    try:
        with np.errstate(all="ignore"):
            return trial(*arguments)
    except Exception:  # from an edited pass, which will raise it again on the real work
        return False
