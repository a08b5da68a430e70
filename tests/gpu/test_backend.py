"""Transfers, plans and loading, on the GPU that --device names or else on the stand-in runtime."""

import logging
from contextlib import closing

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks.rig import Rig
from samebit.kernels.errors import DeviceError
from samebit.kernels.gpu import loading, transfers
from samebit.kernels.gpu.backend import open_gpu
from samebit.kernels.memory import I32, U8, Buffer, Region, TensorType


def allocated(gpu, nbytes):
    buffer = Buffer.new("bytes", 1, nbytes, U8)
    gpu.allocate([buffer.region])
    return buffer


def two_norms(rig):
    """A plan, its input and its output."""
    live = Buffer.new("live", 1, 1, I32)
    x, middle, out = (rig.activations(2, 96) for _ in range(3))
    program = [ops.Normalize(live, x, rig.norm(96), middle), ops.Normalize(live, middle, rig.norm(96), out)]
    (plan,) = rig.compile([program])
    rig.backend.write(live, np.array([2], np.int32))
    rig.write(x, rig.rng.standard_normal((2, 96)))
    return plan, x, out


def test_transfers_keep_their_order_as_the_ring_wraps(gpu):
    size = transfers.SEGMENT_BYTES // 3 + 1
    buffer, data, pending = allocated(gpu, size), np.empty(size, np.uint8), []
    for value in range(5 * transfers.SEGMENTS):
        data[:] = value
        gpu.write(buffer, data)
        gpu.fetch(buffer)  # dropped unread
        pending.append(gpu.fetch(buffer))
    for value, result in reversed(list(enumerate(pending))):
        assert (result() == value).all()
    assert (pending[-1]() == len(pending) - 1).all()


def test_transfers_larger_than_the_pinned_memory_arrive_whole(gpu):
    data = np.random.default_rng(0).integers(0, 256, 2 * transfers.LARGEST_PINNED + 5, np.uint8)
    source, destination = allocated(gpu, len(data)), allocated(gpu, len(data))
    gpu.write(source, data)
    gpu.copy(destination, source)
    result = gpu.fetch(destination)
    gpu.write(destination, np.zeros_like(data))
    assert np.array_equal(result()[0], data)


def test_replay_direct_launches_and_profile_give_the_same_bits(gpu):
    rig = Rig(gpu)
    plan, _, out = two_norms(rig)
    outputs = []
    for run in (plan.run, plan.run_direct, plan.profile):
        rig.write(out, np.zeros((2, 96)))
        seconds = run()
        outputs.append(rig.read(out))
    assert gpu.graphs
    assert np.abs(outputs[0]).min() > 0
    assert outputs[0].tobytes() == outputs[1].tobytes() == outputs[2].tobytes()
    assert [call.kernel for call in plan.calls] == ["normalize"] * len(seconds) == ["normalize"] * 2


def test_graphs_that_misbehave_are_turned_off_with_a_warning(gpu, monkeypatch, caplog):
    driver = type(gpu.device.driver)
    capture = driver.capture
    monkeypatch.setattr(driver, "capture", lambda self, calls, owner: capture(self, calls[:-1], owner))
    with caplog.at_level(logging.WARNING), closing(open_gpu(gpu.kind)) as backend:
        rig = Rig(backend)
        plan, _, out = two_norms(rig)
        plan.run()
        assert np.isfinite(rig.read(out)).all()
        assert "direct launches" in backend.description
    assert "graphs are off" in caplog.text


def test_running_out_of_memory_names_the_cure_and_spoils_nothing(gpu):
    with pytest.raises(DeviceError, match=r"out of GPU memory \(allocating .* MiB\).*--device-memory"):
        gpu.allocate([Region("too much", 2 * gpu.memory().total)])
    rig = Rig(gpu)
    plan, _, out = two_norms(rig)
    plan.run()
    assert np.isfinite(rig.read(out)).all()


def test_a_matrix_loads_the_same_in_many_pieces_as_in_one(gpu, monkeypatch):
    outputs, counts = [], []
    for piece_bytes in (loading.PIECE_BYTES, 1000):
        monkeypatch.setattr(loading, "PIECE_BYTES", piece_bytes)
        rig = Rig(gpu)
        matrix, live = rig.matrix(TensorType.Q8_0, 100, 256), Buffer.new("live", 1, 1, I32)
        x, out, progress = rig.activations(1, 256), rig.activations(1, 100), []
        gpu.allocate([live.region, x.region, out.region])
        gpu.load([matrix], progress.append)
        (plan,) = gpu.compile([[ops.Project(live, x, None, (ops.Target(matrix, out),))]])
        gpu.write(live, np.array([1], np.int32))
        rig.write(x, rig.rng.standard_normal((1, 256)))
        plan.run()
        outputs.append(rig.read(out))
        counts.append(len(progress))
        assert sum(progress) == matrix.nbytes
    assert counts[1] > 30 > counts[0]
    assert np.isfinite(outputs[0]).all()
    assert outputs[0].tobytes() == outputs[1].tobytes()
