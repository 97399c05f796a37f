"""Every planted mistake is caught and named, and the same layers pass without it. corpus/checker.py does more."""

import pytest

import minicaps as mc
from tests.corpus.planted_mistakes import MISTAKES, cases, planted


@pytest.mark.parametrize("mistake", MISTAKES, ids=str)
def test_a_planted_mistake_is_caught(mistake):
    with planted(mistake):
        report = mc.gradcheck(*cases(0)[mistake.case]())
    assert report.verdict == "fail"
    if mistake.cause:
        assert mistake.cause in {failure.cause for failure in report.failures}, report


@pytest.mark.parametrize("name", cases(0))
def test_a_right_layer_passes(name):
    mc.assert_gradients(*cases(1)[name](), seed=1)
