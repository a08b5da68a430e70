"""The executor itself: what it computes, and what it refuses."""

import ctypes
import os
import subprocess
from contextlib import closing

import numpy as np
import pytest

from samebit.kernels.errors import DeviceError
from samebit.kernels.gpu.backend import open_gpu
from tests.rocm.probing import PROBES, compiled, launch

ROWS, WIDTH = 1024, 320
EDGES = [0, 1, 2, 31, 32, 0x7FFF, 0x8000, 0xFFFF, 0x3C00BC00, 0x7C000001, 0x3F800000, 0xBF000000, 0x7F800000]
EDGES += [0x7FC00000, 0x7F7FFFFF, 0x00800000, 0x007FFFFF, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 0x477FF000]


@pytest.fixture(scope="module")
def on_host(tmp_path_factory, rocm):
    """Operands, from edge cases to random bits, and what this machine makes of them."""
    rng = np.random.default_rng(0)
    kinds = [
        rng.choice(np.array(EDGES, np.uint32), (ROWS, 3)),
        rng.integers(0, 2**32, (ROWS, 3), np.uint32),
        (8 * rng.standard_normal((ROWS, 3), np.float32)).view(np.uint32),
    ]
    operands, results = np.choose(rng.integers(3, size=(ROWS, 3)), kinds), np.zeros((ROWS, WIDTH), np.uint32)
    library = tmp_path_factory.mktemp("host") / "arithmetic.so"
    flags = ["-std=c++20", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c++"]
    subprocess.run(["g++", *flags, PROBES / "arithmetic.hip", "-o", library], check=True)
    ctypes.CDLL(library).on_host(results.ctypes, operands.ctypes, WIDTH, ROWS)
    assert results[0, 200] and not results[:, -2:].any()
    return operands, results


@pytest.mark.parametrize("arch", ["gfx1151", "gfx1201"])
@pytest.mark.parametrize("compiler", ["rocm_env", "clang_env"])
def test_compiled_arithmetic_gives_the_bits_of_the_host(on_host, compiler, arch, request, monkeypatch):
    operands, expected = on_host
    code = compiled("arithmetic.hip", request.getfixturevalue(compiler)["ROCM_PATH"], arch)
    monkeypatch.setenv("HIP_STANDIN", f"arch={arch}")
    with closing(open_gpu("rocm", graphs=False)) as gpu:
        for entry, groups in (("in_lanes", ROWS // 32), ("uniformly", ROWS)):
            results = launch(gpu, code, entry, np.zeros_like(expected), operands, WIDTH, groups=groups)
            wrong = {
                f"line {expected[0, column - 1]}, result {column // 2}": [*map(hex, operands[row])]
                for row, column in np.argwhere(results != expected)
            }
            assert not wrong, entry


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("read_lds_early", "a race: the wave reads LDS written by another wave"),
        ("reuse_lds_early", "a race: the wave reads LDS written by another wave"),
        ("barrier_without_wait", "a missing wait: an LDS store is in flight at a barrier"),
        ("split_barrier", "a split barrier: another wave waits at"),
        ("overrun_lds", "out of bounds: 4 bytes at 252 in 252 bytes of LDS"),
        ("overrun_by_one", "out of bounds: 4 bytes at offset 256 of an allocation of 256"),
        ("share_an_output", "a race: the wave overwrites memory written by another workgroup"),
        ("merge_in_place", "a race: the wave reads memory written by another workgroup"),
        ("unrepeated_wmma", "a wrong WMMA layout: lanes 16-31"),
        ("diverged_permlane", "lane 0 reads lane 16, which is off"),
    ],
)
def test_a_wrong_kernel_faults(gpu, capfd, entry, complaint):
    code = compiled("faults.hip", os.environ["ROCM_PATH"])
    with pytest.raises(DeviceError, match="hipErrorLaunchFailure"):
        launch(gpu, code, entry, np.zeros(64, np.int32), groups=2, threads=64, shared_bytes=252)
    assert f"{entry}: {complaint}" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("unknown_opcode.hip", "v_cubeid_f32"),
        ("unknown_modifier.hip", "unknown modifier (omod)"),
        ("fenced.hip", "a fence between workgroups"),
    ],
)
def test_code_that_it_cannot_judge_does_not_load(gpu, capfd, name, complaint):
    with pytest.raises(DeviceError, match="hipErrorInvalidImage"):
        gpu.device.driver.load_module(compiled(name, os.environ["ROCM_PATH"]), gpu.device.owner)
    assert complaint in capfd.readouterr().err
