import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close


@pytest.mark.parametrize(("form", "expected"), [("inner", 4), ("squared", 32), ("cosine", 0.4)])
def test_known_values_with_a_zero_vector(form, expected, on):
    loss = mc.OrthogonalityLoss(form)
    J, cache = loss.forward((on([[3, 4], [0, 0]]), on([[0, 2], [1, 1]])))
    close(J, expected)
    assert all(np.isfinite(mc.to_host(df)).all() for df in loss.backward(1.0, cache)[0])


def test_mean_cosine_leaves_out_zero_vectors():
    assert mc.mean_cosine([np.array([[3, 4], [0, 0]]), np.array([[0, 2], [1, 1]])]) == pytest.approx(0.8)


def test_one_branch_or_unequal_lengths_are_refused():
    with pytest.raises(mc.ShapeError, match="two or more"):
        mc.OrthogonalityLoss()((np.ones((2, 3)),))
    with pytest.raises(mc.ShapeError, match=r"\(2, 3\), got \(2, 4\)"):
        mc.OrthogonalityLoss()((np.ones((2, 3)), np.ones((2, 4))))


def test_the_loss_makes_branches_orthogonal_on_wine():
    data = mc.load_dataset("wine")
    x = mc.Standardize(13).fit(data.x_train)(data.x_train)[..., None]
    cosines = {}
    for psi in (0, 0.1):
        model = mc.OrthogonalCNN((13, 1), 3, psi=psi, opposed=False)
        mc.fit(model, x, data.labels_train, epochs=200, optimizer=mc.Adam(0.02), progress=False)
        assert (model.predict(x) == data.labels_train).mean() > 0.95
        cosines[psi] = mc.mean_cosine(model.features(x))
    assert cosines[0.1] < 0.1 < 0.3 < cosines[0]


def test_psi_warms_up(rng):
    model, x = mc.OrthogonalCNN((6, 6, 1), 2, psi=0.5, warm_up=0.5, opposed=False), rng.random((2, 6, 6, 1))
    for fraction, psi in ((0, 0), (0.25, 0.25), (0.9, 0.5)):
        model.set_progress(fraction)
        losses, _ = model.loss_and_grads(x, [0, 1])
        assert losses["orthogonality"] > 0
        close(losses["total"], losses["classification"] + psi * losses["orthogonality"])
