"""A convolution as one matrix product, channels last."""

import numpy as np

import minicaps as mc


def im2col(images, k):
    rows, cols = images.shape[1] - k + 1, images.shape[2] - k + 1
    patches = [images[:, i : i + rows, j : j + cols] for i in range(k) for j in range(k)]
    return np.stack(patches, axis=3).reshape(len(images) * rows * cols, -1)


def im2col_backward(col_grad, shape, k):
    n, height, width, channels = shape
    rows, cols = height - k + 1, width - k + 1
    patches = col_grad.reshape(n, rows, cols, k, k, channels)
    images = np.zeros(shape)
    for i in range(k):
        for j in range(k):
            images[:, i : i + rows, j : j + cols] += patches[:, :, :, i, j]
    return images


class Conv(mc.Layer):
    def __init__(self, kernel, bias):
        self.params = {"kernel": kernel, "bias": bias}

    def forward(self, x):
        k, filters = len(self.params["kernel"]), len(self.params["bias"])
        col = im2col(x, k)
        flat = col @ self.params["kernel"].reshape(-1, filters) + self.params["bias"]
        return flat.reshape(len(x), x.shape[1] - k + 1, -1, filters), (col, x.shape)

    def backward(self, top, cache):
        col, shape = cache
        kernel = self.params["kernel"]
        flat_grad = top.reshape(-1, top.shape[-1])
        bias_grad = flat_grad.sum(axis=0)
        kernel_grad = (col.T @ flat_grad).reshape(kernel.shape)
        col_grad = flat_grad @ kernel.reshape(-1, kernel.shape[-1]).T
        bottom = im2col_backward(col_grad, shape, len(kernel))
        return bottom, {"kernel": kernel_grad, "bias": bias_grad}


rng = np.random.default_rng(15)
CHECK = (Conv(rng.normal(size=(2, 2, 3, 4)), rng.normal(size=4)), rng.normal(size=(2, 3, 4, 3)))
SLIPS = [
    ("patches[:, :, :, i, j]", "patches[:, :, :, j, i]"),
    ("(col.T @ flat_grad).reshape", "(flat_grad.T @ col).reshape"),
    ("kernel.reshape(-1, kernel.shape[-1]).T", "kernel.reshape(kernel.shape[-1], -1)"),
]
