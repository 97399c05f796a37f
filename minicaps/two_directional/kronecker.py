"""The paper's route to dL and dR, through the dense layer that L X R stands for. It is a lesson and an oracle."""

from typing import NamedTuple

from minicaps.backend import Array, array_module
from minicaps.nn.checks import expect_shape
from minicaps.nn.layer import Grads
from minicaps.two_directional.layer import TwoDirectional


class KroneckerCache(NamedTuple):
    x: Array  # (B, b·a): vec(X)
    W: Array  # (n·m, b·a): Rᵀ ⊗ L


class KroneckerTwoDirectional(TwoDirectional):
    """`TwoDirectional` as vec(Y) = (Rᵀ ⊗ L) vec(X). Derived in docs/formulas.md.

    It gives the same values, but forms a weight of a·b·m·n entries, and its gradient, in every step.
    """

    def forward(self, X: Array) -> tuple[Array, KroneckerCache]:  # type: ignore[override]
        expect_shape(self, X, "B", *self.inputs)
        x, W = _vec(X), array_module(X).kron(self.params["R"].T, self.params["L"])
        Y = _unvec(x @ W.T, self.outputs)
        return Y + self.params["b"] if self.bias else Y, KroneckerCache(x, W)

    def backward(self, dY: Array, cache: KroneckerCache) -> tuple[Array, Grads]:  # type: ignore[override]
        L, R = self.params["L"], self.params["R"]
        xp, dy, (a, b), (m, n) = array_module(dY), _vec(dY), self.inputs, self.outputs
        dW = (dy.T @ cache.x).reshape(n, m, b, a)   # W[n, m, b, a] = R[b, n] L[m, a]
        dL = xp.einsum("nmba,bn->ma", dW, R)        # an entry of L stands in every block of W
        dR = xp.einsum("nmba,ma->bn", dW, L)        # an entry of R scales one whole block
        return _unvec(dy @ cache.W, self.inputs), {"L": dL, "R": dR, **self._bias_grads(dY)}


def _vec(X: Array) -> Array:
    """Each matrix's columns, stacked."""
    return X.swapaxes(1, 2).reshape(len(X), -1)


def _unvec(x: Array, shape: tuple[int, ...]) -> Array:
    return x.reshape(len(x), *shape[::-1]).swapaxes(1, 2)
