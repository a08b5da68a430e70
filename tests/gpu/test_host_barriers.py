"""The host model's wgmma, mbarriers and asynchronous copies, on a small pipeline with planted faults."""

import numpy as np
import pytest

from samebit.kernels.errors import DeviceError
from samebit.kernels.gpu.launch import Kernel, Launch
from samebit.kernels.memory import U8, Buffer
from tests.gpu import test_host_model
from tests.gpu.host import build
from tests.gpu.host.driver import host_gpu

pytestmark = test_host_model.pytestmark

RANDOM = np.random.default_rng(0)
WEIGHTS, TOKENS = (RANDOM.normal(size=(rows, 192)).astype(np.float16) for rows in (64, 16))


def swizzled(tokens):
    pieces = tokens.reshape(16, 3, 8, 8).transpose(1, 0, 2, 3)  # turn, row, piece, half
    rows = np.arange(16)[:, None]
    return pieces[:, rows, np.arange(8) ^ rows % 8]


def fragments(weights):
    """From warp, upper, group by step, late, member, half."""
    return weights.reshape(4, 2, 8, 12, 2, 4, 2).transpose(3, 0, 2, 5, 4, 1, 6)


@pytest.fixture
def run(monkeypatch):
    def run(bulk, right="", wrong=""):
        source = (build.HERE / "pipeline.hip").read_text()
        assert right in source
        source = f"#define BULK {bulk}\n{source.replace(right, wrong)}"
        inputs = {
            Buffer.new("in", 1, each.nbytes, U8): each for each in (swizzled(TOKENS), fragments(WEIGHTS))
        }
        out = Buffer.new("out", 128, 16)
        with host_gpu() as backend:
            monkeypatch.setattr(build, "translation_unit", lambda kernel: source)
            backend.allocate([buffer.region for buffer in (*inputs, out)])
            for buffer, data in inputs.items():
                backend.write(buffer, data)
            backend.device.bind([Launch(Kernel("", "pipeline"), (1, 1, 1), 160, (*inputs, out), 2064)]).run()
            sums = backend.fetch(out)()
        # From warp, group, member by instruction, tile, upper, column.
        return sums.reshape(4, 8, 4, 2, 2, 2, 2).transpose(3, 0, 5, 1, 4, 2, 6).reshape(2, 64, 16)

    return run


@pytest.mark.parametrize("bulk", [0, 1])
def test_wgmma_gives_the_product_with_the_bits_of_mma(run, bulk):
    by_warpgroup, by_warp = run(bulk)
    np.testing.assert_allclose(by_warpgroup, WEIGHTS.astype(float) @ TOKENS.astype(float).T, atol=1e-5)
    assert by_warpgroup.tobytes() == by_warp.tobytes()


@pytest.mark.parametrize(
    ("bulk", "right", "wrong", "message"),
    [
        (1, "await(full, turn & 1);", "if (turn != 1) await(full, turn & 1);", "a race|deadlock"),
        (0, "await(empty, ~turn & 1);", "", "has not waited for the copy"),
        (1, "[%0], 128;", "[%0], 32;", "deadlock"),
        (1, "_, [%0], 2048;", "_, [%0], 4096;", "deadlock.*mbarrier"),
        (1, "wait_group.sync.aligned 0", "wait_group.sync.aligned 1", "a wgmma is reading"),
        (0, "fence.proxy.async.shared::cta;", "", "no fence.proxy.async"),
        (1, "wgmma.fence.sync.aligned;", "", "before any wgmma.fence"),
        (1, "for (u32 half", "d[3] = 0; for (u32 half", "accumulator is written"),
        (1, "bar.sync 1, 128;", "", "a race"),
        (1, "  __syncthreads();", "", "a race"),
    ],
)
def test_a_planted_fault_is_named(run, bulk, right, wrong, message):
    with pytest.raises(DeviceError, match=message):
        run(bulk, right, wrong)
