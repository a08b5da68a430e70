"""Two comparisons of an engine with itself, shared by `samebit verify`, the start-up check and tests."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from msgspec import structs

from ...kernels.table import BUCKETS
from ..core import Engine
from ..protocol import Job, Output, Sampling
from .finding import Finding
from .probes import complete

TOP_LOGPROBS = 5
SMALL_STEP, LARGE_STEP = 128, 256


@contextmanager
def _undrafted(engine: Engine) -> Iterator[None]:
    """Afterwards the idle engine is as it was, with an empty cache."""
    drafter, limits = engine.drafting, engine.batcher.limits
    engine.drafting = engine.drafting.fixed_at(0)
    try:
        yield
    finally:
        engine.drafting, engine.batcher.limits = drafter, limits
        engine.cache.drop_idle()


def _random_prompt(engine: Engine, length: int) -> list[int]:
    prompt: list[int] = np.random.default_rng(length).integers(engine.ready.vocab_size, size=length).tolist()
    return prompt


def decoded_against_scored(engine: Engine, prompt_tokens: int, reply_tokens: int) -> Finding:
    """Decodes a reply, and then reads the same tokens as a prompt. Both shrink to fit the context.

    A decoded token has nothing after it, and a scored one has real keys there, which only a mask hides.
    """
    name, room = "decoded against scored", engine.ready.context - 1
    reply_tokens = min(reply_tokens, room // 2)
    if reply_tokens < 2:
        return Finding(name, "skipped", "the context is too short")
    prompt = _random_prompt(engine, min(prompt_tokens, room - reply_tokens))
    sampling = Sampling(temperature=1.0)  # a greedy reply to noise may repeat one token
    with _undrafted(engine):
        decoded = _cold(engine, Job(prompt=prompt, max_tokens=reply_tokens, sampling=sampling))
        whole = prompt + [token.id for token in decoded.tokens]
        scored = _cold(engine, Job(prompt=whole, max_tokens=0, prompt_logprobs=True))
    if error := decoded.error or scored.error:
        return Finding(name, "FAIL", error)
    pairs = list(zip(decoded.tokens, scored.prompt_logprobs[len(prompt) - 1 :], strict=True))
    unequal = [index for index, (ours, theirs) in enumerate(pairs) if ours != theirs]
    if not unequal:
        return Finding(name, "pass", f"{len(pairs)} tokens equal, after a prompt of {len(prompt)}")
    largest = max(abs(ours.logprob - theirs.logprob) for ours, theirs in pairs)
    where = f"first at position {len(prompt) + unequal[0]}"
    return Finding(name, "FAIL", f"{len(unequal)} of {len(pairs)} differ, by up to {largest:.2g}, {where}")


def small_against_large_steps(engine: Engine, longest: int) -> Finding:
    """Reads one prompt in small steps, and then in steps of each size over 256 rows that has a plan."""
    name, limits = "small against large steps", engine.loaded.limits
    length = min(longest, limits.batch_tokens, limits.context - 2)
    sizes = sorted({min(bucket, length) for bucket in BUCKETS if min(bucket, length) > LARGE_STEP})
    if not sizes:
        return Finding(name, "skipped", f"these settings make no step of over {LARGE_STEP} rows")
    # The mean hidden state shows every row of the last layer, and the reply shows what was stored.
    job = Job(prompt=_random_prompt(engine, length), max_tokens=2, pooling="mean")
    outputs = []
    with _undrafted(engine):
        for rows in (SMALL_STEP, *sizes):
            engine.batcher.limits = replace(limits, batch_tokens=rows)
            outputs.append(_cold(engine, job))
    if error := next((output.error for output in outputs if output.error), None):
        return Finding(name, "FAIL", error)
    small, *large = outputs
    unequal = [output for output in large if (output.tokens, output.pooled) != (small.tokens, small.pooled)]
    rows_run = ", ".join(str(output.spans[0].rows) for output in unequal or large)
    verb = "differ from" if unequal else "equal"
    return Finding.judged(name, not unequal, f"steps of {rows_run} rows {verb} those of {SMALL_STEP}")


def _cold(engine: Engine, job: Job) -> Output:
    job = structs.replace(job, top_logprobs=TOP_LOGPROBS, use_cache=False, record=True)
    return complete(engine, [job])[0]
