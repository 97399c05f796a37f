"""The three methods as scikit-learn classifiers."""

from minicaps.estimators.classifiers import CapsNetClassifier, OrthogonalCNNClassifier, TwoDirectionalClassifier

__all__ = ["CapsNetClassifier", "OrthogonalCNNClassifier", "TwoDirectionalClassifier"]
