"""Tiny examples of the library's layers, which show whether a fast class still does what the plain one does.

The examples have ties, zeros, and large and small values, so that an edit which adds a limit or a small term shows.
"""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any

import numpy as np

from minicaps.fast.base import Fast, Liberties
from minicaps.nn.activations import Softmax
from minicaps.nn.containers import Container
from minicaps.nn.dense import Dense
from minicaps.nn.layer import Flow, Layer
from minicaps.nn.losses import Loss
from minicaps.nn.settings import arguments
from minicaps.nn.shapes import Concatenate
from minicaps.orthogonal.loss import MatrixOrthogonalityLoss, OrthogonalityLoss
from minicaps.sequences.attention import Attention
from minicaps.two_directional.layer import ChannelwiseTwoDirectional

_B = 3
_TINY = {
    "inputs": 4, "outputs": 4, "channels": 4, "width": 4, "symbols": 4, "length": 3, "heads": 2, "types": 2,
    "dimensions": 2, "shape": -1, "rows": 2, "p": 0.5, "method": "fast",
}


def tiny_settings(layer: Layer) -> dict[str, Any]:
    """The layer's own, such as its stride and its iterations, but for the sizes. Few inputs or outputs stay too."""
    if isinstance(layer, Container):
        return {}
    settings: dict[str, Any] = {
        name: value if name in ("inputs", "outputs") and value in range(17) else _TINY.get(name, value)
        for name, value in layer.settings().items()
    }
    if isinstance(getattr(layer, "inputs", None), tuple):
        settings |= {"inputs": (3, 4), "outputs": (2, 3)}
    if (groups := min(settings.get("groups", 1), 8)) > 1:
        settings |= {"groups": groups, "inputs": 2 * groups, "outputs": 2 * groups}
    return settings | ({"seed": 0} if "seed" in arguments(type(layer)) else {})


def agrees(kind: type[Layer], settings: dict[str, Any], swapped: Callable[[Layer], Fast]) -> bool:
    """Whether the fast passes give what the plain ones give, in both modes."""
    plain, x, target = _example(kind, settings)
    fast = swapped(plain)
    for training, scale in (True, 1e3), (False, 1e-3):
        expected = _passes(_at_its_start(plain, training), x, target, scale)
        _at_its_start(plain, training)
        if isinstance(plain, Container):  # it differs only in a step, where it gives no dx
            found = _passes(fast.allowed(Liberties(in_step=True, skips_dx=True)), x, target, scale)
            found[1] = expected[1]
        else:
            found = _passes(fast, x, target, scale)
        if not _same(expected, found):
            return False
    return True


def is_per_sample(kind: type[Layer], settings: dict[str, Any], training: bool) -> bool:
    """Whether two pieces of a batch give what the whole gives. A loss must be a mean."""
    layer, x, target = _example(kind, settings)
    _at_its_start(layer, training)
    whole = _passes(layer, x, target, 1e3)[:2 + len(layer.params)]
    one, rest = (_passes(layer, x, target, 1e3, rows) for rows in (slice(0, 1), slice(1, _B)))
    y = (one[0] + (_B - 1) * rest[0]) / _B if target else np.concatenate([one[0], rest[0]])
    dxs = [np.multiply(dx, count / _B) for dx, count in ((one[1], 1), (rest[1], _B - 1)) if dx is not None]
    dx = np.concatenate(dxs, axis=int(type(x) is tuple)) if dxs else None
    return _same(whole, [y, dx, *((one[k] + (_B - 1) * rest[k]) / _B for k in range(2, len(whole)))])


def _example(kind: type[Layer], settings: dict[str, Any]) -> tuple[Layer, Flow, list[Any]]:
    """A layer in float64, its input, and a loss's target."""
    rng, layer = np.random.default_rng(0), _built(kind, settings)
    for _, part in layer.walk():
        part._own("params").update({name: rng.uniform(-1, 1, w.shape) for name, w in part._own("params").items()})
    if layer.reads_indices:
        return layer, rng.integers(4, size=(_B, 5)), []
    if isinstance(layer, OrthogonalityLoss | MatrixOrthogonalityLoss | Concatenate):
        return layer, tuple(rng.random((2, _B, 4))), [None] if isinstance(layer, Loss) else []
    if isinstance(layer, Loss):
        return layer, rng.random((_B, 4)), [np.eye(4)[:_B]]
    x = rng.normal(size=(_B, *_sample_shape(layer)))
    x[0], x[-1] = x[0].round(), 8 * x[-1]
    x[0, 0] = 0
    return layer, x, []


def _at_its_start(layer: Any, training: bool) -> Layer:
    """With the same state and the same random numbers to come, each time."""
    layer._own("state").update({name: 2 + _waves(array.shape) for name, array in layer._own("state").items()})
    if hasattr(layer, "rng"):
        layer.rng = np.random.default_rng(0)
    return layer.train(training)


def _waves(shape: tuple[int, ...]) -> np.ndarray:
    return np.cos(np.arange(1, 1 + prod(shape)) ** 2).reshape(shape)


def _built(kind: type[Layer], settings: dict[str, Any]) -> Layer:
    return kind(*(Dense(4, 4, seed=0) for _ in range(2) if issubclass(kind, Container)), **settings)


def _sample_shape(layer: Any) -> tuple[int, ...]:
    if hasattr(layer, "stride"):  # a few windows along each axis
        kernel = np.array(getattr(layer, "kernel", None) or layer.size)
        return *(kernel * getattr(layer, "dilation", 1) + layer.stride + 1), getattr(layer, "inputs", 2)
    if isinstance(layer, Softmax):  # where the axis −2 is the batch's
        return (4,)
    if isinstance(layer, Dense):
        return 3, layer.inputs
    if isinstance(layer, Attention):  # long enough for a window of steps to show
        return 33, 4
    return (3, 4, 2) if isinstance(layer, ChannelwiseTwoDirectional) else (3, 4)


def _passes(layer: Layer, x: Flow, target: list[Any], scale: float, rows: slice = slice(0, _B)) -> list[Any]:
    """y, dx, the parameters' gradients and the state, for some rows of x and of a loss that is a mean over them."""
    x = tuple(part[rows] for part in x) if isinstance(x, tuple) else x[rows].copy()
    y, cache = layer.forward(x, *(T if T is None else T[rows] for T in target))
    if target:
        dy: Flow = scale
    else:
        upstream = scale / (rows.stop - rows.start) * _waves((2, _B, *(y[0] if type(y) is tuple else y).shape[1:]))
        dy = tuple(upstream[:, rows]) if type(y) is tuple else upstream[0, rows]
    y = np.stack(y, axis=1) if type(y) is tuple else np.array(y)
    dx, grads = layer.backward(dy, cache)
    return [y, dx, *(grads[name] for name in sorted(grads)), *layer._own("state").values()]


def _same(expected: Iterable[Any], found: Iterable[Any]) -> bool:
    return all(
        a is b or (np.shape(a) == np.shape(b) and np.allclose(a, b, 0, 1e-9 * np.nan_to_num(np.abs(a)).max(), True))
        for a, b in zip(expected, found, strict=True)
    )
