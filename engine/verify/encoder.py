"""An encoder's checks: packing changes no bit, and a GPU agrees with the CPU."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import closing

import numpy as np
from msgspec.structs import replace

from ...kernels.backend import GPU_KINDS
from ...kernels.errors import SAMEBIT, DeviceUnavailable
from ..encoders.engine import EncoderEngine
from ..options import EngineOptions
from ..protocol import Job, Output, SelfCheck, Submit
from ..text.tokenizer import Tokenizer
from .finding import Finding
from .hardware import PASSAGE

LENGTHS = (1, 7, 31, 32, 33, 65, 130)  # around the edges of attention's blocks
LONGEST_AT_START = 65
LEAST_COSINE = 0.995  # the CPU rounds activations to int8 where the weights are quantised
AGAINST_THE_CPU = "whole model against the CPU"

log = logging.getLogger(__name__)


def complete(engine: EncoderEngine, jobs: Sequence[Job]) -> list[Output]:
    for number, job in enumerate(jobs):
        engine.handle(Submit(number, job))
    outputs: list[Output] = []
    while engine.busy:
        outputs += engine.step().outputs
    return sorted(outputs, key=lambda output: output.id)


def alone_against_packed(engine: EncoderEngine, longest: int) -> Finding:
    longest, rng = min(longest, engine.ready.context), np.random.default_rng(0)
    prompts = [
        rng.integers(engine.ready.vocab_size, size=length).tolist()
        for length in (*(length for length in LENGTHS if length < longest), longest)
    ]
    jobs = [Job(prompt=prompt, max_tokens=0, pooling="mean") for prompt in prompts]
    if engine.layout.model.shape.labels:
        jobs += [replace(j, pooling="first", classify=True, second_segment=len(j.prompt) // 2) for j in jobs]
    alone = [complete(engine, [job])[0] for job in jobs]
    name = "alone against packed"
    if errors := [output.error for output in alone if output.error]:
        return Finding(name, "FAIL", errors[0])
    packed = complete(engine, [*jobs, *reversed(jobs)])
    differing = sum(
        np.array(one.pooled).tobytes() != np.array(other.pooled).tobytes()
        for one, other in zip([*alone, *reversed(alone)], packed, strict=True)
    )
    inputs = f"{len(packed)} inputs of up to {longest} tokens"
    return Finding.judged(
        name, not differing, f"{differing} of {inputs} differ" if differing else f"{inputs} agree"
    )


def against_the_cpu(engine: EncoderEngine, options: EngineOptions, judged: bool) -> Finding:
    if engine.ready.device == "cpu":
        return Finding(AGAINST_THE_CPU, "skipped", "the device is the CPU")
    tokenizer, context = Tokenizer(engine.layout.model.file), engine.ready.context
    framed = (
        [tokenizer.bos, *tokens, tokenizer.eos] for tokens in tokenizer.encode_each(PASSAGE.split("\n\n"))
    )
    prompts = ([token for token in tokens if token is not None][:context] for tokens in framed)
    jobs = [Job(prompt=prompt, max_tokens=0, pooling="mean") for prompt in prompts]
    try:
        cpu = EncoderEngine.start(EngineOptions(model=options.model, device="cpu", context=context))
    except DeviceUnavailable as reason:
        return Finding(AGAINST_THE_CPU, "skipped", str(reason))
    with closing(cpu):
        outputs = [*complete(engine, jobs), *complete(cpu, jobs)]
    if errors := [output.error for output in outputs if output.error]:
        return Finding(AGAINST_THE_CPU, "FAIL", errors[0])
    vectors = np.array([output.pooled for output in outputs])
    found, expected = np.split(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), 2)
    cosine = float((found * expected).sum(1).min())
    detail = f"{len(jobs)} passages, cosine at least {cosine:.5f}"
    if not judged:
        return Finding(AGAINST_THE_CPU, "measured", detail)
    return Finding.judged(AGAINST_THE_CPU, cosine >= LEAST_COSINE, detail)


def check_encoder_at_start(engine: EncoderEngine) -> SelfCheck:
    """It takes a GPU milliseconds, so its result is not kept for the next start."""
    if engine.ready.device not in GPU_KINDS:
        return SelfCheck("skipped", "only a GPU is checked")
    finding = alone_against_packed(engine, LONGEST_AT_START)
    if finding.verdict == "pass":
        log.info("self-check passed: %s, %s", finding.name, finding.detail)
        return SelfCheck("passed", finding.detail)
    log.warning(
        "self-check FAILED: %s, %s. On this GPU, batching may change a result. Please run `%s verify --report"
        " report.json` with this server's model and engine flags, and send us that report.",
        *(finding.name, finding.detail, SAMEBIT),
    )
    return SelfCheck("failed", finding.detail)
