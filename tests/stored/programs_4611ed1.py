"""Programs that made the files in 4611ed1/, under that release."""

import numpy as np

import minicaps as mc
from tests.helpers import tiny_capsnet

LABELS = np.arange(12) % 3
ROWS = np.cos(np.arange(60) ** 2).reshape(12, 5).astype(np.float32)
IMAGES = np.cos(np.arange(432) ** 2).reshape(12, 6, 6, 1).astype(np.float32) ** 2


class Gate(mc.Layer):
    """A user's layer, with a fixed one as a plain attribute."""

    def __init__(self, width):
        self.width, self.fixed = width, mc.Dense(width, width, seed=1)
        self.params = {"a": np.ones(width, np.float32)}

    def forward(self, x):
        return self.params["a"] * self.fixed(x), None


def image_layers():
    return mc.Sequential(
        mc.Conv2D(1, 4, 3, padding="same", dilation=2), mc.BatchNorm(4), mc.LeakyReLU(0.2), mc.LocalResponseNorm(3),
        mc.Residual(mc.Conv2D(4, 4, 3, padding=1, groups=2, method="fast")), mc.Dropout(0.3),
        mc.Parallel(mc.MaxPool2D(2), mc.AveragePool2D(3, 2, 1)), mc.Concatenate(),
        mc.ChannelwiseTwoDirectional((3, 3), (2, 2), bias=True), mc.GlobalAveragePool(), mc.Softmax(),
    )


def signal_layers():
    return mc.Sequential(
        mc.Standardize(5).fit(ROWS), mc.Reshape((5, 1)), mc.Conv1D(1, 4, 2), mc.MaxPool1D(2, 1), mc.AveragePool1D(2, 1),
        mc.KroneckerTwoDirectional((2, 4), (3, 4)), mc.RoutedCapsules((3, 4), (2, 3), leaky=True, bias=True, gain=2),
        mc.Squash(), mc.Length(), mc.Sigmoid(), mc.Identity(),
    )


MODELS = {
    "image_layers": (image_layers, IMAGES[:2]),
    "signal_layers": (signal_layers, ROWS[:2]),
    "stale_setting": (lambda: mc.DL4JCapsNet((6, 6, 1), 3, maps=2, kernel=3, primary_types=2, primary_kernel=3,
                                             dimensions=3), IMAGES[:2]),  # then `model.iterations = 1`, to no effect
    "one_hot": (lambda: mc.Model(mc.Dense(5, 3), mc.SquaredError()), ROWS[:4]),
    "own_layer": (lambda: mc.Sequential(mc.Dense(5, 3), Gate(3)), ROWS[:2]),
}


def _run(model, x, optimizer, epochs, checkpoint):
    return mc.fit(model, x, LABELS, epochs=epochs, batch_size=4, optimizer=optimizer, checkpoint=checkpoint,
                  resume=bool(checkpoint), progress=False)["total"]


RUNS = {
    "capsnet_run": lambda *rest: _run(
        tiny_capsnet((6, 6, 1), 3, maps=2, decoder=(3,)), IMAGES, mc.Adam(0.01, weight_decay=0.1), *rest
    ),
    "table_run": lambda *rest: _run(
        mc.TableModel(5, mc.OrthogonalCNN((5, 1), 3, warm_up=0)), ROWS,
        mc.SGD(0.1, 0.9, multipliers={"*.b": 2}, frozen=["model.branches.0.*"]), *rest
    ),
}
