"""A retrained table takes over."""

import threading

import numpy as np
import pytest
import torch

from depthlap_pyg import DepthLap, DepthLapWarning, InputError, NodeStream, embed
from tests.support import purchases, turning
from tests.support.lives import grow, stored_bytes
from tests.support.worlds import OLD, assert_same, draw_batch, draw_features, stream_of, types_of, world

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
NAMES = [f"person-{i:02}" for i in range(40)]
PAIRS = [(NAMES[i], NAMES[(i + step) % 40]) for i in range(40) for step in (4, 8)]


def table(width, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(4, width))[np.arange(40) % 4] + 0.2 * rng.normal(size=(40, width))
    return dict(zip(NAMES, rows.astype("f4"), strict=True))


def named():
    embed(table(4), PAIRS, model=(model := DepthLap()))
    return NodeStream(model, table(4), PAIRS)


@pytest.mark.parametrize("variant", ["plain", "words", "types"])
@pytest.mark.parametrize("stored", [False, True])
def test_it_equals_a_fit_and_a_prediction_on_todays_graph(tmp_path, variant, stored):
    stream = stream_of(variant)
    if stored:
        stream.save(tmp_path)
        stream = NodeStream.open(tmp_path)
    for seed in range(3):
        grow(stream, seed, variant)
    stream.remove(gone := [3, OLD + 1, OLD + 9])
    graph, version, size = stream.edges(), stream.version, stream.num_nodes
    x = torch.randn(OLD + 4, 9, dtype=torch.float64).index_fill(0, torch.tensor(gone[:2]), torch.nan)
    features = draw_features(variant, size, torch.Generator().manual_seed(1))
    with stream:
        stream.replace_table(x, features=features, force=True)
    stream = NodeStream.open(tmp_path, read_only=True) if stored else stream

    new = (torch.arange(size) >= len(x)).index_fill(0, torch.tensor(gone), True)
    given = {"features": features, "node_type": types_of(variant, 0, size)}
    model = world(variant)[0].unfitted().fit(x, *graph, new, **given)
    expected, rows = model.predict(x, *graph, new, **given), stream.export(since=version, error_column=True)
    assert rows.n_id.tolist() == sorted({*range(size)} - {*gone}) and rows.version == version + 1
    torch.testing.assert_close(rows.x, expected.with_error_column()[rows.n_id], atol=2e-4, rtol=2e-4)
    assert torch.equal(stream.vectors([0, OLD]), x[[0, OLD]])
    assert len(rows.removed) == len(stream.stale) == 0 and stream.export(since=0).removed.tolist() == gone
    torch.testing.assert_close(stream.edges(), graph, check_dtype=False)
    assert stream.info()["inferred"] == 7


@pytest.mark.parametrize("stored", [False, True])
def test_removed_nodes_stay_away_and_a_repeat_gets_rows_of_the_new_table(tmp_path, stored):
    stream, arriving = named(), [("guest", NAMES[1]), ("erased", NAMES[2])]
    if stored:
        stream.save(tmp_path)
        stream, reader = NodeStream.open(tmp_path), NodeStream.open(tmp_path, read_only=True)
    with stream:
        first = stream.add(arriving, batch_id="a")
        stream.remove(["erased", NAMES[7]], batch_id="b")
        stream.replace_table(retrained := table(6, 1) | {"erased": np.full(6, 7, "f4")})
        again, version = stream.add(arriving, batch_id="a"), stream.version
        assert stream.remove(["erased", NAMES[7]], batch_id="b").tolist() == [7, 41]
        assert stream.version == version == 3 and "erased" not in stream and NAMES[7] not in stream
        assert again.names == ["guest"]
        torch.testing.assert_close(again.with_error_column(), stream.vectors(["guest"], error_column=True))
    assert torch.cosine_similarity(again.x, torch.tensor(retrained[NAMES[1]])) > 0.9
    if stored:
        traces = b"erased", NAMES[7].encode(), retrained[NAMES[7]].tobytes(), first.x[0].numpy().tobytes()
        assert not any(trace in stored_bytes(tmp_path) for trace in traces)
        reader.catch_up()
        assert torch.equal(reader.export(since=2).x, stream.export().x)


def test_queries_go_on_during_the_fit(monkeypatch):
    stream, fit, seen = stream_of(), DepthLap.fit, []

    def slow(*arguments, **keywords):
        thread = threading.Thread(target=lambda: seen.append(stream.query(torch.tensor([[OLD], [0]])).x))
        thread.start()
        thread.join(60)
        assert seen[0].shape == (1, 6)
        return fit(*arguments, **keywords)

    monkeypatch.setattr(DepthLap, "fit", slow)
    stream.replace_table(torch.randn(OLD, 3), force=True)
    assert stream.query(torch.tensor([[OLD], [0]])).x.shape == (1, 3) and len(seen) == 1


