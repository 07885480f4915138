"""Every held-out fact is asked from both ends, so rows that hide lose, and so do rows that crowd others."""

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn.kge import KGEModel

from ..common.arrivals import Arrivals
from .trainers import carried, questions, rows, scores

FACTS = ("new", "old", "all")  # Those with a new end, the others, and both.
_QUESTIONS_AT_ONCE = 256


def true_answers(asked: Tensor, true: Tensor, entities: int) -> Tensor:
    """For each question, a mask of the entities that answer it."""
    end, _, kind, sign = torch.cat([asked, true], 1)
    group = (sign * (1 + end + entities * kind)).unique(return_inverse=True)[1]
    of_asked, of_true = group.split([asked.size(1), true.size(1)])
    shape = (int(group.max()) + 1, entities)
    is_answer = sp.csr_array((np.ones(len(of_true), bool), (of_true.numpy(), true[1].numpy())), shape)
    return torch.from_numpy(is_answer[of_asked.numpy()].toarray())


def filtered_ranks(found: Tensor, answer: Tensor, left_out: Tensor) -> Tensor:
    """The place of each answer among the candidates that are not left out. A tie counts as half."""
    own = found.gather(1, answer[:, None])
    return 1 + (found - own).sign_().add_(1).masked_fill_(left_out, 0).sum(1) / 2


class Exam:
    def __init__(self, split: Arrivals, all_facts: Tensor | None = None) -> None:
        """Answers that are among `all_facts`, which are by default those of the split, are not ranked."""
        self.new, self.asked = split.new_mask, questions(split.held)
        self.is_old = split.new_ends(self.asked) == 0
        true = questions(torch.cat([split.given, split.held], 1) if all_facts is None else all_facts)
        self.answers = true_answers(self.asked, true, split.num_nodes)

    @torch.no_grad()
    def mrr(self, model: KGEModel, column: Tensor | None = None, old_only: bool = False) -> dict[str, float]:
        """In percent, for each of `FACTS`. Only the split's entities compete, or only its old ones."""
        x, ranks = rows(model, torch.arange(len(self.new))), []
        x = x if column is None else torch.cat([x, column[: len(x), None]], 1)
        for some in torch.arange(len(self.answers)).split(_QUESTIONS_AT_ONCE):
            own, answer, kind, sign = self.asked[:, some]
            expected = F.pad(carried(model, own, kind, sign), (0, int(column is not None)))
            left_out = self.answers[some] | self.new if old_only else self.answers[some]
            ranks.append(filtered_ranks(scores(model, expected, x), answer, left_out))
        merit = 100 / torch.cat(ranks)
        groups = zip(FACTS, (merit[~self.is_old], merit[self.is_old], merit), strict=True)
        return {name: float(group.mean()) for name, group in groups if name == "old" or not old_only}
