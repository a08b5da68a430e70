"""Whole models against transformers' logprobs, and the MTP head against the oracle's."""

import json
from contextlib import closing

import numpy as np
import pytest

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.probes import all_logits, complete
from samebit.kernels.devices import open_backend
from samebit.kernels.ops import Gather
from tests.engine.wrapping import Intercepted


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def errors(logits, record, rows=slice(None)):
    ids, expected = np.array(record["top_ids"])[rows], np.array(record["top_logprobs"])[rows]
    return np.abs(np.take_along_axis(log_softmax(logits), ids, -1) - expected)


def oracle(shared, name):
    record = json.loads((shared / "models/oracle" / f"{name}.json").read_text())
    return str(shared / "models/oracle" / f"{name}-f16.gguf"), record, record["prompt"] + record["greedy"]


SMALL = {"context": 256, "parallel": 1, "batch_tokens": 32, "checkpoints": 4}


@pytest.mark.parametrize(("name", "limit"), [("dense", 0.02), ("moe", 0.03)])
def test_logprobs_match_transformers(shared, device, name, limit):
    path, record, tokens = oracle(shared, name)
    with closing(Engine.start(EngineOptions(model=path, device=device, draft="none", **SMALL))) as engine:
        error = errors(all_logits(engine, tokens), record).mean()
    print(f"{name} on {device}: mean logprob error {error:.5f}")
    assert error < limit


@pytest.mark.parametrize(("name", "limit"), [("dense", 0.02), ("moe", 0.03)])
def test_mtp_head_matches_across_chunks_cache_hits_and_rejected_drafts(shared, device, name, limit):
    path, record, tokens = oracle(shared, name)
    drafts = []

    def note_draft(backend, program):
        sample = program[-1]
        if len(program) > 1 and not any(isinstance(op, Gather) for op in program):
            row = backend.fetch(sample.table.rows.take(1))()[0]
            if row[0] >= 0:  # the first draft, which follows a committed token
                drafts.append((int(row[1]), backend.fetch(sample.logits.take(1))()[0].copy()))

    def head_error(job):
        drafts.clear()
        (output,) = complete(engine, [job])
        assert [token.id for token in output.tokens] == tokens[len(job.prompt) :][: job.max_tokens]
        positions, logits = np.array([at for at, _ in drafts]), np.stack([row for _, row in drafts])
        return output, errors(logits, record["mtp"], positions - 1).mean(-1)

    def forcing(length):
        """Reads a prefix, and is led to the oracle's next token, from which the head then drafts."""
        return Job(
            prompt=tokens[:length], max_tokens=3, sampling=Sampling(logit_bias=((tokens[length], 1e3),))
        )

    options = EngineOptions(model=path, draft="mtp", draft_max=2, **SMALL)
    with closing(Engine.start(options, Intercepted(open_backend(device), note_draft))) as engine:
        prompt = record["prompt"]
        output, decoded = head_error(Job(prompt=prompt, max_tokens=12, record=True))
        assert sum(span.kind == "prefill" for span in output.spans) > 1 and output.drafted > output.accepted
        output, resumed = head_error(Job(prompt=tokens[: len(prompt) + 15], max_tokens=4))
        assert output.cached == len(prompt) + 11
        early = []
        for length in (1, 2, 5, 33):  # a stray row for position 0 would weigh most here
            drafts.clear()
            complete(engine, [forcing(length)])
            early.append(errors(drafts[0][1][None], record["mtp"], [length - 1]).mean())
    worst = max(decoded.mean(), resumed.mean(), np.mean(early))
    print(f"{name} MTP head on {device}: mean logprob error at most {worst:.5f}")
    assert worst < limit
