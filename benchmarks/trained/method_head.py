"""A head that is trained on some superfamilies, and measured on the others with five seeds."""

import numpy as np
import torch
from features import compute_features

import pytest_foldbench as foldbench

TRAIN, TEST = foldbench.Library.load("scope1500").split(by="superfamily", test=0.3, seed=0)


@foldbench.method(libraries=[TEST], trained_on=TRAIN, repeats=5)
def head(foldbench_repeat):
    torch.manual_seed(foldbench_repeat)
    inputs = torch.tensor(compute_features(TRAIN))
    names, folds = np.unique(TRAIN.folds, return_inverse=True)
    head = torch.nn.Sequential(torch.nn.BatchNorm1d(inputs.shape[1]), torch.nn.Linear(inputs.shape[1], 24))
    training = torch.nn.Sequential(head, torch.nn.Dropout(0.2), torch.nn.Linear(24, len(names)))
    optimiser = torch.optim.AdamW(training.parameters(), lr=0.01)
    for _ in range(60):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(training(inputs), torch.tensor(folds)).backward()
        optimiser.step()
    head.eval()
    return foldbench.embeddings(lambda domains: head(torch.tensor(compute_features(domains))))
