"""Whether a table's rows belong to the nodes that the graph numbers alike.

A node that is inserted among the old ids, and not marked, gives every later node another's row. Nodes that
share a neighbour have similar rows, so the last nodes show this: they fit best to rows a few places earlier,
or to none at all.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..data.edges import Edges
from ..errors import InputError
from ..fitting.losses import tells_apart
from ..utils.modules import seeded
from ..utils.waits import marked

_SHORT_TAIL = 48  # So few last nodes show a late insertion, and suffice in a small table.
_LONG_TAIL = 400  # So many show a faint one.
_FEWEST_NODES = 16  # That show an offset.
_FEWEST_FOR_SILENCE = 40  # From fewer nodes, a lack of evidence means nothing.
_MOST_ARCS = 50_000
_MOST_PAIRS = 2048
_SCREENED_PAIRS = 256
_MOST_OFFSETS = 512
_OFFSETS_AT_ONCE = 32
_CANDIDATE_OFFSETS = 4
_SURE = 4  # Standard errors.
_LEAST_GAIN = 0.02  # In cosine.
_LEAST_CLUSTERING = 0.08  # The share by which trained rows lie nearer to each other than chance has it.

InferHidden = Callable[[Tensor], Tensor]

_INSIST = "If the ids are right, pass force=True."


@dataclass(frozen=True)
class OldNodes:
    """The nodes of one type in a graph that may have others too.

    Attributes:
        rows: Their rows, as [nodes, columns]. New nodes at the end need none.
        is_old: For each of those rows, whether it is an old node's and counts as evidence.
        first_id: The graph's id of the type's first node.
        num_new: How many of the type's nodes are new.
    """

    rows: Tensor
    is_old: Tensor
    first_id: int
    num_new: int


def check_rows_fit_nodes(
    nodes: OldNodes, edges: Edges, changes_stored_rows: bool, infer_hidden: InferHidden
) -> None:
    """Raise an `InputError` if the rows seem to be those of other nodes, or cannot be told from such.

    Args:
        nodes: The nodes to check.
        edges: The whole graph.
        changes_stored_rows: Whether the call moves or overwrites rows that the table holds.
        infer_hidden: From ascending ids of old nodes, counted within the type, to the rows that they would
            get from a fit that never saw them, as [ids, columns].
    """
    with seeded(0, nodes.rows.device):
        linked = _linked_old_nodes(nodes, edges)
        tail = linked[len(linked) - min(len(linked) // 2, _LONG_TAIL) :]
        pairs = _Pairs.sharing_a_neighbour(tail, nodes, edges)

        offset = _offset_of_rows(pairs, tail, nodes.num_new)
        if offset:
            raise InputError(
                f"The table does not fit the graph: the last old nodes fit the rows {offset:,} earlier, so "
                f"new nodes lie among the old ids, as new users do ahead of the items. Mark them in "
                f"new_mask, or old nodes get each other's rows. {_INSIST}"
            )
        tail_is_silent = _graph_is_silent(pairs, tail, infer_hidden)
        if tail_is_silent:
            is_misplaced = _look_trained(nodes.rows[tail])
        else:
            is_misplaced = _last_fifth_is_misplaced(linked, nodes, edges, infer_hidden)
        if is_misplaced:
            raise InputError(
                "The table does not fit the graph: its last rows have nothing to do with their edges. Give "
                "the old nodes the order that they had in training, and mark the new ones in new_mask if "
                f"they lie among them. {_INSIST}"
            )

        if tail_is_silent and changes_stored_rows:
            anywhere = _sample(linked, len(tail))
            if _graph_is_silent(_Pairs.sharing_a_neighbour(anywhere, nodes, edges), anywhere, infer_hidden):
                raise InputError(
                    "new_mask would move or replace rows of the table, and the graph says nothing about "
                    f"those rows, so nothing confirms the mask. Check that row i belongs to node i. {_INSIST}"
                )


@dataclass(frozen=True)
class _Pairs:
    """Pairs of old nodes that should have similar rows. `node` and `partner` are ids into `rows`."""

    rows: Tensor
    node: Tensor
    partner: Tensor

    @classmethod
    def sharing_a_neighbour(cls, ids: Tensor, nodes: OldNodes, edges: Edges) -> "_Pairs":
        """Pair the nodes `ids` with others that reach a neighbour by the same relation and a like weight."""
        end = nodes.first_id + len(nodes.rows)
        is_old = nodes.is_old.new_zeros(max(edges.end, end))
        is_old[nodes.first_id : end] = nodes.is_old
        is_wanted = torch.zeros_like(is_old).index_fill_(0, nodes.first_id + ids, True)

        # An arc is an edge as one of its ends sees it. The other end is its hub.
        own_end = edges.index.flatten()
        hub = edges.index.flip(0).flatten()
        wanted_arcs = _sample(marked(is_wanted[own_end]), _MOST_ARCS)
        is_hub = torch.zeros_like(is_old).index_fill_(0, hub[wanted_arcs], True)
        other_arcs = _sample(marked((is_old & ~is_wanted)[own_end] & is_hub[hub]), _MOST_ARCS)
        arcs = _shuffled(torch.cat([wanted_arcs, other_arcs]))

        num_edges = edges.index.size(1)
        if edges.weight is not None:
            arcs = arcs[edges.weight[arcs % num_edges].argsort(stable=True)]
        group = hub[arcs]
        if edges.relation is not None:
            channel = 2 * edges.relation[arcs % num_edges] + arcs // num_edges
            group = channel * len(is_old) + group
        group, order = group.sort(stable=True)
        members = own_end[arcs[order]]

        # Each arc is paired with the next in its group.
        is_pair = (group[1:] == group[:-1]) & (members[1:] != members[:-1])
        pairs = torch.stack([members[1:], members[:-1]])[:, is_pair]
        pairs = torch.cat([pairs, pairs.flip(0)], 1)
        pairs = pairs[:, is_wanted[pairs[0]]]
        node, partner = pairs[:, _evenly_by_node(pairs[0])[:_MOST_PAIRS]] - nodes.first_id
        return cls(nodes.rows, node, partner)

    def where(self, chosen: Tensor | slice) -> "_Pairs":
        return _Pairs(self.rows, self.node[chosen], self.partner[chosen])

    def likeness(self, offsets: Tensor, start: int = 0) -> Tensor:
        """Each pair's cosine, as [offsets, pairs], if the rows from `start` on lay so much earlier."""
        ends = torch.stack([self.node, self.partner])
        owned = (ends - offsets.view(-1, 1, 1) * (ends >= start)).clamp_min(0)
        directions = normalize(self.rows[owned].float(), dim=-1, eps=1e-30)
        centred = normalize(directions - directions.mean(2, keepdim=True), dim=-1, eps=1e-6)
        are_two_rows = owned[:, 0] != owned[:, 1]  # An offset may put a node on its partner's row.
        return centred.prod(1).sum(-1) * are_two_rows

    def are_alike(self, sure: float = _SURE) -> bool:
        """Whether the partners' rows are more alike than strangers' are, by `sure` standard errors."""
        in_place = self.node.new_zeros(1)
        strangers = _Pairs(self.rows, self.node, _shuffled(self.partner))
        return self.surely_gain((self.likeness(in_place) - strangers.likeness(in_place)).view(-1), sure)

    def surely_gain(self, gain: Tensor, sure: float = _SURE) -> bool:
        """Whether a figure for each pair is above 0 beyond chance. The pairs of one node count as one."""
        distinct, place, count = self.node.unique(return_inverse=True, return_counts=True)
        if len(distinct) < _FEWEST_NODES:
            return False
        by_node = gain.new_zeros(len(distinct)).index_add_(0, place, gain) / count
        standard_error = float(by_node.std()) / len(by_node) ** 0.5
        return float(by_node.mean()) > max(sure * standard_error, _LEAST_GAIN)


