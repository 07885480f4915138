"""The method in dense float64, straight from its definition. It shares no code with the package.

Everything is differentiable, so it is a reference for gradients too.
"""

import torch


def adjacency(edge_index, edge_weight, num_nodes):
    """Repeats in one direction add up, a pair gets the mean of its listed directions, and self-loops go."""
    pairs = tuple(edge_index.cpu().long())
    ones = torch.ones(edge_index.size(1), dtype=torch.float64)
    empty = torch.zeros(num_nodes, num_nodes, dtype=torch.float64)
    total = empty.index_put(pairs, ones if edge_weight is None else _double(edge_weight), accumulate=True)
    listed = empty.index_put(pairs, ones)
    return (total + total.T) / (listed + listed.T).clamp_min(1) * (1 - torch.eye(num_nodes))


def precision(adjacency, eta, zeta, a=None):
    """M for one column."""
    b = adjacency if a is None else a[:, None] * adjacency * a
    return torch.eye(len(b), dtype=torch.float64) + eta * _laplacian(b) + zeta * _laplacian(b @ b)


def posterior_mean(
    x, edge_index, edge_weight=None, new_mask=None, node_weight=None, prior=None, *, eta, zeta
):
    """The layer's output. `eta` and `zeta` are numbers or one per column; without a mask, the smoother."""
    x, columns = _double(x), []
    for k, m in enumerate(_precisions(x.shape, edge_index, edge_weight, new_mask, node_weight, eta, zeta)):
        if new_mask is None:
            columns.append(torch.linalg.solve(m, x[:, k]))
            continue
        new = new_mask.cpu()
        rhs = -m[new][:, ~new] @ x[~new, k] + (0 if prior is None else _double(prior)[new, k])
        columns.append(x[:, k].index_put((new,), torch.linalg.solve(m[new][:, new], rhs)))
    return torch.stack(columns, 1)


def posterior_variance(shape, edge_index, edge_weight=None, new_mask=None, node_weight=None, *, eta, zeta):
    """The diagonal of inverse(M_UU) for each column, as a table of `shape` with 0 in old rows."""
    out = torch.zeros(shape, dtype=torch.float64)
    new = torch.ones(shape[0], dtype=torch.bool) if new_mask is None else new_mask.cpu()
    for k, m in enumerate(_precisions(shape, edge_index, edge_weight, new_mask, node_weight, eta, zeta)):
        out[new, k] = torch.linalg.inv(m[new][:, new]).diagonal()
    return out


def _precisions(shape, edge_index, edge_weight, new_mask, node_weight, eta, zeta):
    num_nodes, width = shape
    matrix = adjacency(edge_index, edge_weight, num_nodes)
    a = _double(torch.ones(num_nodes) if node_weight is None else node_weight).reshape(num_nodes, -1)
    if new_mask is not None:
        a = torch.where(new_mask.cpu()[:, None], 1, a)
    eta, zeta = _double(eta).reshape(-1), _double(zeta).reshape(-1)
    if len(eta) == len(zeta) == a.size(1) == 1:
        return [precision(matrix, eta, zeta, a[:, 0])] * width
    eta, zeta, a = eta.expand(width), zeta.expand(width), a.expand(shape)
    return (precision(matrix, eta[k], zeta[k], a[:, k]) for k in range(width))


def _laplacian(w):
    w = w * (1 - torch.eye(len(w)))  # The diagonal cancels exactly, and would only cost digits.
    return torch.diag(w.sum(1)) - w


def _double(value):
    return torch.as_tensor(value, dtype=torch.float64, device="cpu")
