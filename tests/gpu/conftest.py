import platform
import shutil
from contextlib import closing

import pytest

from samebit.kernels.gpu.backend import open_gpu
from tests.gpu.host.driver import host_gpu
from tests.rocm.fixtures import rocm, rocm_env  # noqa: F401


@pytest.fixture
def gpu_kind(device, request):
    """The GPU that --device names, or else the emulated one."""
    if device in ("rocm", "cuda"):
        return device
    request.getfixturevalue("rocm")
    return "rocm"


@pytest.fixture
def gpu(gpu_kind):
    with closing(open_gpu(gpu_kind)) as backend:
        yield backend


@pytest.fixture
def host_model():
    if platform.machine() != "x86_64" or not shutil.which("g++"):
        pytest.skip("needs g++ on x86-64")
    with host_gpu() as modelled:
        yield modelled


@pytest.fixture(params=["device", "host model"])
def backend(request):
    """That GPU, and then NVIDIA's code on the host."""
    return request.getfixturevalue("gpu" if request.param == "device" else "host_model")


@pytest.fixture
def nvidia(device, request):
    """NVIDIA's code, on a GPU if --device names one."""
    return request.getfixturevalue("gpu" if device == "cuda" else "host_model")
