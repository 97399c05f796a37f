"""A model is a layer with a loss."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from minicaps.backend import Array, array_module, like, to_host
from minicaps.nn.activations import Softmax
from minicaps.nn.checks import check_finite, expect_shape, inside, whole
from minicaps.nn.containers import ChildCaches, Sequential
from minicaps.nn.layer import Grads, Layer, grads_without_dx, mode, prefixed
from minicaps.nn.losses import CrossEntropy


class Model(Sequential):
    """Any layer paired with any loss.

    The layers of a `Sequential` keep their names; any other network becomes the child `"0"`. The loss is the child
    `"loss"`. `forward` stops before it. Derived in tutorials/01_dense.py.
    """

    input_shape: tuple[int, ...] | None = None
    """One sample's shape, if the model insists on one."""

    _beside_chain: tuple[str, ...] = ("loss",)  # children that `forward` does not run

    def __init__(self, network: Layer, loss: Layer) -> None:
        layers = network.children if type(network) is Sequential else {"0": network}
        if "loss" in layers:
            raise ValueError("a model keeps the name 'loss' for its loss; give that layer another name")
        self.children = {**layers, "loss": loss}

    @property
    def metadata(self) -> dict[str, Any]:
        """Anything that JSON can hold, saved with the model: class names, how to prepare an input."""
        return self._own("metadata")

    @property
    def classifies(self) -> bool:
        """Whether its targets are labels."""
        return getattr(self["loss"], "classifies", False)

    def _chain(self) -> dict[str, Layer]:
        return {name: layer for name, layer in self.children.items() if name not in self._beside_chain}

    def forward(self, x: Any) -> tuple[Any, ChildCaches]:
        if self.input_shape is not None:
            expect_shape(self, x, "B", *self.input_shape)
        return super().forward(x)

    def backward(self, dy: Any, cache: ChildCaches) -> tuple[Any, Grads]:
        dx, grads = super().backward(dy, cache)
        return dx, grads | self._zero_grads()

    def param_grads(self, dy: Any, cache: ChildCaches) -> Grads:
        return super().param_grads(dy, cache) | self._zero_grads()

    def _zero_grads(self) -> Grads:
        """For the parameters that `forward` does not use, such as a decoder's."""
        unused = {name: p for name, p in self.params.items() if name.partition(".")[0] in self._beside_chain}
        return {name: array_module(p).zeros_like(p) for name, p in unused.items()}

    # The loss. A model with several loss terms overrides this pair.

    def loss_forward(self, x: Any, labels: Any) -> tuple[dict[str, Array], Any, Any]:
        """The losses (`"total"` and each part), the output of `forward`, and a cache for `loss_backward`."""
        y, network_cache = self.forward(x)
        with inside("loss"):
            total, loss_cache = self["loss"].forward(y, labels)
        return {"total": total}, y, (network_cache, loss_cache)

    def loss_backward(self, cache: Any) -> Grads:
        """The gradient of the total loss for every parameter."""
        network_cache, loss_cache = cache
        dy, loss_grads = self["loss"].backward(1.0, loss_cache)
        return grads_without_dx(self, dy, network_cache) | prefixed("loss", loss_grads)

    def loss_and_grads(self, x: Any, labels: Any) -> tuple[dict[str, Array], Grads]:
        """Both passes on one batch. A batch on the host is checked, then moved to the model's device."""
        losses, _, cache = self.loss_forward(self._admit(x), labels)
        return losses, self.loss_backward(cache)

    def set_progress(self, fraction: float) -> None:
        """`fit` calls this before each step with the share of training done, for a loss that changes over time."""

    # Inference

    def scores(self, y: Any) -> Array:
        """From the output of `forward`, a score for each class: probabilities under `CrossEntropy`."""
        return Softmax()(y) if isinstance(self["loss"], CrossEntropy) else y

    def predict_scores(self, x: Any, batch_size: int | None = None) -> np.ndarray:
        """(B, classes), on the host."""
        return self.map_batches(lambda batch: self.scores(self(batch)), x, batch_size)

    def predict(self, x: Any, batch_size: int | None = None) -> np.ndarray:
        """Class indices (B,), on the host."""
        return self.map_batches(lambda batch: self.scores(self(batch)).argmax(axis=1), x, batch_size)

    def map_batches(self, function: Callable[[Any], Array], x: Any, batch_size: int | None = None) -> np.ndarray:
        """`function` of a few samples at a time, in evaluation mode, joined on the host."""
        with mode(self, training=False):
            return np.concatenate([to_host(function(self.batch(x, part))) for part in batch_indices(x, batch_size)])

    def batch(self, x: Any, indices: np.ndarray) -> Any:
        """Samples of a data set, checked, on the model's device and in its dtype."""
        if isinstance(x, tuple):
            return tuple(self.batch(part, indices) for part in x)
        return self._admit(take(x, indices), indices, cast=True)

    def _admit(self, x: Any, numbers: np.ndarray | None = None, cast: bool = False) -> Any:
        if isinstance(x, tuple):
            return tuple(self._admit(part) for part in x)
        if array_module(x) is np:
            x = np.asarray(x)
            check_finite(x, numbers)
        if x.ndim == 0 or len(x) == 0:
            raise ValueError(f"expected a batch of at least one sample, got shape {x.shape}")
        weights = next(iter(self.params.values()), x)
        return like(x, weights) if cast or x.dtype.kind != "f" else array_module(weights).asarray(x)

    def settings(self) -> dict[str, Any]:
        if type(self).__init__ is Model.__init__:
            return {"network": Sequential(**self._chain()), "loss": self["loss"]}
        return super().settings()


def take(x: Any, indices: np.ndarray) -> Any:
    """Samples of an array, a list, a data frame, a tuple of those, or a data set that reads them on demand."""
    if isinstance(x, tuple):
        return tuple(take(part, indices) for part in x)
    if isinstance(x, list):
        return np.asarray([x[i] for i in indices])
    return np.asarray(x.iloc[indices]) if hasattr(x, "iloc") else x[array_module(x).asarray(indices)]


def sample_count(x: Any) -> int:
    counts = {len(part) for part in (x if isinstance(x, tuple) else (x,))}
    if len(counts) > 1 or 0 in counts:
        raise ValueError(f"expected at least one sample, and as many in each input, got {sorted(counts)}")
    return counts.pop()


def batch_indices(x: Any, batch_size: int | None) -> list[np.ndarray]:
    """All samples in order. By default a batch is 128 samples, or fewer if that would pass a million values."""
    count = sample_count(x)
    if batch_size is None:
        batch_size = max(1, min(128, 2**20 // max(1, prod(getattr(x, "shape", ())[1:]))))
    return np.split(np.arange(count), range(whole("batch_size", batch_size), count, batch_size))
