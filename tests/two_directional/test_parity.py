import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import minicaps as mc
from tests.oracle import assert_parity


@given(*[st.integers(1, 5)] * 5)
def test_two_directional(B, a, b, m, n):
    X = np.random.default_rng(0).standard_normal((B, a, b))
    assert_parity(mc.TwoDirectional((a, b), (m, n)), X, lambda X, p: p["L"] @ X @ p["R"])
