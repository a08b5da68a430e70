"""GLM, MiniMax, Ministral, Muse and Gemma's assistant, with the emulated GPU as their device."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.probes import complete
from tests.architectures import test_glm_and_kin
from tests.architectures.family_gguf import write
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


def test_a_drafted_reply_has_the_bits_of_its_tokens_scored_through_the_latent_cache(tmp_path, device):
    tensors = test_glm_and_kin.with_head("deepseek2")
    path = write(tmp_path / "model.gguf", "deepseek2", tensors, test_glm_and_kin.HEAD_KEYS)
    sizes = {"draft_max": 2, "context": 256, "parallel": 1, "batch_tokens": 32}
    job = Job(prompt=list(range(57)), max_tokens=14, sampling=Sampling(temperature=9), use_cache=False)
    with closing(Engine.start(EngineOptions(model=str(path), device=device, draft="mtp", **sizes))) as engine:
        (reply,) = complete(engine, [job])
        whole = job.prompt + [token.id for token in reply.tokens]
        (scored,) = complete(engine, [replace(job, prompt=whole, max_tokens=0, prompt_logprobs=True)])
    assert 0 < reply.accepted < reply.drafted and reply.tokens == scored.prompt_logprobs[-14:]
