import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close, randomized


@pytest.mark.parametrize("copies", [1, 2])
def test_known_gradients_add_over_the_batch(copies, on):
    layer = mc.TwoDirectional((2, 3), (1, 1))
    layer.params.update(L=on([[1, 2]]), R=on([[1], [0], [-1]]))
    Y, cache = layer.forward(on([[[1, 2, 3], [4, 5, 6]]] * copies))
    dX, grads = layer.backward(on(np.ones((copies, 1, 1))), cache)
    close(Y, [[[-6]]] * copies)
    close(dX, [[[1, 0, -1], [2, 0, -2]]] * copies)
    close(grads["L"], copies * np.array([[-2, -2]]))
    close(grads["R"], copies * np.array([[9], [12], [15]]))


def test_starts_as_the_identity(rng):
    X = rng.standard_normal((2, 6, 5))
    close(mc.TwoDirectional((6, 5), (4, 3))(X), X[:, :4, :3])


def test_the_averaging_start_reads_every_row():
    layer = mc.TwoDirectional((3, 4), (2, 2), start="average")
    close(layer.params["L"], np.array([[2, 1, 0], [0, 1, 2]]) / 3)
    close(layer.params["R"], [[0.5, 0], [0.5, 0], [0, 0.5], [0, 0.5]])


def test_the_kronecker_route_gives_the_same_gradients(rng):
    X, dY = rng.standard_normal((2, 6, 5)), rng.standard_normal((2, 4, 3))
    direct, long_way = randomized(mc.TwoDirectional((6, 5), (4, 3)), rng), mc.KroneckerTwoDirectional((6, 5), (4, 3))
    long_way.params = direct.params
    (dX, grads), (other_dX, other_grads) = (layer.backward(dY, layer.forward(X)[1]) for layer in (direct, long_way))
    for actual, expected in zip((dX, *grads.values()), (other_dX, *other_grads.values()), strict=True):
        close(actual, expected, 1e-12)
