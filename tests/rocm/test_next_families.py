"""Qwen3-Next, Flash-Next and LFM2, with the emulated GPU as their device."""

import pytest

from samebit.kernels.gpu import sparse
from tests.architectures import test_next_heads
from tests.architectures.test_next_families import (  # noqa: F401
    test_past_its_top_k_flash_next_decodes_the_bits_that_it_scores,
)
from tests.engine import test_oracle
from tests.rocm.checking import run_check

pytestmark = pytest.mark.slow


@pytest.fixture
def device(rocm):
    return "rocm"


@pytest.mark.parametrize("name", ["qwen3next", "qwen4exp", "lfm2moe"])
def test_the_oracle_matches(shared, device, name):
    test_oracle.test_logprobs_match_transformers(shared, device, name, 0.03)


def test_flash_nexts_head_matches_its_oracle(shared, device, tmp_path):
    test_next_heads.test_flash_nexts_mtp_head_matches_its_oracle(shared, device, tmp_path, "apart")


def test_rows_that_take_turns_to_choose_get_the_same_blocks(rocm, monkeypatch):
    """As they must at a long context, where one step's scores would be too large."""
    together = run_check("choose-blocks-5x32")
    monkeypatch.setattr(sparse, "SCORES_BYTES", 24 * 48 * 4)  # 24 rows, so that a turn ends within a tile
    in_turns = run_check("choose-blocks-5x32")
    assert in_turns.passed and in_turns.digest == together.digest
