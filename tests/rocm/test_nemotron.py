"""Nemotron, with the emulated GPU as its device."""

import pytest

from tests.architectures.test_nemotron import (  # noqa: F401
    test_a_long_copy_that_is_accepted_in_part_leaves_the_bits_of_a_prompt,
)
from tests.engine import test_oracle

pytestmark = pytest.mark.slow


@pytest.fixture
def device(rocm):
    return "rocm"


@pytest.mark.parametrize("name", ["nemotron_h_moe", "nemotron_h_moe-latent"])
def test_the_oracle_matches(shared, device, name):
    test_oracle.test_logprobs_match_transformers(shared, device, name, 0.03)