def _offset_of_rows(pairs: _Pairs, tail: Tensor, num_new: int) -> int:
    """How many places earlier the rows of the last nodes `tail` surely lie, or 0."""
    for window in (tail, tail[-_SHORT_TAIL:]):
        if len(window) < _FEWEST_NODES:
            continue
        first = int(window[0])
        inside = pairs.where(pairs.node >= first)
        # The partners have shifted too if the insertion is far back, and have not if it is just ahead.
        for start in (0, first):
            offset = _best_offset(inside, start, num_new)
            if offset:
                return offset
    return 0


def _best_offset(pairs: _Pairs, start: int, num_new: int) -> int:
    """An offset up to `num_new` at which the rows from `start` on surely fit better than in place, or 0."""
    in_place, one_off = pairs.likeness(pairs.node.new_tensor([0, 1]), start)
    if len(in_place) < _FEWEST_NODES or pairs.surely_gain(in_place - one_off):
        return 0

    offsets = torch.arange(1, min(num_new, _MOST_OFFSETS) + 1, device=pairs.node.device)
    offsets[-1] = num_new  # It is the offset if all new nodes come first.
    screened = pairs.where(slice(_SCREENED_PAIRS))
    fits = torch.cat([screened.likeness(some, start).mean(1) for some in offsets.split(_OFFSETS_AT_ONCE)])
    for offset in offsets[fits.argsort(descending=True)[:_CANDIDATE_OFFSETS]].tolist():
        at_offset, beyond = pairs.likeness(offsets.new_tensor([offset, offset + 1]), start)
        # A true offset is a sharp peak. Rows that merely drift with the ids give a slope.
        if pairs.surely_gain(at_offset - in_place) and pairs.surely_gain(at_offset - beyond):
            return offset
    return 0


