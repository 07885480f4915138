"""What `grow` returns."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Growth:
    """What `grow` did. Each of the first four is a tensor, or with node types a dict of tensors by type.

    A `DepthLapEmbedding` has no `variance` or `reached`, and its one choice is the number of `new_rows`.

    Attributes:
        new_mask: Which of the grown table's rows are new.
        old_ids: Where each old row is now.
        variance: Each row's expected squared error per column, before refining; 0 for a row that stayed.
        reached: False for a new or refreshed node with no path to a trained row.
        choices: The `choices` of the `DepthLap` that was fitted, if any, with `refine_steps`, and
            `stand_back_by`: how far uncertain rows stand back, in units of their doubt.
        scores: Its `scores`, and under those two names each option's relative gain on held-out edges.
        grown: The names of the tensors that got new rows and of the attributes that changed with them, such
            as "model.embedding.weight" and "model.num_nodes".
    """

    new_mask: Any
    old_ids: Any
    variance: Any
    reached: Any
    choices: dict[str, Any]
    scores: dict[str, Any]
    grown: list[str] = field(default_factory=list)
