"""Drives an idle engine from within its own process, for checks and profiles."""

from __future__ import annotations

import statistics
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ...kernels.backend import KernelCall
from ...kernels.errors import SamebitError
from ..core import Engine
from ..protocol import Cancel, Job, Output, Submit, extend_spans
from ..step.sequence import Piece

PROFILE_REPEATS = 5


def merge(total: Output, outputs: Iterable[Output]) -> Output:
    """Adds a job's outputs to `total`, so that it describes the whole job."""
    for output in outputs:
        total.tokens += output.tokens
        total.prompt_logprobs += output.prompt_logprobs
        extend_spans(total.spans, output.spans)
        total.computed += output.computed
        total.encoded += output.encoded
        total.drafted += output.drafted
        total.accepted += output.accepted
        total.from_disk += output.from_disk
        total.cached = output.cached if total.cached is None else total.cached
        total.pooled = output.pooled or total.pooled
        total.finish, total.error, total.error_kind = output.finish, output.error, output.error_kind
    return total


def complete(engine: Engine, jobs: list[Job], steps_apart: int = 0) -> list[Output]:
    """Runs jobs together, submitted so many steps apart, and gives one merged output for each."""
    totals, submitted, steps = [Output(index) for index in range(len(jobs))], 0, 0

    def nothing_is_due() -> bool:
        return submitted == len(jobs) or submitted * steps_apart > steps

    while engine.busy or submitted < len(jobs):
        while not nothing_is_due():
            engine.handle(Submit(submitted, jobs[submitted]))
            submitted += 1
        steps += 1
        for output in engine.step(undisturbed=nothing_is_due).outputs:
            merge(totals[output.id], [output])
    return totals


def all_logits(engine: Engine, tokens: list[int]) -> NDArray[np.float32]:
    """Every position's logits."""
    buffer, parts = engine.launcher.buffers.logits, []
    engine.handle(Submit(0, Job(prompt=tokens, max_tokens=1, prompt_logprobs=True, use_cache=False)))
    while engine.busy:
        (output,) = engine.step().outputs
        if output.error:
            raise SamebitError(output.error)
        rows = len(output.prompt_logprobs) + len(output.tokens)
        parts.append(engine.backend.fetch(buffer.take(rows).whole_rows)()[:, : buffer.width].copy())
    return np.concatenate(parts)


def profile_step(
    engine: Engine, clients: int, context: int, tokens_each: int
) -> list[tuple[KernelCall, float]]:
    """The seconds that each launch of such a step takes.

    It really reads each client's context first, so that attention and the experts see true data.
    """
    limits, rng = engine.loaded.limits, np.random.default_rng(0)
    if clients * tokens_each > limits.batch_tokens:
        raise SamebitError(f"a step holds {limits.batch_tokens} tokens, not {clients} x {tokens_each}")
    prompts = rng.integers(engine.ready.vocab_size, size=(clients, context + tokens_each)).tolist()
    for index, prompt in enumerate(prompts):
        engine.handle(Submit(index, Job(prompt=prompt, max_tokens=1, use_cache=False)))
    sequences, end = list(engine.admission.settle()), context + tokens_each
    try:
        if len(sequences) < clients:
            raise SamebitError(
                f"{clients} clients with {context + tokens_each} tokens each do not fit together"
            )
        for sequence in sequences:
            for start in range(0, context, limits.batch_tokens):
                chunk = Piece(sequence, start, min(start + limits.batch_tokens, context), 0, 0)
                engine.cache.prepare(sequence, chunk.end)
                engine.runner.run([chunk])
                sequence.computed = chunk.end
            engine.cache.prepare(sequence, end)
        # Few tokens each are a verify step, in which every row has logits.
        logit_rows = tokens_each if tokens_each <= limits.draft_max + 1 else 1
        pieces = [Piece(seq, context, end, end - logit_rows, logit_rows, logit_rows - 1) for seq in sequences]
        key, _ = engine.runner.fill(pieces)
        engine.launcher.send(key)
        plan = engine.loaded.plans[key]
        runs = [plan.profile() for _ in range(PROFILE_REPEATS)]
        return list(zip(plan.calls, map(statistics.median, zip(*runs, strict=True)), strict=True))
    finally:
        for sequence in sequences:
            sequence.computed = 0  # nothing was committed, so the cache must keep nothing
        for index in range(clients):
            engine.handle(Cancel(index))
        engine.step()
