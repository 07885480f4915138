"""The nodes' labels, and a classifier that is fitted on visible rows and then frozen."""

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, require
from ..utils import checks


def label_matrix(labels: Tensor | np.ndarray, rows: int, usable: np.ndarray) -> np.ndarray:
    """Turn a class for each node, or a matrix of 0 and 1, into a Boolean [nodes, labels] matrix.

    `labels` covers the table's `rows`, or all nodes. A node has no label unless the mask `usable`, [nodes],
    marks it, and a label that no node has is left out.
    """
    require("sklearn", "report")
    given = checks.tensor("labels", labels).detach().cpu().to_dense()
    if given.dim() == 2:
        given = given.squeeze(1)  # A single column holds classes.
    if given.dim() not in (1, 2) or given.is_complex():
        raise InputError(
            f"labels must be a vector of classes or a [nodes, labels] matrix of 0 and 1, but is "
            f"{checks.describe(given)}. Give one class, or one row, per node."
        )
    checks.one_per_node("labels", len(given), [rows, len(usable)])

    is_usable = usable[: len(given)]
    if given.dim() == 2:
        remedy = "Mark each label that a node has with 1, and give an unlabelled node a row of zeros."
        checks.entries("labels", given, (given == 0) | (given == 1), "0 or 1", remedy)
        matrix = given.bool().numpy()
    else:
        matrix = _one_hot(given, is_usable)
    matrix = matrix & is_usable[:, None]
    matrix = matrix[:, matrix.any(0)]
    if matrix.shape[1] < 2:
        raise InputError(
            f"labels must give at least 2 classes to nodes with a trusted row, but gives {matrix.shape[1]}. "
            "A negative class, or a row of zeros, means unlabelled."
        )
    return np.pad(matrix, [(0, len(usable) - len(given)), (0, 0)])


def _one_hot(classes: Tensor, usable: np.ndarray) -> np.ndarray:
    """Return a Boolean column for each of the `classes`, [nodes], that a `usable` node has. -1 is none."""
    values = classes.double()
    is_whole = torch.isfinite(values) & (values == values.round())
    checks.entries("labels", classes, is_whole, "whole numbers", "Number the classes, and use -1 for none.")
    is_labelled = (values >= 0).numpy() & usable
    distinct = np.unique(values.numpy()[is_labelled])
    if len(distinct) > max(is_labelled.sum() // 2, 2):
        raise InputError(
            f"labels gives {len(distinct):,} classes to {is_labelled.sum():,} nodes, too many to learn. "
            "Pass classes that nodes share, not ids or measurements."
        )
    return values.numpy()[:, None] == distinct


class FrozenClassifier:
    """A logistic regression from rows `x`, [n, d], to Boolean `labels`, [n, labels].

    Where a node can have several labels, each is fitted against all others.
    """

    def __init__(self, x: np.ndarray, labels: np.ndarray) -> None:
        regression = require("sklearn.linear_model", "report").LogisticRegression
        # One scale for all columns, so that the penalty does not depend on the table's unit.
        typical_length = np.sqrt(np.square(x).sum(1).mean())
        self.scale = 2 / (typical_length or 1)
        self.frequency = labels.mean(0)
        self.weights = np.zeros((labels.shape[1], x.shape[1]))
        self.offsets = np.where(self.frequency == 1, np.inf, -np.inf)  # For labels that never vary here.

        def fit(columns: np.ndarray, truth: np.ndarray) -> None:
            fitted = regression(max_iter=1000).fit(self.scale * x, truth)
            self.weights[columns] = fitted.coef_
            self.offsets[columns] = fitted.intercept_

        varying = np.flatnonzero((self.frequency > 0) & (self.frequency < 1))
        if len(varying) > 2 and labels.sum(1).max() == 1:
            fit(varying, labels.argmax(1))
        else:
            for label in varying:
                fit(np.array([label]), labels[:, label])

    def accuracy(self, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return, for each row of `x`, the percentage of its `labels` that are named; NaN if it has none."""
        return _share_found(self.scale * x @ self.weights.T + self.offsets, labels)

    def chance(self, labels: np.ndarray) -> np.ndarray:
        """Return the accuracy, for each row of `labels`, of always naming the commonest ones."""
        return _share_found(self.frequency[None], labels)


def _share_found(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the percentage of a node's k `labels` that are among its k best `scores`; NaN if it has none."""
    count = labels.sum(1)
    rank = np.argsort(-scores, kind="stable").argsort()
    is_named = rank < count[:, None]
    return 100 * (is_named & labels).sum(1) / np.where(count > 0, count, np.nan)
