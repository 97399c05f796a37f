"""Which layers are in training mode during `fit`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from minicaps.nn.layer import Layer
from minicaps.nn.optimizers import Optimizer, matching
from minicaps.nn.parts import join


@contextmanager
def training_mode(model: Layer, optimizer: object) -> Iterator[None]:
    """All are, but for a frozen layer that has a `state`, and a frozen part that is in evaluation mode already."""
    before = [(part, part.training) for _, part in model.walk()]
    frozen = matching(optimizer.frozen, model.params) if isinstance(optimizer, Optimizer) else set()
    try:
        _set_modes(model, "", frozen, is_frozen=False)
        yield
    finally:
        for part, training in before:
            vars(part)["training"] = training


def _set_modes(layer: Layer, path: str, frozen: set[str], is_frozen: bool, was_asked: bool = False) -> None:
    """A layer is frozen if all its parameters are. One that has none follows the layer around it."""
    if frozen and (names := layer._every("params")):
        is_frozen = all(join(path, name) in frozen for name in names)
    if is_frozen and not layer.training:
        return
    if was_asked and any(_has_modes(part) for _, part in layer.walk()):
        warnings.warn(
            f"{path!r} is in evaluation mode, but fit runs it in training mode. To hold it, list it in the "
            "optimiser's `frozen`; to stop dropout, set its p to 0.", stacklevel=1,
        )
    for name, child in layer.children.items():
        _set_modes(child, join(path, name), frozen, is_frozen, was_asked=layer.training and not child.training)
    vars(layer)["training"] = not (is_frozen and layer._own("state"))


def _has_modes(layer: Layer) -> bool:
    has_statistics = bool(layer._own("state") and layer._own("params"))
    return has_statistics or any(isinstance(value, np.random.Generator) for value in vars(layer).values())
