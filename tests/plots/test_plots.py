import matplotlib.pyplot as plt
import numpy as np
import pytest

import minicaps as mc
from minicaps import plots
from tests.helpers import close


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


class Halved(mc.Sigmoid):
    def backward(self, dy, cache):
        return super().backward(dy / 2, cache)


def test_step_sizes_make_a_v_when_right_and_a_floor_when_wrong(rng):
    x = rng.standard_normal((3, 4))
    right, wrong = (plots.step_sizes(layer, x).axes[0].lines[0].get_ydata() for layer in (mc.Sigmoid(), Halved()))
    assert right.min() < 1e-9 < 1e-5 < min(right[0], right[-1])
    assert wrong.min() > 1e-2


def test_jacobians_show_both_matrices():
    by_hand, numerical, _ = (
        axes.images[0].get_array() for axes in plots.jacobians(Halved(), np.zeros((1, 2))).axes[:3]
    )
    close(by_hand, np.eye(2) / 8)
    close(numerical, np.eye(2) / 4)


def test_curves_put_losses_and_scores_apart():
    figure = plots.curves({"total": [2, 1], "seconds": [1, 2], "validation_loss": [3, 2], "validation_f1": [0.5, 0.7]})
    assert [[line.get_label() for line in axes.lines] for axes in figure.axes] == [
        ["total", "validation total"],
        ["f1"],
    ]
