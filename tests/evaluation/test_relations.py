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
        def predict(self, graph, **keywords):
            edges = graph.edges
            pairs = set(map(tuple, edges.index.T.tolist()))
            assert pairs == {pair[::-1] for pair in pairs} and (edges.weight == 1 + edges.relation).all()
            seen.append(len(pairs))
            return super().predict(graph, **keywords)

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


def test_old_queries_show_rows_that_crowd_and_the_verdict_names_the_remedy():
    """A tail is among the nearest of random rows, which says little about it, so inferred rows are short."""
    x = torch.randn(N, 32, generator=torch.Generator().manual_seed(0))
    shifts = 0.3 * torch.eye(2, 32)
    tails = torch.cdist(x + shifts[:, None], x).argsort(2)[..., 1:3]
    kind, head, _ = torch.ones_like(tails).nonzero().T
    found = evaluate(x, torch.stack([head, tails.flatten()]), edge_type=kind, share=0.34)
    old = {name: score.mean for name, score in found.scores["old_mrr"]["all"].items()}
    assert old["depthlap"] < 0.5 * old["true_rows"] < 0.5 * old["before"]
    assert old["error_column"] > 0.8 * old["true_rows"]
    assert "with_error_column()" in found.verdict and "use grow" in found.verdict


def test_rows_that_hide_gain_nothing_when_facts_are_asked_from_both_ends(facts, report):
    class Hiding(DepthLap):
        def predict(self, *arguments, **keywords):
            result = super().predict(*arguments, **keywords)
            result.x.add_(
                10
            )  # Equally far from every group, so each query ranks the old rows much as before.
            return result

    hiding = evaluate(*facts[:2], edge_type=facts[2], share=0.51, model=Hiding()).scores
    old, both = hiding["old_mrr"]["all"], hiding["fact_mrr"]["all"]
    assert old["depthlap"] == old["before"]
    assert both["depthlap"].mean < 0.8 * report.scores["fact_mrr"]["all"]["depthlap"].mean
