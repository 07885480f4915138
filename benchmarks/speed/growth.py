"""Time and memory of `grow` on each kind of model, at two sizes ten times apart.

Nodes belong to groups, their rows lie around their group's centre, and the edges agree with the rows.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch_geometric.nn import ComplEx, KGEModel, LightGCN, RotatE, TransE

from depthlap_pyg import DepthLapEmbedding, grow

from ..common.measure import extra_peak_bytes, timed
from ..common.tables import header, row
from ..recommenders.models import LIKES, NEGATIVES, WIDTH, Logistic, Ncf

SIZES = (20_000, 200_000)
GROUPS = 50
RELATIONS = 20
EDGES_PER_NODE = 10
IN_GROUP = 0.8  # The share of the edges that stay in their group.

Call = Callable[[], object]


def old_count(nodes: int) -> int:
    return nodes * 9 // 10


def planted(centres: Tensor, nodes: int) -> Tensor:
    """A row for each of so many nodes. Node i belongs to group i % GROUPS."""
    return centres[torch.arange(nodes) % GROUPS] + 0.3 * centres.std() * torch.randn(nodes, centres.size(1))


def members(groups: Tensor, nodes: int) -> Tensor:
    """One node of each of the `groups`. Some nodes are drawn far more often than others."""
    fame = torch.randperm(nodes // GROUPS)
    return groups + GROUPS * fame[(len(fame) * torch.rand(len(groups)) ** 2).long()]


def linked(sources: int, targets: int, count: int) -> Tensor:
    source = torch.randint(sources, (count,))
    group = torch.where(torch.rand(count) < IN_GROUP, source % GROUPS, torch.randint_like(source, GROUPS))
    return torch.stack([source, members(group, targets)])


def table(nodes: int) -> Call:
    embedding = nn.Embedding.from_pretrained(planted(torch.randn(GROUPS, WIDTH), old_count(nodes)))
    return partial(grow, embedding, linked(nodes, nodes, EDGES_PER_NODE * nodes), num_nodes=nodes)


def few_rows(nodes: int) -> Call:
    edges = linked(nodes, nodes, EDGES_PER_NODE * nodes)
    old = old_count(nodes)
    embedding = DepthLapEmbedding(edges[:, (edges < old).all(0)], WIDTH, num_nodes=old)
    return partial(grow, embedding, edges, num_nodes=nodes)


def _shop(kind: type[Logistic | Ncf], nodes: int) -> tuple[Logistic | Ncf, Tensor, dict[str, int]]:
    """A model, the grown graph's pairs, and its sizes. Three nodes in four are users."""
    sizes = {"user": nodes * 3 // 4, "item": nodes // 4}
    model = kind(old_count(sizes["user"]), old_count(sizes["item"]))
    centres = 2 * torch.randn(GROUPS, WIDTH) / WIDTH**0.5
    for rows in (model.user.weight, model.item.weight):
        rows.data = planted(centres, len(rows))
    return model, linked(sizes["user"], sizes["item"], EDGES_PER_NODE * nodes), sizes


def inner_products(nodes: int) -> Call:
    model, pairs, sizes = _shop(Logistic, nodes)
    return partial(grow, {"user": model.user, "item": model.item}, {LIKES: pairs}, num_nodes=sizes)


def network(nodes: int) -> Call:
    model, pairs, sizes = _shop(Ncf, nodes)
    items = model.item.num_embeddings
    old_pairs = pairs[:, (pairs[0] < model.user.num_embeddings) & (pairs[1] < items)]
    layers = nn.ModuleList([model.of_user, model.of_item, model.head])
    optimizer = torch.optim.Adam(layers.parameters(), 0.01)
    for batch in torch.randint(old_pairs.size(1), (150, 1024)):
        model.zero_grad()
        model.loss(*old_pairs[:, batch], torch.randint(items, (len(batch), NEGATIVES))).backward()
        optimizer.step()
    model.zero_grad()
    return partial(grow, model.tables(), {LIKES: pairs}, num_nodes=sizes, score=model)


def ratings(nodes: int) -> Call:
    model, _, sizes = _shop(Logistic, nodes)
    pairs = torch.stack([torch.randint(size, (EDGES_PER_NODE * nodes,)) for size in sizes.values()])
    for bias in (model.user_bias, model.item_bias):
        bias.weight.data.normal_(0, 0.3)
    # A new node rates as an old one of its group does.
    with torch.no_grad():
        stars = 3 + model(pairs[0] % model.user.num_embeddings, pairs[1] % model.item.num_embeddings)
    stars += 0.2 * torch.randn_like(stars)
    return partial(grow, model.tables(), {LIKES: pairs}, {LIKES: stars}, num_nodes=sizes)


def light_gcn(nodes: int) -> Call:
    tables, pairs, sizes = _shop(Logistic, nodes)
    rows = torch.cat([tables.user.weight.data, tables.item.weight.data])
    model = LightGCN(len(rows), WIDTH, num_layers=2)
    model.embedding.weight.data = rows
    new_mask = torch.cat([torch.arange(size) >= old_count(size) for size in sizes.values()])
    edges = torch.stack([pairs[0], sizes["user"] + pairs[1]])
    return partial(grow, model, torch.cat([edges, edges.flip(0)], 1), new_mask=new_mask)


@torch.no_grad()
def facts(kind: Callable[[int, int], KGEModel], nodes: int) -> Call:
    """Each relation leads from a group to the one whose centre the model scores highest."""
    model = kind(old_count(nodes), RELATIONS)
    for name, entities in model.named_children():
        centres = torch.randn(GROUPS, entities.embedding_dim) / entities.embedding_dim**0.5
        if name.startswith("node"):
            entities.weight.copy_(planted(centres, model.num_nodes))
    every = torch.cartesian_prod(torch.arange(GROUPS), torch.arange(RELATIONS), torch.arange(GROUPS))
    tail_group = model(*every.T).view(GROUPS, RELATIONS, GROUPS).argmax(2)
    head = torch.randint(nodes, (EDGES_PER_NODE * nodes,))
    relation = torch.randint_like(head, RELATIONS)
    tail = members(tail_group[head % GROUPS, relation], nodes)
    return partial(grow, model, torch.stack([head, tail]), edge_type=relation, num_nodes=nodes)


KINDS: dict[str, Callable[[int], Call]] = {
    "A table": table,
    "`DepthLapEmbedding`": few_rows,
    "Users and items": inner_products,
    "The same, with NCF's score": network,
    "Ratings, with biases": ratings,
    "`LightGCN`": light_gcn,
    "`TransE`": partial(facts, partial(TransE, hidden_channels=2 * WIDTH, p_norm=2)),
    "`RotatE`": partial(facts, partial(RotatE, hidden_channels=WIDTH, margin=2.0)),
    "`ComplEx`": partial(facts, partial(ComplEx, hidden_channels=WIDTH)),
}


def cost(call: Call) -> str:
    """The CPU seconds of one call, and how far memory rose."""
    seconds = []
    peak = extra_peak_bytes(lambda: seconds.append(timed(call)[1]))
    return f"{seconds[0]:.1f} s, {peak / 1e6:,.0f} MB"


def growth() -> None:
    header("Model", *(f"{nodes:,} nodes" for nodes in SIZES))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for name, prepare in KINDS.items():
        torch.manual_seed(0)
        prepare(min(SIZES) // 10)()  # Loads what is imported or compiled once.
        row(name, *(cost(prepare(nodes)) for nodes in SIZES))
    torch.set_num_threads(threads)
