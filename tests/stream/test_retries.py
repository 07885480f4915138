import pytest
import torch

from depthlap_pyg import InputError, NodeStream
from depthlap_pyg.stream import log
from tests.support.lives import assert_same_stream, grow
from tests.support.worlds import OLD, assert_same, draw_batch, stream_of, world

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")


def test_a_repeat_gets_the_first_answer_whatever_happened_since(tmp_path):
    stream, batch = stream_of("words"), draw_batch("words", OLD, 5, 1)
    first = stream.add(**batch, batch_id="a")
    grow(stream, 2, "words")
    stream.refresh()

    def repeat(stream):
        version = stream.version
        assert_same(stream.add(**batch, batch_id="a"), first, tolerance=0)
        assert stream.version == version

    repeat(stream)
    stream.save(tmp_path)
    for _ in range(2):
        with NodeStream.open(tmp_path) as opened:
            repeat(opened)
            opened.compact()
            repeat(opened)
            assert_same_stream(opened, stream, "words", 1e-5)


def test_the_order_and_form_of_the_edges_do_not_make_other_content():
    stream, edges = stream_of(), torch.tensor([[OLD, OLD], [0, 3]])
    first = stream.add(edges, batch_id=7)
    assert_same(stream.add(edges.flip(1).int().numpy(), torch.ones(2), batch_id="7"), first, tolerance=0)


def test_the_same_id_with_other_content_is_refused():
    stream, batch = stream_of("words"), draw_batch("words", OLD, 5, 1)
    stream.add(**batch, batch_id="a")
    others = [{key: batch[key].flip(-1)} for key in ("edge_index", "edge_weight", "features")]
    for other in (*others, {"features": None}, {"features": None, "num_new": 6}, {"num_new": 1}):
        with pytest.raises(InputError, match="'a' was used before, for other content"):
            stream.add(**batch | other, batch_id="a")
    with pytest.raises(InputError, match="was used before"):
        stream.remove([0], batch_id="a")
    assert stream.version == 1


def test_removals_may_be_repeated_too():
    stream, edge = stream_of(), world()[2][:, :1]
    for _ in range(2):
        stream.remove_edges(edge, batch_id="a")
        assert stream.remove(edge[0], batch_id="b").tolist() == edge[0].tolist()
        stream.compact()
    assert stream.version == 2


def test_a_repeat_lacks_the_nodes_that_were_removed_and_does_not_bring_them_back():
    stream, batch = stream_of(), draw_batch("plain", OLD, 3, 1)
    first = stream.add(**batch, batch_id="a")
    stream.remove([OLD + 1])
    for _ in range(2):
        again = stream.add(**batch, batch_id="a")
        assert again.n_id.tolist() == [OLD, OLD + 2] and torch.equal(again.x, first.x[[0, 2]])
        assert OLD + 1 not in stream and stream.num_nodes == OLD + 3
        stream.compact()


def test_a_batch_that_was_refused_leaves_its_id_free():
    stream = stream_of()
    with pytest.raises(InputError, match=">= 0"):
        stream.add(torch.tensor([[OLD], [-1]]), batch_id="a")
    assert len(grow(stream, 0, batch_id="a").x) == 4


def test_the_latest_ids_are_remembered(monkeypatch):
    monkeypatch.setattr(log, "REMEMBERED", 3)
    stream, edge = stream_of(), torch.tensor([[0], [2]])
    for batch_id, version in zip("abcadba", [1, 2, 3, 3, 4, 4, 5], strict=True):
        stream.add(edge, batch_id=batch_id)
        assert stream.version == version


@pytest.mark.parametrize("batch_id", ["", 1.5, True, ("a", 1)])
def test_unusable_ids_are_refused(batch_id):
    with pytest.raises(InputError, match="batch_id"):
        grow(stream_of(), 0, batch_id=batch_id)
