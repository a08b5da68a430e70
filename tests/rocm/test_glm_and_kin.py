"""GLM, MiniMax, Ministral, Muse, YaRN and Gemma's assistant, with the emulated GPU as their device."""

import pytest

from tests.architectures import test_glm_and_kin
from tests.engine import test_oracle
from tests.engine.test_assistant import test_drafts_match_the_oracle  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def device(rocm):
    return "rocm"


@pytest.mark.parametrize("name", ["glm4moe", "minimax-m2", "mistral3", "muse-glimmer", "deepseek2"])
def test_the_oracle_matches(shared, device, name):
    test_oracle.test_logprobs_match_transformers(shared, device, name, 0.03)


def test_the_mtp_block_reads_a_latent_cache(tmp_path, device):
    test_glm_and_kin.test_the_mtp_block_matches_transformers_general_one("deepseek2", tmp_path, device)
