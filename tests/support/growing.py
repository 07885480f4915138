"""Small grown graphs with an embedding, as PyG data."""

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import remove_self_loops, to_undirected

from tests.support.problems import path


def grown_graph(seed=0, nodes=60, share_new=0.25, weighted=True):
    """A ring with short chords, on which neighbours have similar rows. New rows are NaN."""
    torch.manual_seed(seed)
    source = torch.randint(nodes, (nodes // 2,))
    chords = torch.stack([source, source + torch.randint(2, 5, source.shape)])
    edge_index = to_undirected(remove_self_loops(torch.cat([path(nodes + 1), chords], 1) % nodes)[0])
    angle = torch.arange(nodes)[:, None] * torch.arange(1, 4) * 2 * torch.pi / nodes
    truth = torch.cat([angle.sin(), angle.cos()], 1) + 0.05 * torch.randn(nodes, 6) + 1
    new_mask = torch.rand(nodes) < share_new
    data = Data(truth.masked_fill(new_mask[:, None], torch.nan), edge_index, new_mask=new_mask, truth=truth)
    if weighted:
        data.edge_weight = 0.5 + (edge_index.sum(0) % 4).float()
    return data


def shop(seed=0, users=150, items=90):
    """Users buy within one of three genres. The two embeddings have unrelated bases, widths and scales."""
    torch.manual_seed(seed)
    data = HeteroData()
    for key, count, width, scale in [("user", users, 5, 1.0), ("item", items, 8, 20.0)]:
        store = data[key]
        store.y = torch.arange(count) % 3
        store.truth = scale * (torch.randn(3, width)[store.y] + 0.1 * torch.randn(count, width) + 2)
        store.new_mask = torch.arange(count) >= count * 5 // 6
        store.x = store.truth.masked_fill(store.new_mask[:, None], torch.nan)
    user = torch.arange(users).repeat(5)
    item = 3 * torch.randint(items // 3, user.shape) + user % 3
    data["user", "buys", "item"].edge_index = torch.stack([user, item]).unique(dim=1).contiguous()
    return data


def error_on_new_nodes(store, name="x"):
    """The squared error, as a share of that of the old rows' mean."""
    truth, new = store.truth[store.new_mask], store.new_mask
    return float(
        (store[name][new] - truth).square().sum() / (store.truth[~new].mean(0) - truth).square().sum()
    )
