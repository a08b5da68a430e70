"""No bit of a reply changes while the arithmetic keeps its version. tests/kernels does the same for ops."""

from contextlib import closing

import pytest

from samebit.kernels.cpu.backend import ROUTES
from samebit.kernels.devices import open_backend
from samebit.kernels.errors import DeviceUnavailable
from tests.arithmetic.replies import CACHE_TYPES, check_replies
from tests.cpu.routes import backend_on
from tests.rocm.fixtures import rocm, rocm_env  # noqa: F401


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("model", CACHE_TYPES)
def test_every_cpu_route(golden, generated, tmp_path, model, route):
    with backend_on(route) as backend:
        check_replies(golden, generated, tmp_path, model, backend)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["tiny-deep", "tiny-deep-moe", "llama3"])
def test_emulated_gfx1151(golden, generated, tmp_path, model, rocm):  # noqa: F811
    with closing(open_backend("rocm")) as backend:
        check_replies(golden, generated, tmp_path, model, backend)


@pytest.mark.parametrize("model", CACHE_TYPES)
def test_sm_90(golden, generated, tmp_path, model):
    try:
        backend = open_backend("cuda")
    except DeviceUnavailable as reason:
        pytest.skip(f"needs an NVIDIA GPU: {reason}")
    with closing(backend):
        check_replies(golden, generated, tmp_path, model, backend)
