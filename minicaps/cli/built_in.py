"""A small instance of every layer, loss and network, with arguments to check it on."""

from collections.abc import Callable
from typing import Any

import numpy as np

import minicaps as mc


def built_in_cases(seed: int = 0) -> dict[str, Callable[[], tuple[Any, ...]]]:
    """Each entry makes the arguments of `gradcheck`. No two axes have one size, so none can pass for another."""
    rng = np.random.default_rng(seed)
    labels, tokens = np.array([3, 0, 1]), np.array([[1, 3, 1, 0, 1], [0, 0, 3, 1, 3]])

    def x(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape).astype(np.float32)

    def unit(*shape: int) -> np.ndarray:
        return rng.uniform(0.02, 0.98, shape).astype(np.float32)

    def routed(**options: Any) -> tuple[Any, ...]:
        return mc.RoutedCapsules((6, 5), (3, 4), gain=2, seed=rng, **options), x(2, 6, 5)

    def fast(layer: mc.Layer, x: np.ndarray) -> tuple[Any, ...]:
        return mc.accelerated(layer), x

    def orthogonal(**options: Any) -> mc.OrthogonalCNN:
        return mc.OrthogonalCNN((7, 2), 4, seed=rng, **options)

    capsnet: dict[str, Any] = {
        "maps": 3, "kernel": 3, "primary_types": 2, "primary_dimensions": 3, "primary_kernel": 3, "dimensions": 5,
        "seed": rng,
    }
    return {
        "dense": lambda: (mc.Dense(5, 4, seed=rng), x(3, 5)),
        "conv1d": lambda: (mc.Conv1D(3, 4, 3, 2, "same", seed=rng), x(2, 7, 3)),
        "conv2d": lambda: (mc.Conv2D(4, 6, (3, 2), 2, 1, groups=2, seed=rng), x(2, 5, 7, 4)),
        "fast-conv2d": lambda: fast(mc.Conv2D(3, 4, (3, 2), (1, 2), method="fast", seed=rng), x(2, 6, 5, 3)),
        "max-pool1d": lambda: (mc.MaxPool1D(3, 2), x(2, 7, 3)),
        "max-pool2d": lambda: (mc.MaxPool2D(3, 2, round_up=True), x(2, 6, 5, 3)),
        "average-pool1d": lambda: (mc.AveragePool1D(3, 2, 1), x(2, 7, 3)),
        "average-pool2d": lambda: (mc.AveragePool2D(2), x(2, 6, 5, 3)),
        "global-average-pool": lambda: (mc.GlobalAveragePool(), x(2, 4, 5, 3)),
        "identity": lambda: (mc.Identity(), x(3, 5)),
        "relu": lambda: (mc.ReLU(), x(3, 5)),
        "leaky-relu": lambda: (mc.LeakyReLU(0.1), x(3, 5)),
        "sigmoid": lambda: (mc.Sigmoid(), x(3, 5)),
        "softmax": lambda: (mc.Softmax(), x(3, 5)),
        "dropout": lambda: (mc.Dropout(0.3, seed=rng), x(3, 5)),
        "batch-norm": lambda: (mc.BatchNorm(4), x(3, 5, 4)),
        "standardize": lambda: (mc.Standardize(5).fit(x(9, 5)), x(3, 5)),
        "local-response-norm": lambda: (mc.LocalResponseNorm(4, alpha=2.0), x(2, 3, 6)),
        "flatten": lambda: (mc.Flatten(), x(2, 3, 4)),
        "reshape": lambda: (mc.Reshape((2, 6)), x(5, 3, 4)),
        "concatenate": lambda: (mc.Concatenate(), (x(3, 2), x(3, 4))),
        "sequential": lambda: (mc.Sequential(mc.Dense(5, 4, seed=rng), mc.ReLU(), mc.Dense(4, 2, seed=rng)), x(3, 5)),
        "parallel": lambda: (mc.Parallel(mc.Dense(5, 4, seed=rng), mc.Sigmoid()), x(3, 5)),
        "residual": lambda: (mc.Residual(mc.Dense(5, 5, seed=rng)), x(3, 5)),
        "cross-entropy": lambda: (mc.CrossEntropy(), x(3, 4), labels),
        "negative-log-likelihood": lambda: (mc.NegativeLogLikelihood(), unit(3, 4), labels),
        "squared-error": lambda: (mc.SquaredError(), x(3, 4), x(3, 4)),
        "label-squared-error": lambda: (mc.LabelSquaredError(), x(3, 4), labels),
        "model": lambda: (mc.Model(mc.Dense(5, 4, seed=rng), mc.CrossEntropy()), x(3, 5), labels),
        "squash": lambda: (mc.Squash(), x(2, 3, 4)),
        "length": lambda: (mc.Length(), x(2, 3, 4)),
        "primary-capsules": lambda: (mc.PrimaryCapsules(3, 2, 4, 3, activation="leaky_relu", seed=rng), x(2, 5, 7, 3)),
        "routed-capsules": routed,
        "stopped-routing": lambda: routed(gradient="stopped"),
        "leaky-routing": lambda: routed(leaky=True, bias=True),
        "fast-routing": lambda: fast(*routed(method="fast")),
        "margin-loss": lambda: (mc.MarginLoss(), unit(3, 4), labels),
        "mask": lambda: (mc.Mask(), (x(3, 4, 2), labels)),
        "capsnet": lambda: (mc.CapsNet((7, 6, 1), 4, decoder=(6,), **capsnet), unit(3, 7, 6, 1), labels),
        "dl4j-capsnet": lambda: (mc.DL4JCapsNet((7, 6, 1), 4, **capsnet), unit(3, 7, 6, 1), labels),
        "two-directional": lambda: (mc.TwoDirectional((6, 5), (4, 3)), x(2, 6, 5)),
        "channelwise-two-directional": lambda: (mc.ChannelwiseTwoDirectional((6, 5), (4, 3), bias=True), x(2, 6, 5, 2)),
        "kronecker-two-directional": lambda: (mc.KroneckerTwoDirectional((6, 5), (4, 3), bias=True), x(2, 6, 5)),
        "two-directional-cnn": lambda: (
            mc.TwoDirectionalCNN("small", 4, input_shape=(2, 3, 1), width=64, seed=rng), unit(3, 2, 3, 1), labels
        ),
        "matrix-orthogonality-loss": lambda: (mc.MatrixOrthogonalityLoss(2), (x(4, 6), x(4, 6), x(4, 6))),
        "orthogonality-loss": lambda: (mc.OrthogonalityLoss(), (unit(3, 5), unit(3, 5))),
        "orthogonal-cnn": lambda: (orthogonal(kernels=(3, 3, 2, 2), opposed=False), x(3, 7, 2), labels),
        "table-model": lambda: (mc.TableModel(14, orthogonal()), x(3, 14), labels),
        "tanh": lambda: (mc.Tanh(), x(3, 5)),
        "gelu": lambda: (mc.GELU(), x(3, 5)),
        "embedding": lambda: (mc.Embedding(4, 3, seed=rng), tokens),
        "positions": lambda: (mc.Positions(7, 3, seed=rng), x(2, 5, 3)),
        "layer-norm": lambda: (mc.LayerNorm(4), x(3, 5, 4)),
        "rnn": lambda: (mc.RNN(3, 4, seed=rng), x(2, 5, 3)),
        "lstm": lambda: (mc.LSTM(3, 4, seed=rng), x(2, 5, 3)),
        "attention": lambda: (mc.Attention(12, 3, seed=rng), x(2, 5, 12)),
        "causal-attention": lambda: (mc.Attention(12, 3, causal=True, seed=rng), x(2, 5, 12)),
        "transformer": lambda: (mc.Transformer(4, 7, 6, 2, 1, seed=rng), tokens, tokens[::-1]),
    }
