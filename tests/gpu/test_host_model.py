"""NVIDIA's branch of the kernels on the host model, and the planted faults that it must catch."""

import platform
import shutil

import pytest

from samebit.kernels.errors import DeviceError
from tests.gpu.host import build
from tests.gpu.host.run import has_h100_bits, judge, run_check

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        platform.machine() != "x86_64" or not shutil.which("g++"), reason="needs g++ on x86-64"
    ),
]

MAMBA, ENCODER = "mamba-1over1-0drafts", "encoder-attention-12x32"


@pytest.fixture
def plant(monkeypatch):
    """plant(right, wrong) changes the source of every kernel that has that text."""
    source_of = build.translation_unit
    return lambda right, wrong: monkeypatch.setattr(
        build, "translation_unit", lambda kernel: source_of(kernel).replace(right, wrong)
    )


@pytest.mark.parametrize("name", ["embed-Q4_K", "embed-Q6_K", "convolve"])
def test_it_gives_the_bits_that_an_h100_recorded(name):
    assert has_h100_bits(name, run_check(name))


@pytest.mark.parametrize(
    "name", ["project-Q4_K", "project-NVFP4", "sparse-attention-3over1x32-q8_0-f16-top70", MAMBA, ENCODER]
)
def test_a_check_passes_with_equal_bits_in_two_launch_shapes(name):
    passed, outcome = judge(name, shapes=2)
    assert passed, outcome


@pytest.mark.parametrize(
    ("name", "right", "wrong", "message"),
    [
        (
            MAMBA,
            "strip.resume();\n  await_inputs();",
            "strip.resume();",
            "before await_inputs",
        ),
        (MAMBA, "<STAGES - 2>();\n    __syncthreads();", "<STAGES - 2>();", "a race"),
        (MAMBA, "load4(layer.conv_bias + channel)", "load4(layer.conv_bias + channel + 1)", "misaligned"),
        (MAMBA, "smaller(column, width - 4)", "column", "of an allocation"),
        (MAMBA, "tiles[STAGES][TILE_ROWS]", "tiles[STAGES - 1][TILE_ROWS]", "outside shared memory"),
        (MAMBA, "  sum_members(outputs);", "if (state.member < COLUMNS) sum_members(outputs);", "diverge"),
        (MAMBA, "strip = blockIdx.x % STRIPS", "strip = 0", "a race in global memory"),
        (ENCODER, "lane);\n    wave_barrier();\n", "lane);\n", "a race"),
    ],
)
def test_a_planted_fault_is_named(plant, name, right, wrong, message):
    plant(right, wrong)
    with pytest.raises(DeviceError, match=message):
        run_check(name)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        (ENCODER, '"r"(a.at[1]), "r"(a.at[2])', '"r"(a.at[2]), "r"(a.at[1])'),
        (MAMBA, "await_copies<STAGES - 2>();", ""),
    ],
)
def test_a_wrong_fragment_or_a_missing_wait_fails_its_check(plant, name, right, wrong):
    plant(right, wrong)
    assert not run_check(name).passed


def test_an_instruction_with_no_model_is_refused(plant):
    plant("griddepcontrol.launch_dependents;", "fence.sc.gpu;")
    with pytest.raises(RuntimeError, match=r"InstructionWithNoModel.*fence\.sc\.gpu"):
        run_check("convolve")
