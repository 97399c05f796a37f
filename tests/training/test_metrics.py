import numpy as np
import pytest

import minicaps as mc

SCORES = np.array([[3.0, 2, 1], [3, 1, 2], [1, 2, 3], [1, 3, 2]])
MODEL = mc.Model(mc.Identity(), mc.CrossEntropy())


def test_macro_metrics():
    scores = mc.classification_metrics([0, 0, 0, 1, 2], [0, 0, 1, 1, 1])
    assert scores == pytest.approx({"accuracy": 0.6, "precision": 4 / 9, "recall": 5 / 9, "f1": (0.8 + 0.5) / 3})


def test_per_class_metrics():
    scores = [[0.9, 0.1, 0], [0.8, 0.2, 0], [0.3, 0.7, 0], [0.4, 0.6, 0]]  # class 2 never occurs
    expected = {"mean_class_accuracy": (2 / 3 + 1) / 2, "map": ((1 + 1 + 3 / 4) / 3 + 1 / 2) / 2}
    assert mc.per_class_metrics([0, 0, 0, 1], scores) == pytest.approx(expected)


@pytest.mark.parametrize("labels", [[0, 0, 2, 2], np.eye(3)[[0, 0, 2, 2]], 0.7 * np.eye(3)[[0, 0, 2, 2]] + 0.1])
def test_indices_one_hot_and_soft_labels_score_alike(labels):
    assert list(mc.evaluate(MODEL, SCORES, labels)) == ["loss", "accuracy", "precision", "recall", "f1"]
    figures = mc.evaluate(MODEL, SCORES, labels, per_class=True)
    assert (figures["accuracy"], figures["mean_class_accuracy"]) == (0.75, 0.75)


def test_with_k_labels_the_k_highest_scores_must_all_be_right():
    with pytest.warns(UserWarning, match="per_class has no effect"):
        figures = mc.evaluate(MODEL, SCORES, [[1, 1, 0], [1, 1, 0], [0, 0, 1], [0, 1, 1]], per_class=True)
    assert (figures["accuracy"], figures["recall"]) == (0.75, pytest.approx((1 + 2 / 3 + 1) / 3))


@pytest.mark.parametrize(("labels", "message"), [
    ([0, 1, 2], r"each of the 4 samples, got shape \(3,\)"), (1, r"got shape \(\)"),
    (np.full((4, 3), 2), "sample 0: expected targets from 0 to 1"), (-np.eye(4, 3)[::-1], "sample 1: expected"),
    (np.full((4, 1), 2), r"labels of shape \(4,\), or rows of targets \(4, 3\), .* got \(4, 1\)"),
])
def test_bad_labels_are_named(labels, message):
    with pytest.raises(ValueError, match=message):
        mc.evaluate(MODEL, SCORES, labels)


@pytest.mark.parametrize(("shape", "given", "sizes"), [
    ((130, 2), None, [128, 2]), ((5, 2**19), None, [2, 2, 1]), ((2, 2**21), None, [1, 1]), ((5, 2), 3, [3, 2]),
])
def test_inference_takes_128_samples_or_a_million_values_at_a_time(shape, given, sizes):
    assert MODEL.map_batches(lambda x: np.array([len(x)]), np.zeros(shape, np.int8), given).tolist() == sizes
