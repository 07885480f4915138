import functools
import random

import pytest
import torch

from depthlap_pyg import DepthLap, InputError, NodeStream, embed
from depthlap_pyg.stream import local
from tests.support.stars import ITEMS, USERS, stars
from tests.support.worlds import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
OLD, CASE = USERS + ITEMS, stars(offset=0.0)


@functools.cache
def fitted(with_types=True):
    given = {"node_type": CASE.node_type} if with_types else {}
    return DepthLap(ratings=True, tol=1e-6).fit(CASE.truth, CASE.edges, CASE.ratings, **given), given


def rate(stream, *triples, **options):
    listed = torch.tensor(triples).T
    return stream.add(listed[:2].long(), listed[2].float(), **options)


def ratings_of(stream):
    index, values = stream.edges()
    return {(u, v): value for u, v, value in zip(*index.tolist(), values.tolist(), strict=True) if u < v}


@pytest.mark.parametrize("with_types", [False, True])
def test_a_random_life_in_a_folder_equals_predict(tmp_path, with_types):
    (model, given), x, rng = fitted(with_types), CASE.truth, random.Random(0)
    NodeStream(model, x, CASE.edges, CASE.ratings, **given).save(tmp_path)
    stream, side, trusted = (
        NodeStream.open(tmp_path),
        CASE.node_type.tolist(),
        torch.ones(OLD, dtype=torch.bool),
    )
    record, present = (
        dict(zip(map(tuple, CASE.edges.T.tolist()), CASE.ratings.tolist(), strict=True)),
        {*range(OLD)},
    )

    def predict(**options):
        options |= {"node_type": torch.tensor(side)} if with_types else {"num_nodes": len(side)}
        edges, values = torch.tensor([*record]).T, torch.tensor([*record.values()])
        return model.predict(x, edges, values, trusted=trusted, only_new=True, **options)

    for step in range(30):
        new, kinds = len(side), [step % 2, 1 - step % 2][: 1 + (step % 3 == 0)]
        others = [node for node in sorted(present) if side[node] != kinds[0]]
        pairs = [(new, other) for other in rng.sample(others[-12:], 4)] + [(new + 1, new)] * (len(kinds) - 1)
        pairs += [pairs[0][::-1], *rng.sample([*record][-30:], 3)]  # Changed minds.
        batch = [(*pair, rng.choice([-1.5, 0, 1, 2])) for pair in pairs]
        record |= {tuple(sorted(pair)): value for *pair, value in batch}
        added = rate(stream, *batch, batch_id=step, node_type=kinds if with_types else None)
        side, present = side + kinds, present | {*added.n_id.tolist()}
        assert_same(added, predict(), 1e-3)
        x, trusted = torch.cat([x, added.x]), torch.cat([trusted, added.reached])
        if step % 5 == 1:
            stream.remove([gone := rng.choice(sorted(present)[-8:])])
            record, present = (
                {pair: value for pair, value in record.items() if gone not in pair},
                present - {gone},
            )
            del record[cut := rng.choice([*record][-10:])]
            stream.remove_edges(torch.tensor(cut)[:, None])
        elif step % 5 == 2 or step % 10 == 3:
            expected = predict(new_mask=(ids := torch.arange(len(x))) >= OLD)
            changed = stream.refresh()
            torch.testing.assert_close(changed.x, expected.x[changed.n_id - OLD], atol=1e-3, rtol=1e-3)
            x, trusted[ids[OLD:]] = x.index_copy(0, changed.n_id, changed.x), expected.reached
        if step % 10 in (3, 4):
            if step % 10 == 3:
                stream.compact()
            stream.close()
            stream = NodeStream.open(tmp_path)
        assert ratings_of(stream) == record
    stream.close()


def test_the_last_of_the_first_ratings_stands_and_a_retrained_table_keeps_them_ratings():
    model, edges = fitted(False)[0], torch.cat([CASE.edges, CASE.edges[:, :1].flip(0)], 1)
    stream = NodeStream(model, CASE.truth, edges, torch.cat([CASE.ratings, torch.zeros(1)]))
    added, before = (
        rate(stream, *((OLD, USERS + item, item % 3 - 1) for item in range(20))),
        ratings_of(stream),
    )
    assert before[tuple(edges[:, 0].tolist())] == 0
    stream.replace_table(CASE.truth.flip(1))
    assert ratings_of(stream) == before
    torch.testing.assert_close(stream.vectors([OLD]).flip(1), added.x, atol=0.05, rtol=0)


def test_by_name_one_star_is_no_liking():
    tables = CASE.truth[:USERS].numpy(), CASE.truth[USERS:].numpy()
    old = [(u, i - USERS, r) for u, i, r in zip(*CASE.edges.tolist(), CASE.ratings.tolist(), strict=True)]
    embed(tables, old, model=(model := DepthLap(ratings=True)))
    stream = NodeStream(model, tables, old)
    for value in (-2, 1):
        row = stream.query([("ann", item, value) for item in range(30)]).x[0]
        assert float((CASE.truth[USERS:][:30] @ row).mean()) == pytest.approx(value, abs=0.3)
    with pytest.raises(InputError, match="reads ratings"):
        stream.query([("ann", 3)])
    with pytest.raises(InputError, match="same scale"):
        stream.query([("ann", 3, 90)])


@pytest.mark.parametrize("with_types", [False, True])
def test_users_and_items_with_known_neighbours_take_the_short_path_and_equal_predict(monkeypatch, with_types):
    model, given = fitted(with_types)
    stream, kinds = NodeStream(model, CASE.truth, CASE.edges, CASE.ratings, **given), torch.tensor([0, 1])
    index = torch.tensor([[OLD, OLD, 3, OLD, 7], [USERS + 9, USERS, OLD + 1, USERS + 4, OLD + 1]])
    values, given = (
        torch.tensor([1.0, 0, -2, 0.5, 1]),
        {name: torch.cat([given[name], kinds]) for name in given},
    )
    grown = torch.cat([CASE.edges, index], 1), torch.cat([CASE.ratings, values])
    expected = model.predict(CASE.truth, *grown, only_new=True, **given)
    monkeypatch.delattr(local, "predict")
    assert_same(stream.add(index, values, node_type=kinds if with_types else None), expected)
