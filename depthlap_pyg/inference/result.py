"""The result of a prediction."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


class Prediction:
    """Rows, and how far each can be trusted.

    Attributes:
        x: The rows, [N, d].
        variance: The expected squared error of each row, averaged over columns; 0 for an old row. It costs
            about as much as the rows did, so it is computed on first read, as of the call.
        reached: False for a new node with no path to a trusted row.
        n_id: The node of each row.
    """

    def __init__(
        self, x: Tensor, variance: Tensor | Callable[[], Tensor], reached: Tensor, n_id: Tensor
    ) -> None:
        self.x, self._variance, self.reached, self.n_id = x, variance, reached, n_id

    @property
    def variance(self) -> Tensor:
        variance = self._variance
        if not isinstance(variance, Tensor):
            variance = self._variance = variance()
        return variance

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_variance": self.variance}

    def __repr__(self) -> str:
        return f"Prediction(x={list(self.x.shape)}, unreached={int((~self.reached).sum())})"
