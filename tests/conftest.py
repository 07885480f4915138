import os
from pathlib import Path

import pytest
import torch

from depthlap_pyg.data import inputs


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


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


@pytest.fixture(autouse=True)
def kernels_on_tiny_graphs(monkeypatch):
    """Tests use tiny graphs to check what large ones get. tests/test_start.py checks what tiny ones get."""
    monkeypatch.setattr(inputs, "TINY_NODES", 0)
