import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minicaps as mc
from tests.oracle import assert_parity

size = st.integers(1, 5)


@pytest.mark.parametrize("kind", [mc.TwoDirectional, mc.KroneckerTwoDirectional])
@given(size, size, size, size, size, st.booleans())
def test_both_routes(kind, B, a, b, m, n, bias):
    X = np.random.default_rng(0).standard_normal((B, a, b))
    assert_parity(kind((a, b), (m, n), bias=bias), X, lambda X, p: p["L"] @ X @ p["R"] + p.get("b", 0))


@given(size, size, size, size, size, size)
def test_one_matrix_a_channel(B, a, b, m, n, C):
    x = np.random.default_rng(0).standard_normal((B, a, b, C))
    layer = mc.ChannelwiseTwoDirectional((a, b), (m, n), bias=True)
    assert_parity(layer, x, lambda x, p: (p["L"] @ x.movedim(3, 1) @ p["R"] + p["b"]).movedim(1, 3))