def _graph_is_silent(pairs: _Pairs, ids: Tensor, infer_hidden: InferHidden) -> bool:
    """Whether enough nodes `ids` show that neither their `pairs` nor inference say anything of their rows."""
    if len(ids) < _FEWEST_FOR_SILENCE or pairs.are_alike():
        return False
    return not tells_apart(infer_hidden(ids), pairs.rows[ids])


def _last_fifth_is_misplaced(
    linked: Tensor, nodes: OldNodes, edges: Edges, infer_hidden: InferHidden
) -> bool:
    """Check the last fifth of the `linked` nodes, in a table so small that its tail reaches further back.

    That so few nodes show nothing proves little, unless equally many at the start show much.
    """
    count = len(linked) // 5
    if not _FEWEST_FOR_SILENCE <= count < _LONG_TAIL:
        return False
    first = linked[:count]
    last = linked[-count:]
    return (
        _Pairs.sharing_a_neighbour(first, nodes, edges).are_alike(sure=2 * _SURE)
        and _graph_is_silent(_Pairs.sharing_a_neighbour(last, nodes, edges), last, infer_hidden)
        and _look_trained(nodes.rows[last])
    )


def _look_trained(rows: Tensor) -> bool:
    """Whether rows of shape [nodes, columns] form clusters, which independent starting values do not."""
    rows = rows.double()
    cells_shuffled = rows.gather(0, torch.rand_like(rows).argsort(0))
    by_chance = (1 + _SURE) / rows.numel() ** 0.5  # Few cells give a noisy figure.
    least = max(_LEAST_CLUSTERING, by_chance)
    return _distance_to_nearest(rows) < (1 - least) * _distance_to_nearest(cells_shuffled)


def _distance_to_nearest(rows: Tensor) -> float:
    """The mean distance from a row's direction to that of the nearest other row."""
    directions = normalize(rows - rows.mean(0), eps=1e-100)
    distances = torch.cdist(directions, directions).fill_diagonal_(torch.inf)
    return float(distances.amin(1).mean())


def _linked_old_nodes(nodes: OldNodes, edges: Edges) -> Tensor:
    """The ascending ids, counted within the type, of the old nodes that have an edge."""
    end = nodes.first_id + len(nodes.rows)
    degree = edges.index.flatten().bincount(minlength=end)[nodes.first_id : end]
    return marked(nodes.is_old & (degree > 0))


def _evenly_by_node(node: Tensor) -> Tensor:
    """A random order of the entries in which each node has its first before any has its second."""
    order = _shuffled(torch.arange(len(node), device=node.device))
    grouped, by_node = node[order].sort(stable=True)
    turn = torch.arange(len(node), device=node.device) - torch.searchsorted(grouped, grouped)
    return order[by_node][turn.argsort(stable=True)]


def _shuffled(values: Tensor) -> Tensor:
    return values[torch.randperm(len(values), device=values.device)]


def _sample(ids: Tensor, most: int) -> Tensor:
    """At most `most` of the ids, in their order."""
    if len(ids) <= most:
        return ids
    return ids[torch.randperm(len(ids), device=ids.device)[:most].sort().values]
