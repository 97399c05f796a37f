"""Sliding windows, shared by convolution and pooling. Derived in tutorials/07_convolution_pooling.py.

`gather` copies an input entry into every window that covers it. `scatter` is its backward pass: it adds the copies'
gradients up again. Shapes are written for two axes; one axis works alike.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple, TypeAlias, TypeVar

from minicaps.backend import Array, array_module
from minicaps.nn.checks import ShapeError, one_of, sizes
from minicaps.nn.settings import Setting

Size: TypeAlias = int | Sequence[int]  # one number for every axis, or one for each
T = TypeVar("T")


class Axis(NamedTuple):
    """How the windows lie along one axis of one input."""

    size: int      # entries of the input
    before: int    # padding ahead of them
    after: int     # padding behind them
    outputs: int   # windows
    kernel: int
    stride: int
    dilation: int

    def tap(self, k: int) -> slice:
        """The padded entries that place k of the kernel reads, one for each window."""
        start = k * self.dilation
        return slice(start, start + (self.outputs - 1) * self.stride + 1, self.stride)


class PerAxis(Setting[T]):
    def checked(self, layer: Any, value: object) -> T:
        return self.check(self.name, value, len(layer._axis_names))


def checked_padding(name: str, padding: Size | str, axes: int) -> tuple[int, ...] | str:
    return one_of(name, padding, "same", "valid") if isinstance(padding, str) else sizes(name, padding, axes, minimum=0)


def lay_out(
    owner: object, shape: Sequence[int], kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int] | str,
    dilation: Sequence[int], round_up: bool = False,
) -> list[Axis]:
    """Place the windows on an input whose spatial sizes are `shape`."""
    axes = []
    for i, (size, k, s, d) in enumerate(zip(shape, kernel, stride, dilation, strict=True)):
        span = (k - 1) * d + 1
        if padding == "same":  # ⌈size / stride⌉ windows; an odd entry of padding goes behind
            count = -(-size // s)
            before = max((count - 1) * s + span - size, 0) // 2
        else:
            before = 0 if isinstance(padding, str) else padding[i]
            room = size + 2 * before - span
            count = (-(-room // s) if round_up else room // s) + 1
            if round_up and (count - 1) * s >= size + before:  # no window may start behind the input
                count -= 1
            if count < 1:
                raise ShapeError(
                    f"{type(owner).__name__} expected a size of at least {span - 2 * before} on axis {i + 1} "
                    f"for its window of {'×'.join(map(str, kernel))}, got {'×'.join(map(str, shape))}"
                )
        axes.append(Axis(size, before, max((count - 1) * s + span - size - before, 0), count, k, s, d))
    return axes


def gather(x: Array, axes: Sequence[Axis], fill: float = 0) -> Array:
    """(B, H, W, C) -> (B, H', W', kh, kw, C), a view of the padded input."""
    xp = array_module(x)
    if any(axis.before or axis.after for axis in axes):
        inner, x = x, xp.full(_padded_shape(x, axes), fill, x.dtype)
        unpad(x, axes)[...] = inner
    sample, *steps, channel = x.strides
    between = [step * axis.stride for step, axis in zip(steps, axes, strict=True)]
    within = [step * axis.dilation for step, axis in zip(steps, axes, strict=True)]
    shape = (len(x), *(axis.outputs for axis in axes), *(axis.kernel for axis in axes), x.shape[-1])
    return xp.lib.stride_tricks.as_strided(x, shape, (sample, *between, *within, channel))


def scatter(dwindows: Array, axes: Sequence[Axis]) -> Array:
    """(B, H', W', kh, kw, C) -> (B, H, W, C), adding where windows overlap."""
    dx = array_module(dwindows).zeros(_padded_shape(dwindows, axes), dwindows.dtype)
    for place in product(*(range(axis.kernel) for axis in axes)):
        dx[:, *(axis.tap(k) for axis, k in zip(axes, place, strict=True))] += dwindows[..., *place, :]  # type: ignore
    return unpad(dx, axes)


def unpad(x: Array, axes: Sequence[Axis]) -> Array:
    return x[:, *(slice(axis.before, axis.before + axis.size) for axis in axes)]


def _padded_shape(x: Array, axes: Sequence[Axis]) -> tuple[int, ...]:
    return len(x), *(axis.before + axis.size + axis.after for axis in axes), x.shape[-1]
