"""The oracle models' own tests, with the emulated GPU as their device."""

import pytest

from tests.engine.test_oracle import (  # noqa: F401
    test_logprobs_match_transformers,
    test_mtp_head_matches_across_chunks_cache_hits_and_rejected_drafts,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def device(rocm):
    return "rocm"
