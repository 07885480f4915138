"""Where an accelerator exists, a forked worker may not use autograd once its parent has."""

import subprocess
import sys

import pytest
import torch

IN_A_FORKED_WORKER = """
import torch
from torch_geometric.loader import DataLoader
from depthlap_pyg import DepthLap, EmbedNewNodes, InputError
from tests.support.growing import grown_graph

class Graphs(list):
    def __getitem__(self, i):
        data = grown_graph(nodes=4000)
        data.x = data.x + torch.randn(4000, 6)
        try:
            EmbedNewNodes(DepthLap(variant="full")).fit(data)
        except InputError as error:
            print(error, flush=True)
        return EmbedNewNodes()(data)

if not torch.cuda.is_available():  # Then this makes autograd believe in an accelerator.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend()
torch.ones((), requires_grad=True).backward()
for batch in DataLoader(Graphs([0]), num_workers=1, multiprocessing_context="fork"):
    assert batch.x.isfinite().all()
"""


@pytest.mark.cuda
def test_fitting_in_a_forked_worker_beside_an_accelerator(request):
    if sys.platform != "linux" or (not torch.cuda.is_available() and torch.__version__ < "2.10"):
        pytest.skip("needs fork, and a torch that can pretend to have an accelerator")
    command = [sys.executable, "-c", IN_A_FORKED_WORKER]
    run = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "variant='full' must be trained" in run.stdout and "was not tried" in run.stderr
