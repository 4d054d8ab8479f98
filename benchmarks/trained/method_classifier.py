"""A fold classifier, measured on families that it has not seen."""

from features import compute_features
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import pytest_foldbench as foldbench

TRAIN, TEST = foldbench.Library.load("scope1500").split(by="family", test=0.2, seed=0)


@foldbench.method(libraries=[TEST], trained_on=TRAIN)
def linear_classifier():
    model = LinearDiscriminantAnalysis().fit(compute_features(TRAIN), TRAIN.folds)
    # The model knows more folds than the test set has, and must choose among them all.
    return foldbench.classifier(
        lambda domains: model.decision_function(compute_features(domains)), model.classes_, unknown="wrong"
    )
