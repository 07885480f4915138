"""`grow` and `resize_to` under DistributedDataParallel. Two processes go through all scenarios once."""

import multiprocessing
import os
import traceback
from datetime import timedelta
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from depthlap_pyg import DepthLapEmbedding, InputError, grow, resize_to
from tests.growth.cases import ALL, EDGES, OLD, ROWS, refused, table_of
from tests.test_distributed import LOOPBACK


class Net(nn.Module):
    def __init__(self, sparse=False):
        super().__init__()
        self.num_nodes = OLD
        self.rows = table_of(sparse=sparse)
        self.head = nn.Linear(ROWS.size(1), 2)

    def forward(self, ids):
        return self.head(self.rows(ids))


def check_in_step(model, optimizer, num_rows):
    """Each rank trains on its own half of the rows. All rows must move, and be the same on both."""
    weight = next(model.parameters())
    before = weight.detach().clone()
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.arange(dist.get_rank(), num_rows, 2)).square().mean().backward()
        optimizer.step()
    assert len(weight) == num_rows and (weight != before).any(1).all()
    check_equal_on_ranks(model)


def check_equal_on_ranks(model):
    for parameter in model.parameters():
        both = [torch.empty_like(parameter) for _ in range(2)]
        dist.all_gather(both, parameter.detach())
        assert torch.equal(*both)


def started(make=torch.optim.Adam, sparse=False, **options):
    model = DistributedDataParallel(Net(sparse), **options)
    optimizer = make(model.parameters(), lr=0.001)
    check_in_step(model, optimizer, OLD)
    return model, optimizer


def noisy_loss(model):
    """It goes through the wrapper, and gives each rank other rows."""
    return lambda ids: (model(EDGES[:, ids]) - dist.get_rank()).square().mean()


def through_the_wrapper(**options):
    model, optimizer = started(**options)
    grow(model, EDGES, optimizer=optimizer, loss=noisy_loss(model), refine_steps=2)
    assert model.module.num_nodes == ALL
    check_equal_on_ranks(model)
    check_in_step(model, optimizer, ALL)


def behind_the_wrappers_back():
    model, optimizer = started()
    grow(model.module.rows, EDGES, loss=noisy_loss(model), refine_steps=2)
    check_in_step(model, optimizer, ALL)


def with_a_communication_hook():
    def counted(calls, bucket):
        calls.append(bucket.index())
        return allreduce_hook(None, bucket)

    calls = []
    model = DistributedDataParallel(Net())
    model.register_comm_hook(calls, counted)
    grow(model, EDGES)
    check_in_step(model, torch.optim.Adam(model.parameters()), ALL)
    assert len(calls) == 3


def after_failures():
    model, optimizer = started()
    if dist.get_rank() == 0:
        with refused(model, "one real number for each"):
            grow(model.module, EDGES, torch.ones(3))
    check_in_step(model, optimizer, OLD)
    with refused(model, "must return the mean loss"):
        grow(model.module, EDGES, loss=len, refine_steps=1)
    check_in_step(model, optimizer, OLD)


def when_ranks_differ():
    model, optimizer = started()
    rank = dist.get_rank()
    with refused(model, "one real number for each" if rank else "failed on another rank"):
        grow(model, EDGES, torch.ones(3) if rank else None)
    with refused(model, "other sizes there"):
        grow(model, EDGES, num_nodes=ALL + rank)
    check_in_step(model, optimizer, OLD)


def one_rank_alone_exports():
    model, _ = started()
    if dist.get_rank() == 0:
        grow(model.module, EDGES)
        with torch.no_grad():
            assert len(model(torch.arange(ALL))) == ALL


def resized_for_a_checkpoint():
    grown, _ = started()
    grow(grown, EDGES)
    model, optimizer = started()
    resize_to(model, grown.state_dict())
    model.load_state_dict(grown.state_dict())
    check_in_step(model, optimizer, ALL)


def an_embedding_with_few_rows():
    old_edges = EDGES[:, (EDGES < OLD).all(0)]
    model = DistributedDataParallel(DepthLapEmbedding(old_edges, 4, num_nodes=OLD))
    optimizer = torch.optim.Adam(model.parameters())
    assert grow(model, EDGES).choices == {"new_rows": 4}
    model(EDGES)[dist.get_rank() :: 2].square().sum().backward()
    optimizer.step()
    check_equal_on_ranks(model)


def a_sharded_table_is_refused():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(Net(), mesh=init_device_mesh("cpu", (2,)))
    with pytest.raises(InputError, match="sharded over several processes"):
        grow(model, EDGES)


sharded = partial(ZeroRedundancyOptimizer, optimizer_class=torch.optim.Adam)
SCENARIOS = {
    "wrapper": through_the_wrapper,
    "static graph": partial(through_the_wrapper, static_graph=True),
    "bucket views": partial(through_the_wrapper, gradient_as_bucket_view=True, find_unused_parameters=True),
    "sparse": partial(through_the_wrapper, make=torch.optim.SGD, sparse=True),
    "sharded optimiser": partial(through_the_wrapper, make=sharded),
    "sharded in buckets": partial(through_the_wrapper, make=partial(sharded, parameters_as_bucket_view=True)),
    "inner table": behind_the_wrappers_back,
    "hook": with_a_communication_hook,
    "failures": after_failures,
    "ranks differ": when_ranks_differ,
    "export": one_rank_alone_exports,
    "checkpoint": resized_for_a_checkpoint,
    "few rows": an_embedding_with_few_rows,
    "sharded table": a_sharded_table_is_refused,
}


def run_rank(rank, folder):
    os.environ.update(LOOPBACK)
    os.environ.pop("DEPTHLAP_KERNELS", None)
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120))
    for name, scenario in SCENARIOS.items():
        outcome = folder / f"{name} {rank}"
        try:
            scenario()
            dist.barrier()
        except BaseException:
            outcome.write_text(traceback.format_exc())
            break  # The ranks are out of step from here on.
        outcome.write_text("passed")
    os._exit(0)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    context = multiprocessing.get_context("spawn")
    ranks = [context.Process(target=run_rank, args=(rank, folder), daemon=True) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(600)
        process.kill()
    return {path.name: path.read_text() for path in folder.glob("* [01]")}


def test_ranks_stay_in_step(outcomes):
    failures = [f"{name}: {text}" for name, text in outcomes.items() if text != "passed"]
    assert not failures, "\n".join(failures)
    assert len(outcomes) == 2 * len(SCENARIOS)
