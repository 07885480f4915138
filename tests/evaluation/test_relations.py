import pytest
import torch

from depthlap_pyg import DepthLap, InputError, evaluate

N, GROUPS = 300, 10


@pytest.fixture(scope="module")
def facts():
    """Relation r leads r + 1 groups on, so a node's neighbours say nothing without their relations."""
    generator = torch.Generator().manual_seed(0)
    head, kind, member = (torch.randint(top, (3000,), generator=generator) for top in (N, 4, N // GROUPS))
    tail = (head + kind + 1) % GROUPS + GROUPS * member
    x = torch.eye(GROUPS)[torch.arange(N) % GROUPS] + 0.05 * torch.randn(N, GROUPS, generator=generator)
    return x, torch.stack([head, tail]), kind


@pytest.fixture(scope="module")
def report(facts):
    return evaluate(*facts[:2], edge_type=facts[2], share=0.51)


def test_relations_reach_the_model_and_the_frozen_predictor(facts, report):
    shuffled = evaluate(*facts[:2], edge_type=facts[2].roll(1), share=0.51)
    ours, without = (found.scores["cosine"]["all"]["depthlap"].mean for found in (report, shuffled))
    assert report.outcome == "better" and report.setup["relations"] and ours > max(95, without + 3)


def test_a_complex_table_scores_like_its_parts(facts, report):
    x = torch.view_as_complex(facts[0].view(N, -1, 2))
    assert evaluate(x, facts[1], edge_type=facts[2], share=0.51) == report


def test_both_directions_of_a_pair_are_withheld_together(facts):
    x, edge_index, kind = facts
    seen = []

    class Spy(DepthLap):
        def predict(self, rows, edges, weight, **keywords):
            pairs = set(map(tuple, edges.T.tolist()))
            assert pairs == {pair[::-1] for pair in pairs} and (weight == 1 + keywords["edge_type"]).all()
            seen.append(len(pairs))
            return super().predict(rows, edges, weight, **keywords)

    both, kinds = torch.cat([edge_index, edge_index.flip(0)], 1), kind.repeat(2)
    evaluate(x, both, 1.0 + kinds, edge_type=kinds, share=0.51, model=Spy())
    assert min(seen) < max(seen) == both.unique(dim=1).size(1)


def test_a_relation_that_only_hidden_nodes_have_is_no_cause_for_a_warning(facts):
    x, edge_index, kind = facts
    rare = kind.index_put((torch.arange(20),), 4 + torch.arange(20))
    assert evaluate(x, edge_index, edge_type=rare, share=0.51).outcome == "better"


def test_a_relation_is_needed_for_each_edge(facts):
    with pytest.raises(InputError, match="a relation for each of the 3,000 edges"):
        evaluate(*facts[:2], edge_type=facts[2][1:])
