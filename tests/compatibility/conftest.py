import sys
from pathlib import Path

import pytest

from tests.compatibility.product import RELEASES, Product
from tests.rocm.fixtures import rocm_env  # noqa: F401


def pytest_addoption(parser):
    parser.addoption("--installed", type=Path, help="test the samebit in this virtual environment")


@pytest.fixture(scope="session")
def product(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("product")
    if other := request.config.getoption("--installed", None):
        return Product(other.absolute(), folder, {"PYTHONPATH": ""})
    return Product(Path(sys.prefix), folder)


@pytest.fixture(scope="session", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder that tests.compatibility.record wrote."""
    return request.param
