"""The one descent: Adam on the new rows alone, in steps that follow their doubt, near where they started."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from .rows import Rows

RATE = 0.2  # Of a row's doubt.
MOMENTUM = 0.7  # Little, since there are few steps.
SQUARE_MEMORY = 0.99
RECENCY = 3  # The result is a mean over all steps, in which a step weighs about its number to this power - 1.


@dataclass(frozen=True)
class Task:
    """Where the new rows start, and what moves them.

    Attributes:
        start: The rows, [new, columns].
        doubt: How far each entry may be off, [new, columns]. An entry with 0 stays.
        gradient: Gives that of the edges' summed loss to the rows that were last written, [new, columns].
        hold: The loss of an entry that has moved by its doubt is half of this.
    """

    start: Tensor
    doubt: Tensor
    gradient: Callable[[], Tensor]
    hold: float


def descend(rows: Rows, task: Task) -> Iterator[Tensor]:
    """Yield the new rows, [new, columns], after 0, 1, 2 and more steps. The caller may write to `rows`."""
    yield task.start
    present = task.start
    average = task.start
    pull = task.hold * torch.where(task.doubt > 0, 1 / task.doubt, 0)
    momentum = torch.zeros_like(present)
    square = torch.zeros_like(present)
    for step in count(1):
        present = rows.write(present)
        # In units of the doubt, so that the table's own unit does not matter.
        gradient = (task.gradient() * task.doubt).addcmul_(present - task.start, pull)
        momentum.lerp_(gradient, (1 - MOMENTUM) / (1 - MOMENTUM**step))
        square.lerp_(gradient.square(), (1 - SQUARE_MEMORY) / (1 - SQUARE_MEMORY**step))
        direction = momentum / square.sqrt().clamp_min_(1e-30)
        present = present.addcmul(direction, task.doubt, value=-RATE)
        # Each step follows a sample of the edges. The mean evens that out, so that any step can be the last.
        average = average.lerp(present, RECENCY / (step + RECENCY - 1))
        yield average
