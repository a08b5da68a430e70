"""The HIP driver when the runtime fails. tests/gpu/test_opening.py has the GPUs that cannot be opened."""

import logging
import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from samebit.kernels import ops
from samebit.kernels.checks.rig import Rig
from samebit.kernels.errors import DeviceError, SamebitError
from samebit.kernels.gpu.backend import open_gpu
from samebit.kernels.gpu.drivers import hip
from samebit.kernels.memory import I32, Buffer
from tests.rocm.probing import stand_in_count

EVERY_CALL = set(re.findall(r"hip\.(hip\w+)\b(?!\.)", Path(hip.__file__).read_text())) | {"hipInit"}
RELEASING = {name for name in EVERY_CALL if re.search("Free|Destroy|Unload", name)}
OUT_OF_MEMORY, UNKNOWN = 2, 999


def session(graphs=True):
    """Makes every call that the driver knows, and gives the backend's description and a result."""
    with closing(open_gpu("rocm", graphs)) as gpu:
        rig, live = Rig(gpu), Buffer.new("live", 1, 1, I32)
        x, out = rig.activations(2, 64), rig.activations(2, 64)
        (plan,) = rig.compile([[ops.Normalize(live, x, rig.norm(64), out)]])
        rig.write(live, np.array([[2]]))
        rig.write(x, rig.rng.standard_normal((2, 64)))
        plan.run()
        gpu.copy(x, out)
        result = rig.read(x)
        gpu.memory()
        plan.profile()
        return gpu.description, result.tobytes()


@pytest.fixture
def inject(rocm, monkeypatch):
    """Sets the stand-in's failures. Whatever happens, the test must leave nothing on the device."""
    before = stand_in_count("LiveObjects")
    yield lambda settings: monkeypatch.setenv("HIP_STANDIN", settings)
    assert stand_in_count("LiveObjects") == before


@pytest.mark.parametrize("call", sorted(EVERY_CALL - RELEASING))
def test_every_status_is_checked_and_nothing_leaks(inject, call):
    inject(f"fail={call} status={UNKNOWN}")
    finding = call in ("hipInit", "hipGetDeviceCount")
    with pytest.raises(SamebitError, match="AMD GPU|/dev/kfd" if finding else "hipErrorUnknown") as raised:
        session()
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("call", ["hipMalloc", "hipHostMalloc", "hipGraphInstantiateWithFlags"])
def test_memory_that_runs_out_part_way_names_the_cure(inject, call):
    inject(f"fail={call} status={OUT_OF_MEMORY} after=1")
    with pytest.raises(DeviceError, match=r"out of GPU memory.*--device-memory"):
        session()


def test_a_launch_that_fails_during_a_capture_leaves_the_runtime_usable(inject):
    expected = session()
    inject("fail=hipModuleLaunchKernel after=3")
    with pytest.raises(DeviceError, match="hipModuleLaunchKernel gave hipErrorLaunchFailure"):
        session()
    inject("")
    assert session() == expected


def test_graphs_that_differ_from_direct_launches_are_turned_off(inject, caplog):
    description, expected = session()
    assert description.endswith("graphs)")
    inject("drop=*")
    with caplog.at_level(logging.WARNING):
        description, result = session()
    assert description.endswith("direct launches)") and "graphs are off" in caplog.text
    assert result == expected


def test_no_wait_for_an_event_spins_a_core(inject):
    before = stand_in_count("SpinningWaits")
    session()
    assert stand_in_count("SpinningWaits") == before


def test_with_graphs_off_nothing_is_captured(inject):
    _, expected = session()
    inject("fail=hipStreamBeginCapture")
    assert session(graphs=False)[1] == expected
