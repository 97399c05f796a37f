"""A convolutional network whose parallel branches are pushed towards orthogonal features."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from minicaps.backend import Array
from minicaps.nn.activations import ReLU
from minicaps.nn.checks import expect_shape, inside, one_of, sizes, whole, within
from minicaps.nn.containers import Parallel, Sequential
from minicaps.nn.convolution import Conv1D, Conv2D
from minicaps.nn.dense import Dense
from minicaps.nn.layer import Grads, Layer, grads_without_dx, prefixed
from minicaps.nn.losses import CrossEntropy
from minicaps.nn.model import Model
from minicaps.nn.pooling import MaxPool1D, MaxPool2D
from minicaps.nn.random import Seed, generator
from minicaps.nn.shapes import Concatenate, Flatten
from minicaps.orthogonal.loss import OrthogonalityLoss


class OrthogonalCache(NamedTuple):
    branches: Any
    classifier: Any
    loss: Any
    orthogonality: Any
    psi: float  # after warm-up


class OrthogonalCNN(Model):
    """Branches (convolution, ReLU, max pooling, flatten) read one input, and one classifier reads them all.

    The total loss is J3 = η J1 + ψ J2, with the cross-entropy J1 and the `OrthogonalityLoss` J2 between branches.
    `input_shape` is (T, C) or (H, W, C). Under `fit`, ψ rises from 0 over the share `warm_up` of the run. With
    `opposed`, every second branch starts as the negative of the one before. Derived in tutorials/07_orthogonality.py.
    """

    _beside_chain = ("loss", "orthogonality")

    def __init__(
        self, input_shape: tuple[int, ...], classes: int, *, branches: int = 2, kernel: int = 3, maps: int = 1,
        padding: str = "same", pool: int = 1, eta: float = 1.0, psi: float = 0.1, form: str = "inner",
        warm_up: float = 0.25, opposed: bool = True, seed: Seed = 0,
    ) -> None:
        axes = one_of("the number of axes in input_shape, (T, C) or (H, W, C),", len(input_shape), 2, 3)
        self.input_shape, self.classes = sizes("input_shape", input_shape, axes), whole("classes", classes)
        self.branches, self.kernel, self.maps = whole("branches", branches, 2), kernel, maps
        self.padding, self.pool, self.form, self.opposed = padding, whole("pool", pool), form, opposed
        self.eta, self.psi, self.warm_up = within("eta", eta, 0), within("psi", psi, 0), within("warm_up", warm_up, 0)
        self._warmth = 1.0

        rng = generator(seed)
        Conv, Pool = (Conv1D, MaxPool1D) if axes == 2 else (Conv2D, MaxPool2D)
        convolutions = [Conv(input_shape[-1], maps, kernel, padding=padding, seed=rng) for _ in range(branches)]
        if opposed:  # ReLU(z) and ReLU(−z) are never both positive, so such a pair starts orthogonal and alive
            for first, second in zip(convolutions[::2], convolutions[1::2], strict=False):
                second.params["W"] = -first.params["W"]
        pooling: list[Layer] = [Pool(pool)] if pool > 1 else []
        parallel = Parallel(*(Sequential(conv, ReLU(), *pooling, Flatten()) for conv in convolutions))
        with inside("branches"):
            width = prod(parallel(np.zeros((1, *input_shape), np.float32))[0].shape)
        self.children = {
            "branches": parallel,
            "classifier": Sequential(Concatenate(), Dense(branches * width, classes, seed=rng)),
            "loss": CrossEntropy(),
            "orthogonality": OrthogonalityLoss(form),
        }

    def loss_forward(self, x: Array, labels: Any) -> tuple[dict[str, Array], Array, OrthogonalCache]:
        expect_shape(self, x, "B", *self.input_shape or ())
        features, branches = self["branches"].forward(x)              # a (B, n) for each branch
        z, classifier = self["classifier"].forward(features)          # (B, classes)
        J1, loss = self["loss"].forward(z, labels)
        J2, orthogonality = self["orthogonality"].forward(features)
        psi = self.psi * self._warmth
        losses = {"total": self.eta * J1 + psi * J2, "classification": J1, "orthogonality": J2}
        return losses, z, OrthogonalCache(branches, classifier, loss, orthogonality, psi)

    def loss_backward(self, cache: OrthogonalCache) -> Grads:
        dz, _ = self["loss"].backward(self.eta, cache.loss)
        from_J1, classifier_grads = self["classifier"].backward(dz, cache.classifier)
        from_J2, _ = self["orthogonality"].backward(cache.psi, cache.orthogonality)
        dfeatures = tuple(a + b for a, b in zip(from_J1, from_J2, strict=True))   # each feature feeds both losses
        branch_grads = grads_without_dx(self["branches"], dfeatures, cache.branches)
        return prefixed("branches", branch_grads) | prefixed("classifier", classifier_grads)

    def set_progress(self, fraction: float) -> None:
        self._warmth = min(1.0, fraction / self.warm_up) if self.warm_up else 1.0

    def features(self, x: Any) -> tuple[np.ndarray, ...]:
        """Each branch's features (B, n), on the host."""
        return tuple(self.map_batches(branch, x) for branch in self["branches"].children.values())
