"""Nothing that was made from an erased row is left, and nothing else changes."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from depthlap_pyg import DepthLap, InputError, NodeStream, embed
from depthlap_pyg.stream.receipts import key_of
from tests.support.lives import stored_bytes

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
PAIRS = [(person, (person + 5 * step) % 100) for person in range(100) for step in (1, 2, 3)]


@functools.cache
def people():
    """Five groups without an edge between them. Person 7 is in the group of 2, 12, 17 and so on."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(5, 32))[np.arange(100) % 5] + 0.3 * rng.normal(size=(100, 32))
    table = dict(enumerate(rows.astype("f4")))
    model = DepthLap(variant="plain")
    embed(table, PAIRS, model=model)
    return model, table


def start(secret=0.0):
    """With `secret` added to person 7's row, of which the model knows nothing."""
    model, table = people()
    return NodeStream(model, table | {7: table[7] + np.float32(secret)}, PAIRS)


def direct(stream):
    stream.add([("guest", 7)], batch_id="a")


def through_a_neighbour(stream):
    stream.add([("guest", 12)], batch_id="a")


def through_a_guest_who_left(stream):
    stream.add([("first", 7)])
    stream.add([("guest", "first"), ("guest", 3)], batch_id="a")
    stream.remove(["first"])


def through_an_edge_that_is_long_gone(stream):
    stream.add([("first", 7), ("first", 3)])
    stream.add([("guest", "first")], batch_id="a")
    stream.remove_edges([("first", 7)])
    stream.refresh(["first"])
    stream.compact()


def refreshed_in_between(stream):
    """Only the remembered answer still holds the row."""
    direct(stream)
    stream.remove_edges([("guest", 7)])
    stream.refresh()


LIVES = [direct, through_a_neighbour, through_a_guest_who_left, through_an_edge_that_is_long_gone]


@pytest.mark.parametrize("life", [*LIVES, refreshed_in_between])
@pytest.mark.parametrize("erase", ["compact", "save"])
def test_two_streams_that_differ_in_an_erased_row_end_with_the_same_rows_and_answers(tmp_path, life, erase):
    ends = []
    for secret in (1.0, 5.0):
        folder = tmp_path / str(secret)
        start(secret).save(folder)
        with NodeStream.open(folder) as stream:
            life(stream)
            stream.remove([7])
            if erase == "compact":
                stream.compact()
            else:
                stream.save(folder := tmp_path / f"copy of {secret}")
        stream = NodeStream.open(folder, read_only=True)
        receipt = stream._home.log.receipt(key_of("a"))
        numbers = np.fromfile(next(folder.rglob("numbers.bin")), "f4")
        ends.append((stream.export().x, receipt.answer.view("f4").copy(), numbers))
    torch.testing.assert_close(*ends, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("stored", [False, True])
def test_only_the_dependants_change_and_an_index_hears_of_them(tmp_path, stored):
    stream = start()
    if stored:
        stream.save(tmp_path)
        stream = NodeStream.open(tmp_path)
    with stream:
        guest = stream.add([("guest", 7), ("guest", 12)], batch_id="a")
        other = stream.add([("other", 3)], batch_id="b")
        stream.add([("other", 8)])
        stream.remove([7])
        assert torch.equal(stream.vectors(["guest"]), guest.x)
        version = stream.version
        expected = stream.query([], refresh=["guest"]).x
        for _ in range(2):
            stream.compact()
            changes = stream.export(since=version)
            assert changes.names == ["guest"] and changes.version == version + 1
        torch.testing.assert_close(changes.x, expected)
        assert torch.equal(stream.add([("guest", 7), ("guest", 12)], batch_id="a").x, changes.x)
        assert torch.equal(stream.add([("other", 3)], batch_id="b").x, other.x)
        assert torch.equal(stream.vectors(["other"]), other.x) and stream.stale == ["other"]
    assert not stored or guest.x.numpy().tobytes() not in stored_bytes(tmp_path)


def test_save_leaves_the_stream_itself_as_it_is(tmp_path):
    stream = start()
    direct(stream)
    stream.remove([7])
    before = stream.export()
    stream.save(tmp_path)
    assert stream.version == before.version and torch.equal(stream.export().x, before.x)


def test_the_last_trained_node_can_be_erased():
    stream = start()
    direct(stream)
    stream.remove(range(100))
    stream.compact()
    mean = np.mean(list(people()[1].values()), axis=0)
    np.testing.assert_allclose(stream.vectors(["guest"])[0], mean, atol=1e-5)


def test_a_dependant_that_is_handed_back_is_inferred_again():
    stream = start()
    direct(stream)
    stream.remove([7])
    rows = stream.export()
    stream.replace_table(dict(zip(rows.names, rows.x, strict=True)))
    assert torch.cosine_similarity(stream.vectors(["guest"]), rows.x[-1:]) < 0.8


def test_what_an_earlier_release_left_of_its_erased_nodes_goes_at_the_next_compact(tmp_path):
    source = Path(__file__).parent / "format_2" / "stream"
    assert "purged" not in json.loads((source / "stream.json").read_text())
    with NodeStream.open(shutil.copytree(source, tmp_path / "stream")) as stream:
        assert stream.info()["removed"] and stream.stale
        stream.compact()
        assert not stream.stale and not len(stream.refresh().x)


def test_an_index_by_name_is_told_a_removed_name_or_to_fill_itself_again():
    stream = start()
    stream.remove([7])
    assert stream.export(since=0).removed_names == ["7"]
    stream.compact()
    with pytest.raises(InputError, match=r"erased the names of 1 node.*Export every row"):
        stream.export(since=0)
    assert stream.export(since=0, by_id=True).removed.tolist() == [7]
    assert stream.export(since=1).removed_names == stream.export().removed_names == []
