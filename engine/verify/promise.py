"""The promise itself: every way of serving a request gives the bits of a cold, lone, undrafted run."""

from __future__ import annotations

import time
from collections.abc import Iterator
from operator import eq

import numpy as np
from msgspec.structs import replace

from ...kernels.errors import SamebitError
from ..core import Engine
from ..protocol import DropCache, Job, Output, Sampling
from .finding import Finding
from .probes import complete

REPLY = 24
FOLLOW_UP = 9
PHRASE = 23  # prompts repeat a phrase, which gives copies something to find


def _jobs(engine: Engine, longest: int) -> list[Job]:
    rng, vocabulary = np.random.default_rng(0), engine.ready.vocab_size
    room = engine.ready.context - 2 * REPLY - FOLLOW_UP
    if room < PHRASE:
        raise SamebitError(f"verify needs a context of at least {2 * REPLY + FOLLOW_UP + PHRASE} tokens")
    favourites = tuple((int(token), 60.0) for token in rng.choice(vocabulary, 3, replace=False))
    settings = (
        (longest, Sampling()),
        (150, Sampling(temperature=0.8, top_k=20, top_p=0.95, seed=1)),
        (65, Sampling(temperature=1.0, min_p=0.05, presence_penalty=1.5, repeat_penalty=1.1, seed=2)),
        (40, Sampling(temperature=1.0, logit_bias=favourites, seed=3)),
        (3, Sampling()),
    )
    prompts = [
        np.resize(rng.integers(vocabulary, size=PHRASE), min(length, room)).tolist() for length, _ in settings
    ]
    # This reply repeats its prompt's one token and then tires of it, so a long copy is accepted in part.
    tiring = Sampling(logit_bias=favourites[:1], frequency_penalty=4.0)
    pairs = [
        *zip(prompts, (sampling for _, sampling in settings), strict=True),
        ([favourites[0][0]] * PHRASE, tiring),
    ]
    return [
        Job(prompt=prompt, max_tokens=REPLY, sampling=sampling, top_logprobs=5, use_cache=False)
        for prompt, sampling in pairs
    ]


def _compare(
    name: str, jobs: list[Job], expected: list[Output], actual: list[Output], detail: str
) -> Finding:
    for job, wanted, got in zip(jobs, expected, actual, strict=True):
        if error := wanted.error or got.error:
            return Finding(name, "FAIL", error)
        if wanted.tokens != got.tokens:
            first = list(map(eq, wanted.tokens, got.tokens)).index(False)
            where = f"first at position {len(job.prompt) + first}, after a prompt of {len(job.prompt)}"
            return Finding(name, "FAIL", f"tokens or logprobs differ, {where}")
    return Finding(name, "pass", f"{sum(len(output.tokens) for output in actual)} tokens equal; {detail}")


def check_promise(engine: Engine, longest: int) -> Iterator[Finding]:
    limits = engine.loaded.limits
    plain, drafting = engine.drafting.fixed_at(0), engine.drafting.fixed_at(limits.draft_max, limits.copy_max)

    def alone(jobs: list[Job]) -> list[Output]:
        return [complete(engine, [job])[0] for job in jobs]

    engine.drafting, firsts = plain, _jobs(engine, longest)
    cold, follow_ups, repeated, continued = [], [], [], []
    for job in firsts:  # each in turn, so that even a small cache still holds it
        cold += alone([job])
        prompt = job.prompt + [token.id for token in cold[-1].tokens] + job.prompt[:FOLLOW_UP]
        follow_ups.append(replace(job, prompt=prompt[: limits.context - 1]))
        repeated += alone([replace(job, use_cache=True)])
        continued += alone([replace(follow_ups[-1], use_cache=True)])
    jobs, everything, again = firsts + follow_ups, cold + alone(follow_ups), repeated + continued
    hits = sum(output.cached or 0 for output in again)
    if hits:
        yield _compare("cold against cached", jobs, everything, again, f"{hits} came from the cache")
    else:
        yield Finding("cold against cached", "skipped", "these settings leave no room for a prefix cache")

    detail = f"{len(firsts)} requests, prompts of up to {len(firsts[0].prompt)} tokens"
    if min(limits.parallel, limits.batch_tokens) > 1:
        yield _compare("alone against batched", firsts, cold, complete(engine, firsts[::-1], 1)[::-1], detail)
    else:
        yield Finding("alone against batched", "skipped", "these settings run one request at a time")

    engine.drafting = drafting
    drafted = [] if limits.draft == "none" else alone(firsts)
    if tried := sum(output.drafted for output in drafted):
        detail = f"{sum(output.accepted for output in drafted)} of {tried} drafts accepted ({limits.draft})"
        yield _compare("plain against drafted", firsts, cold, drafted, detail)
    else:
        yield Finding("plain against drafted", "skipped", "these settings make no drafts")

    engine.handle(DropCache())
    mixed = complete(engine, [replace(job, use_cache=True) for job in jobs], 2)
    yield _compare("cold against all at once", jobs, everything, mixed, "cached, batched and drafted")

    engine.launcher.direct = not engine.launcher.direct
    yield _compare(
        "graph against direct launches", firsts, cold, complete(engine, firsts), "batched and drafted"
    )
    engine.launcher.direct = not engine.launcher.direct


def measure_speeds(engine: Engine) -> dict[str, float]:
    """Rough figures for a bug report, with no HTTP and no drafts."""
    engine.drafting, seconds = engine.drafting.fixed_at(0), []
    length = min(engine.loaded.limits.batch_tokens, engine.ready.context // 2)
    reply = min(33, length)
    prompt = np.random.default_rng(1).integers(engine.ready.vocab_size, size=length).tolist()
    for job in (Job(prompt=prompt, max_tokens=1), Job(prompt=prompt[:1], max_tokens=reply)):
        began = time.perf_counter()
        complete(engine, [replace(job, use_cache=False)])
        seconds.append(time.perf_counter() - began)
    return {
        "prefill_tokens_per_second": round(length / seconds[0], 1),
        "decode_tokens_per_second": round(reply / seconds[1], 1),
        "read_gb_per_second": round(engine.backend.read_bandwidth() / 1e9, 1),
    }
