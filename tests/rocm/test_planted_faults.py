"""Faults planted in the product's own machine code and driver must fail the ordinary checks."""

import io

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from samebit.kernels.errors import DeviceError
from samebit.kernels.gpu.compiler import build
from samebit.kernels.gpu.drivers.hip import HipDriver
from tests.rocm.checking import run_check

S_NOP, S_BARRIER, S_WAITCNT, GLOBAL_LOAD_B128, V_WMMA = 0xBF800000, 0xBFBD0000, 0xBF89, 0xDC5E, 0xCC40


@pytest.fixture
def plant(rocm, monkeypatch):
    """plant(entry, edit) has `edit` change the words of every module that holds that kernel."""
    load = HipDriver.load_module

    def plant(entry, edit):
        def load_edited(driver, code, owner):
            if f"\0{entry}.kd\0".encode() in code:
                text, edited = ELFFile(io.BytesIO(code)).get_section_by_name(".text"), bytearray(code)
                edit(np.frombuffer(edited, np.uint32, text["sh_size"] // 4, text["sh_offset"]))
                code = bytes(edited)
            return load(driver, code, owner)

        monkeypatch.setattr(HipDriver, "load_module", load_edited)

    return plant


def drop_barriers(words):
    words[words == S_BARRIER] = S_NOP


def drop_waits_for_memory(words):
    words[words >> 16 == S_WAITCNT] |= 0xFC00


def wait_for_one_load_too_few(words):
    words[(words >> 16 == S_WAITCNT) & (words & 0xFC00 == 0)] |= 0x400


def drop_waits_for_lds_and_scalars(words):
    words[words >> 16 == S_WAITCNT] |= 0x3F0


def read_one_vector_further(words):
    words[(words >> 16 == GLOBAL_LOAD_B128) & (words & 0x1FFF == 0)] += 16


def transpose_tiles(words):
    """Swapping A and B gives the layout of one who mistook the accumulator's rows for its columns."""
    at = np.flatnonzero(words >> 16 & 0xFFF8 == V_WMMA) + 1
    words[at] = words[at] & 0xFFFC0000 | (words[at] & 0x1FF) << 9 | words[at] >> 9 & 0x1FF


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (drop_barriers, "a race"),
        (drop_waits_for_memory, "a missing wait: v"),
        (wait_for_one_load_too_few, "a missing wait: v"),
        (drop_waits_for_lds_and_scalars, "a missing wait: s"),
        (read_one_vector_further, "out of bounds"),
    ],
)
def test_a_planted_fault_stops_the_kernel(plant, capfd, edit, complaint):
    plant("normalize", edit)
    with pytest.raises(DeviceError, match="hipErrorLaunchFailure"):
        run_check("normalize-192")
    assert f"normalize: {complaint}" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("entry", "check"), [("product", "project-Q4_K"), ("attend", "attention-9over3x64-f16-f16")]
)
def test_a_wrong_wmma_layout_fails_the_check(plant, entry, check):
    plant(entry, transpose_tiles)
    outcome = run_check(check)
    assert not outcome.error < 100 * outcome.tolerance


def test_a_host_that_does_not_wait_fails_the_check(rocm, monkeypatch):
    monkeypatch.setattr(HipDriver, "wait", lambda driver, event: None)
    assert not run_check("normalize-192").passed


@pytest.mark.parametrize(
    "check",
    [
        "attention-4over2x256-f16-f16-gated",
        "long-attention-1031-16over8x256-f16-f16-gated",
        pytest.param("long-attention-2216-8over1x64-f16-f16-window37-sinks-yarn", marks=pytest.mark.slow),
        pytest.param("attention-4over2x256-f16-f16-window100-images", marks=pytest.mark.slow),
        pytest.param("long-attention-771-3over1x576-q8_0-q8_0", marks=pytest.mark.slow),
    ],
)
def test_a_masked_key_that_shares_a_pair_with_a_live_one_fails_the_check(rocm, monkeypatch, check):
    cured = build.translation_unit
    leak = "#define ZERO_SIGNS_LEAK {}"
    monkeypatch.setattr(
        build, "translation_unit", lambda *given: cured(*given).replace(leak.format(1), leak.format(0))
    )
    outcome = run_check(check)
    assert outcome.differences and outcome.error < outcome.tolerance
