import contextlib
import os
from pathlib import Path

import pytest
import torch

from depthlap_pyg.kernels import choice
from tests.support.interpreter import triton_on_the_simulated_device
from tests.support.simulated_device import as_the_gpu

# Tests use tiny graphs to check what large ones get. `as_users_run_it` undoes this.
os.environ["DEPTHLAP_KERNELS"] = "always"
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported.


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with contextlib.ExitStack() as stand_ins:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            stand_ins.enter_context(as_the_gpu())
            if item.get_closest_marker("triton"):
                stand_ins.enter_context(triton_on_the_simulated_device())
        return (yield)


pytest_runtest_setup = pytest_runtest_call  # Fixtures move tensors too.


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets."""
    if folder := os.environ.get("DEPTHLAP_DATA"):
        return Path(folder)
    if os.environ.get("DEPTHLAP_REQUIRE_DATA"):
        pytest.fail("DEPTHLAP_REQUIRE_DATA is set, but DEPTHLAP_DATA is not")
    pytest.skip("set DEPTHLAP_DATA to a folder of public data sets (see docs/architecture.md)")


@pytest.fixture(scope="session")
def user_files(data_dir):
    """Embeddings and edge lists as other projects published them."""
    if (data_dir / "user-files").is_dir():
        return data_dir / "user-files"
    (pytest.fail if os.environ.get("DEPTHLAP_REQUIRE_DATA") else pytest.skip)(
        "DEPTHLAP_DATA has no user-files/"
    )


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same numbers whichever tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture
def as_users_run_it(monkeypatch):
    """As in a new process."""
    monkeypatch.delenv("DEPTHLAP_KERNELS")
    monkeypatch.setattr(choice, "_account", choice._Account())
