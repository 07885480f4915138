"""A table that is cut short, shuffled or shifted replaces nothing, and a sound one is taken."""

import functools

import numpy as np
import pytest
import torch

from depthlap_pyg import DepthLap, DepthLapWarning, InputError, NodeStream, embed

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
TRAINED = 300
ALL = 340
RNG = np.random.default_rng(0)
GROUP = RNG.integers(10, size=ALL)
EDGES = torch.tensor(
    [(node, other) for node in range(ALL) for other in RNG.choice(np.flatnonzero(GROUP[node] == GROUP), 5)]
).T


def trained(width, seed):
    rng = np.random.default_rng(seed)
    return torch.tensor(rng.normal(size=(10, width))[GROUP] + 0.3 * rng.normal(size=(ALL, width))).float()


@functools.cache
def model():
    return DepthLap(variant="plain").fit(trained(8, 1)[:TRAINED], EDGES[:, EDGES.amax(0) < TRAINED])


def start(*removals):
    is_old = EDGES.amax(0) < TRAINED
    stream = NodeStream(model(), trained(8, 1)[:TRAINED], EDGES[:, is_old])
    stream.add(EDGES[:, ~is_old])
    for node in removals:
        stream.remove([node])
    return stream


def without(x, *rows):
    return x[[row for row in range(len(x)) if row not in rows]]


def swapped(x):
    x[[3, 4]] = x[[4, 3]]
    return x


NEW = trained(12, 2)
SKIPS = "skip the removed nodes"


@pytest.mark.parametrize(
    ("removals", "table", "cause"),
    [
        ((), lambda _: NEW[: TRAINED - 1], "lacks 1 trained node of 300, such as 299"),
        ((), lambda _: NEW.index_fill(0, torch.arange(250, ALL), 0), "lacks 50 trained nodes"),
        ((), lambda _: dict(list(enumerate(NEW))[::2]), "lacks 150 trained nodes"),
        ((), lambda _: NEW[RNG.permutation(ALL)], "says nothing"),
        ((), lambda _: NEW[1:], "lack its first row"),
        ((), lambda _: NEW.roll(1, 0), "one row too many"),
        ((), lambda stream: swapped(stream.export().x), "2 nodes the row that another has now, such as 3"),
        ((250,), lambda stream: stream.export().x, "the row that another has now, such as 251 that of 252"),
        ((250,), lambda _: without(NEW, 250), SKIPS),
        ((335,), lambda _: without(NEW, 335), SKIPS),
        ((250,), lambda _: without(NEW, 250)[:320], SKIPS),
        ((250, 10), lambda _: without(NEW, 250)[:320], SKIPS),
    ],
)
def test_it_is_refused_and_nothing_changes(removals, table, cause):
    stream = start(*removals)
    before = stream.export()
    with pytest.raises(InputError, match=f"{cause}.*(force|missing_ok)=True"):
        stream.replace_table(table(stream))
    assert stream.version == before.version and torch.equal(stream.export().x, before.x)


@pytest.mark.parametrize("removals", [(), (250,), (10, 250, 330)])
@pytest.mark.parametrize("rows", [TRAINED, ALL - 3, ALL - 1, ALL])
def test_a_table_in_line_is_taken_whatever_its_length(removals, rows):
    stream = start(*removals)
    stream.replace_table(NEW[:rows])
    present = [node for node in range(rows) if node not in removals]
    assert torch.equal(stream.vectors(present), NEW[present])


def test_an_export_goes_back_with_its_ids():
    stream = start(250)
    before = stream.export()
    stream.replace_table(dict(zip(before.n_id.tolist(), before.x, strict=True)))
    assert torch.equal(stream.vectors(range(251, TRAINED)), before.x[250 : TRAINED - 1])


def test_the_caller_may_insist():
    stream = start()
    with pytest.warns(DepthLapWarning, match="lacks 100 trained nodes"):
        stream.replace_table(NEW[:200], missing_ok=True)
    assert torch.cosine_similarity(stream.vectors(range(200, ALL)), NEW[200:]).mean() > 0.9
    shuffled = NEW[torch.randperm(ALL)]
    stream.replace_table(shuffled, force=True)
    assert torch.equal(stream.export().x, shuffled)


def test_one_shuffled_side_is_refused():
    old = trained(8, 1).numpy(), trained(8, 3).numpy()
    pairs = EDGES.T.tolist()
    embed(old, pairs, model=(sides := DepthLap()))
    stream = NodeStream(sides, old, pairs)
    with pytest.raises(InputError, match="rows for the targets bear no relation"):
        stream.replace_table((NEW.numpy(), RNG.permutation(NEW.numpy())))
    stream.replace_table((NEW.numpy(), NEW.numpy()))
    assert torch.equal(stream.vectors(["target:5"]), NEW[5:6])


@pytest.mark.parametrize("seed", range(5))
def test_ids_that_take_turns_among_groups_raise_no_false_alarm(seed):
    """A shift by one row would only relabel the groups."""
    nodes = torch.arange(TRAINED)
    edges = torch.stack(
        [nodes.repeat(3), (nodes.repeat(3) + 4 * torch.randint(1, 70, (3 * TRAINED,))) % TRAINED]
    )
    torch.manual_seed(seed)
    old, new = (torch.randn(4, width)[nodes % 4] + 0.3 * torch.randn(TRAINED, width) for width in (8, 12))
    stream = NodeStream(DepthLap(variant="plain").fit(old, edges), old, edges)
    stream.remove([7])
    stream.replace_table(new)
    assert torch.equal(stream.vectors(nodes[8:]), new[8:])
