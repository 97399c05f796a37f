"""Programs that made the files in 2b59248/, under that release. `values.json` there has what it computed from them."""

import numpy as np
import pandas as pd

import minicaps as mc
from minicaps import estimators
from tests.helpers import tiny_capsnet
from tests.stored.programs_4611ed1 import IMAGES, LABELS, ROWS

TOKENS = np.arange(48).reshape(12, 4) ** 2 % 5


class Block(mc.Layer):
    """It keeps layers in each documented way, and `spread` is read by `__init__` alone."""

    def __init__(self, power=1, spread=1.0):
        self.power, self.spread, self.params = power, spread, {"a": np.full(3, spread, np.float32)}
        self.inner, self.blocks = mc.Dense(3, 3, seed=0), [mc.Dense(3, 3, seed=1)]
        self.children = {"last": mc.Dense(3, 3, seed=2)}

    def forward(self, x):
        h, inner = self.inner.forward(x * self.power)
        h, block = self.blocks[0].forward(h)
        h, last = self["last"].forward(h)
        return h + self.params["a"], {"last": last, "blocks.0": block, "inner": inner}

    def backward(self, dy, caches):
        grads = {"a": dy.sum(axis=0)}
        for name, cache in caches.items():
            dy, own = self[name].backward(dy, cache)
            grads |= {f"{name}.{key}": grad for key, grad in own.items()}
        return dy * self.power, grads


class Hinge(mc.Loss):
    """It takes class indices, and does not say so."""

    def forward(self, y, labels):
        sign = 2 * np.eye(3, dtype=y.dtype)[labels] - 1
        return np.maximum(0, 1 - sign * y).sum() / len(y), sign * (sign * y < 1)

    def backward(self, dJ, active):
        return -dJ * active / len(active), {}


def dense(loss, *more, outputs=3):
    return mc.Model(mc.Sequential(mc.Dense(5, outputs, seed=0), *more), loss)


def tied():
    twice, encoder, decoder = mc.Dense(2, 2, seed=0), mc.Dense(5, 2, seed=1), mc.Dense(2, 5, seed=2)
    decoder.params["W"] = encoder.params["W"].T
    return mc.Model(mc.Sequential(encoder, twice, mc.Tanh(), twice, decoder), mc.SquaredError())


def changed():
    model = tiny_capsnet((6, 6, 1), 3, maps=2, decoder=(3,), method="plain")
    model["activation"], model.iterations = mc.GELU(), 2
    return model


def new_classifier():
    model = mc.TwoDirectionalCNN("small", 7, input_shape=(6, 6, 1), head="average")
    model["head.classifier"] = mc.Dense(32, 3, seed=0)
    return model


def own_branches():
    branches = [mc.Sequential(mc.Conv2D(1, 1, 3, seed=s), mc.Sigmoid(), mc.Flatten()) for s in range(2)]
    return mc.OrthogonalCNN((6, 6, 1), 3, branches=branches, form="matrix")


TRAINED = {  # how to make each, and its samples and targets
    "one_hot": (lambda: dense(mc.SquaredError()), ROWS, np.eye(3)[LABELS]),
    "signs": (lambda: dense(mc.SquaredError()), ROWS, 2 * np.eye(3)[LABELS] - 1),
    "values": (lambda: dense(mc.SquaredError()), ROWS, ROWS[:, :3]),
    "numbers": (lambda: dense(mc.SquaredError(), outputs=1), ROWS, ROWS[:, 0]),
    "counts": (lambda: dense(mc.SquaredError(), outputs=1), ROWS, LABELS),
    "table_one_hot": (lambda: mc.TableModel(5, dense(mc.SquaredError())), ROWS, np.eye(3)[LABELS]),
    "own_loss": (lambda: dense(Hinge()), ROWS, LABELS),
    "own_block": (lambda: dense(mc.CrossEntropy(), Block(2)), ROWS, LABELS),
    "tied": (tied, ROWS, ROWS),
    "changed": (changed, IMAGES, LABELS),
    "new_classifier": (new_classifier, IMAGES, LABELS),
    "own_branches": (own_branches, IMAGES, LABELS),
}


def _run(model, x, labels, optimizer, epochs, checkpoint, **options):
    return mc.fit(model, x, labels, epochs=epochs, batch_size=5, optimizer=optimizer, checkpoint=checkpoint,
                  resume=True, progress=False, **options)["total"]


def _annealed(*rest):
    model = dense(mc.CrossEntropy(), mc.BatchNorm(3), mc.Dropout(0.4, seed=0), Block())
    optimizer = mc.Adam(0.1, frozen=["0.*"], clip_norm=1)

    def anneal(history):
        optimizer.rate, optimizer.frozen, model[2].p = optimizer.rate / 2, [], model[2].p / 2

    return _run(model, pd.DataFrame(ROWS), LABELS, optimizer, *rest, on_epoch=anneal)


class Taught(mc.Layer):
    def __init__(self):
        self.teacher = mc.Dense(3, 3, seed=1)

    def forward(self, x):
        return self.teacher.forward(x)

    def backward(self, dy, cache):
        return self.teacher.backward(dy, cache)[0], {}


def taught_run(epochs, checkpoint, frozen=()):
    """Stopped after one epoch, with nothing frozen. Its model is a classifier by its one-hot targets alone."""
    model = dense(mc.SquaredError(), Taught())
    return model, _run(model, ROWS, np.eye(3)[LABELS], mc.Adam(0.1, frozen=frozen), epochs, checkpoint)


RUNS = {  # stopped after one epoch
    "annealed_run": _annealed,
    "transformer_run": lambda *rest: _run(
        mc.Transformer(5, 4, 4, 2, 1), TOKENS, TOKENS[::-1], mc.Adam(mc.CosineDecay(0.01, 9, 2), weight_decay=0.1,
                                                                     decoupled=True), *rest, step_losses={}
    ),
    "augmented_run": lambda *rest: _run(changed(), IMAGES, LABELS, mc.SGD(0.1, 0.9), *rest, augment=mc.RandomShift(1)),
}

_CAPSULES = {"maps": 2, "primary_types": 2, "dimensions": 3}
ESTIMATORS = {
    "capsnet_rows": (lambda: estimators.CapsNetClassifier(network=_CAPSULES, epochs=1), ROWS),
    "capsnet_images": (lambda: estimators.CapsNetClassifier(network=_CAPSULES | {"decoder": (3,)}, epochs=1), IMAGES),
    "dl4j_images": (lambda: estimators.CapsNetClassifier(form="dl4j", slope=0.2, network=_CAPSULES, epochs=1), IMAGES),
    "two_directional_rows": (lambda: estimators.TwoDirectionalClassifier(width=32, epochs=1), ROWS),
    "orthogonal_rows": (lambda: estimators.OrthogonalCNNClassifier(kernels=(3, 3, 2, 2), epochs=1), ROWS),
    "orthogonal_images": (lambda: estimators.OrthogonalCNNClassifier(network={"maps": 2}, epochs=1), IMAGES),
}
