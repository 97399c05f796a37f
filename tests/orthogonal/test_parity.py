from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minicaps as mc
from tests.oracle import F, assert_model_parity, assert_parity, torch

FORMS = {
    "inner": lambda f, g: (f * g).sum(1),
    "squared": lambda f, g: (f * g).sum(1) ** 2,
    "cosine": F.cosine_similarity,
}


def orthogonality(features, form):
    return torch.stack([FORMS[form](f, g) for f, g in combinations(features, 2)]).mean()


@pytest.mark.parametrize("form", FORMS)
@given(st.integers(2, 4), st.integers(1, 4), st.integers(1, 5))
def test_loss(form, branches, B, n):
    features = tuple(np.random.default_rng(0).standard_normal((branches, B, n)))
    assert_parity(mc.OrthogonalityLoss(form), features, lambda fs, p: orthogonality(fs, form))


@given(st.integers(2, 4), st.integers(1, 4), st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_matrix_loss(branches, B, rows, columns, normalize):
    def reference(features, _):
        maps = [(F.normalize(f, dim=1) if normalize else f).reshape(B, rows, columns) for f in features]
        return torch.stack([(A.mT @ C).square().sum((1, 2)) for A, C in combinations(maps, 2)]).mean()

    features = tuple(np.random.default_rng(0).standard_normal((branches, B, rows * columns)))
    assert_parity(mc.MatrixOrthogonalityLoss(rows, normalize=normalize), features, reference)


def test_network(rng):
    def branch(x, p, s):
        z = F.conv1d(x.transpose(1, 2), p[f"branches.{s}.0.W"].permute(2, 1, 0), p[f"branches.{s}.0.b"], padding=0)
        return F.max_pool1d(F.relu(z), 2, ceil_mode=True).transpose(1, 2).flatten(1)

    def reference(x, labels, p):
        features = [branch(x, p, s) for s in range(5)]
        J1 = F.cross_entropy(torch.cat(features, 1) @ p["classifier.1.W"] + p["classifier.1.b"], labels)
        J2 = orthogonality(features[::2], "inner") + orthogonality(features[1::2], "inner")
        return {"total": 0.7 * J1 + 0.2 * J2, "J1": J1, "J2": J2}

    model = mc.OrthogonalCNN((9, 2), 4, kernels=(3, 6, 3, 6, 3), padding="valid", maps=2, pool=2, eta=0.7, psi=0.2)
    assert_model_parity(model, rng.standard_normal((5, 9, 2)), np.array([0, 3, 1, 2, 0]), reference)
