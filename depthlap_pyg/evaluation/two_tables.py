"""Users, items and their interactions, as the one table and graph that the model takes."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.edges import Edges
from ..data.inputs import Inputs
from ..errors import InputError
from ..utils import checks


def joined(tables: tuple[Any, ...], interactions: Any, weight: Any) -> Inputs:
    """The users come first, and have type 0."""
    given = [None if table is None else checks.table("Each table in x", table) for table in tables]
    present = [table for table in given if table is not None]
    if len(given) != 2 or not present or len({table.size(1) for table in present}) > 1:
        found = " and ".join(checks.describe(table) for table in given)
        raise InputError(
            f"x must be one table, or a pair of tables with as many columns each, but is {found}. "
            "Pass (users, items), or (None, items)."
        )
    edges, shape = Edges.of_any_shape(interactions, weight, present[0].device)
    rows = [0 if table is None else len(table) for table in given]
    if shape is not None and (shape[0] < rows[0] or shape[1] < rows[1]):
        raise InputError(
            f"edge_index is a matrix of shape {shape}, but the tables have {rows[0]:,} and {rows[1]:,} rows. "
            "Give it a row for each row of the first table, and a column for each of the second."
        )
    (users, user_ids), (items, item_ids) = (
        _padded(present[0][:0] if table is None else table, ends)
        for table, ends in zip(given, edges.index, strict=True)
    )
    place = torch.arange(len(users) + len(items), device=users.device)
    is_item = place >= len(users)
    new_mask = torch.where(is_item, place - len(users) >= rows[1], place >= rows[0])
    edge_index = torch.stack([user_ids, len(users) + item_ids])
    return Inputs.read(
        torch.cat([users, items]), edge_index, edges.weight, new_mask, node_type=is_item.long()
    )


def _padded(table: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """The table with a row of zeros for each id past its end, and the ids with those closed up."""
    beyond = ids >= len(table)
    extra, place = ids[beyond].unique(return_inverse=True)
    return F.pad(table, (0, 0, 0, len(extra))), ids.masked_scatter(beyond, len(table) + place)


def refuse_beside_tables(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(
                f"{name} cannot go with a pair of tables. Stack the tables into one, add the number of users "
                "to the items' ids, and pass node_type."
            )
