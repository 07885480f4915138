"""Users, items and their interactions, as the one table and graph that the model takes."""

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..named.embedding import match_two
from ..named.model_calls import old_graph


def joined(tables: tuple[Any, ...], interactions: Any, features: Any) -> tuple[tuple, dict[str, Any]]:
    """The arguments of `fit`, on the device of the tables."""
    device = next((table.device for table in tables if isinstance(table, Tensor)), torch.device("cpu"))
    return old_graph(match_two(tables, interactions, None, features, "weight"), device)


def refuse_beside_tables(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(
                f"{name} cannot go with a pair of tables, whose interactions carry their own weights. Stack "
                "the tables into one, add the number of users to the items' ids, and pass node_type."
            )
