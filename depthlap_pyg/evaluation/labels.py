"""A classifier that is fitted on visible rows and then frozen."""

from typing import Any

import numpy as np
import torch

from ..errors import InputError, require
from ..utils import checks


def label_matrix(labels: Any, rows: int, usable: np.ndarray) -> np.ndarray:
    """Classes or a 0/1 matrix as a boolean [nodes, labels] matrix, all false for an unlabelled node."""
    require("sklearn", "report")
    given = checks.tensor("labels", labels).detach().cpu().to_dense()
    given = given.squeeze(1) if given.dim() == 2 else given
    if given.dim() not in (1, 2) or given.is_complex():
        raise InputError(
            f"labels must be a vector of classes or a [nodes, labels] matrix of 0 and 1, but is "
            f"{checks.describe(given)}. Give one class, or one row, per node."
        )
    checks.one_per_node("labels", len(given), [rows, len(usable)])
    missing, usable = len(usable) - len(given), usable[: len(given)]
    if given.dim() == 2:
        remedy = "Mark each label that a node has with 1, and give an unlabelled node a row of zeros."
        checks.entries("labels", given, (given == 0) | (given == 1), "0 or 1", remedy)
        matrix = given.bool().numpy() & usable[:, None]
    else:
        values = given.double()
        whole = torch.isfinite(values) & (values == values.round())
        checks.entries("labels", given, whole, "whole numbers", "Number the classes, and use -1 for none.")
        labelled = (values >= 0).numpy() & usable
        classes = np.unique(values.numpy()[labelled])
        if len(classes) > max(labelled.sum() // 2, 2):
            raise InputError(
                f"labels gives {len(classes):,} classes to {labelled.sum():,} nodes, too many to learn. "
                "Pass classes that nodes share, not ids or measurements."
            )
        matrix = (values.numpy()[:, None] == classes) & usable[:, None]
    matrix = matrix[:, matrix.any(0)]
    if matrix.shape[1] < 2:
        raise InputError(
            f"labels must give at least 2 classes to nodes with a trusted row, but gives {matrix.shape[1]}. "
            "A negative class, or a row of zeros, means unlabelled."
        )
    return np.pad(matrix, [(0, missing), (0, 0)])


class FrozenClassifier:
    """Logistic regression; one against all where a node can have several labels."""

    def __init__(self, x: np.ndarray, labels: np.ndarray) -> None:
        regression = require("sklearn.linear_model", "report").LogisticRegression
        # One scale for all columns, so that the penalty does not depend on the table's unit.
        self.scale = 2 / (np.sqrt(np.square(x).sum(1).mean()) or 1)
        self.frequency = labels.mean(0)
        self.weights = np.zeros((labels.shape[1], x.shape[1]))
        self.offsets = np.where(self.frequency == 1, np.inf, -np.inf)  # For labels that never vary here.
        varying = np.flatnonzero((self.frequency > 0) & (self.frequency < 1))
        if len(varying) > 2 and labels.sum(1).max() == 1:
            tasks = [(varying, labels.argmax(1))]
        else:
            tasks = [(label, labels[:, label]) for label in varying[:, None].tolist()]
        for columns, truth in tasks:
            fitted = regression(max_iter=1000).fit(self.scale * x, truth.ravel())
            self.weights[columns], self.offsets[columns] = fitted.coef_, fitted.intercept_

    def accuracy(self, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return _share_found(self.scale * x @ self.weights.T + self.offsets, labels)

    def chance(self, labels: np.ndarray) -> np.ndarray:
        """The accuracy of always naming the commonest labels."""
        return _share_found(self.frequency[None], labels)


def _share_found(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The percentage of a node's k labels that are among its k best scores; NaN if it has none."""
    count = labels.sum(1)
    named = np.argsort(-scores, kind="stable").argsort() < count[:, None]
    return 100 * (named & labels).sum(1) / np.where(count > 0, count, np.nan)