@pytest.mark.parametrize("has_users", [False, True])
def test_two_sides(has_users):
    (users, items), old, arriving = purchases.shop()
    tables, turned = (
        (users if has_users else None, items),
        (users[:, ::-1] if has_users else None, items[:, ::-1]),
    )
    embed(tables, old, model=(model := DepthLap()))
    stream = NodeStream(model, tables, old)
    added = stream.add(arriving)
    if not has_users:
        with pytest.raises(InputError, match="names and side"):
            stream.replace_table(turned[::-1])
    stream.replace_table(turned)
    assert np.array_equal(stream.vectors(["target:3"])[0], turned[1][3])
    assert torch.cosine_similarity(stream.vectors(added.names).flip(1), added.x).mean() > 0.9


def test_facts_and_a_table_that_becomes_complex():
    embed(
        x := dict(zip(turning.NAMES, turning.ring()[1].numpy(), strict=True)),
        turning.FACTS,
        model=(model := DepthLap()),
    )
    stream, rows = NodeStream(model, x, turning.FACTS), turning.ring(torch.complex64)[1]
    stream.add([("before", "next", turning.NAMES[60])])
    stream.replace_table(dict(zip(turning.NAMES, rows.numpy(), strict=True)))
    found = torch.cat([stream.vectors(["before"]), stream.query([(turning.NAMES[60], "next", "after")]).x])
    assert (
        torch.cosine_similarity(*(torch.view_as_real(z).flatten(1) for z in (found, rows[[45, 75]]))).min()
        > 0.9
    )


def test_features_by_name_place_a_node_without_edges():
    words = {name: np.eye(4)[i % 4] for i, name in enumerate([*NAMES, "lone"])}
    embed(table(4), PAIRS, features=words, model=(model := DepthLap(feature_weight=1.0)))
    stream = NodeStream(model, table(4), PAIRS, features=words)
    stream.add([("lone", "lone")], features=words)
    stream.remove([NAMES[1]])
    stream.replace_table(table(6, 1), features=words)
    assert torch.cosine_similarity(stream.vectors(["lone"]), stream.vectors([NAMES[0]])) > 0.9


def test_what_a_table_lacks_or_has_to_spare_is_told():
    stream, retrained = named(), table(4, 1)
    del retrained[NAMES[5]]
    retrained |= {NAMES[6]: np.zeros(4, "f4"), "stranger": np.ones(4, "f4")}
    with pytest.warns(DepthLapWarning) as caught:
        stream.replace_table(retrained)
    assert "'stranger'" in str(caught[0].message) and "lacks 2 trained nodes" in str(caught[1].message)
    group_means = torch.stack([stream.vectors(NAMES[first::4]).mean(0) for first in (9, 10)])
    assert (stream.vectors(NAMES[5:7]) - group_means).norm(dim=1).max() < 0.4  # As far as a row's noise.
    assert stream.info()["inferred"] == 2 and "stranger" not in stream


def test_without_features_it_must_be_told_to_go_on_and_still_takes_batches_that_bring_them():
    stream, batch = stream_of("words"), draw_batch("words", OLD, 3, 1)
    with pytest.raises(InputError, match=r"uses features.*missing_ok=True"):
        stream.replace_table(torch.randn(OLD, 3), force=True)
    stream.replace_table(torch.randn(OLD, 3), missing_ok=True, force=True)
    assert_same(stream.query(**batch), stream.query(**batch | {"features": None}), tolerance=0)


@pytest.mark.parametrize(
    ("start", "vectors", "message"),
    [
        (named, torch.ones(40, 3), "must have names"),
        (named, {"stranger": [1.0, 2.0]}, "none of the stream's trained nodes"),
        (stream_of, torch.ones(OLD + 9, 3), "row i be node i"),
        (stream_of, torch.full((OLD, 3), torch.nan), "finite|NaN"),
        (stream_of, [[1.0]], "vectors must be"),
    ],
)
def test_a_table_that_is_refused_changes_nothing(start, vectors, message):
    stream = start()
    before = stream.export()
    with pytest.raises(InputError, match=message):
        stream.replace_table(vectors)
    assert stream.version == 0 and torch.equal(stream.export().x, before.x)
