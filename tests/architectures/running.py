"""Runs one job on a model, in an engine of its own."""

import json
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.probes import complete
from samebit.kernels.reference.backend import ReferenceBackend


@dataclass
class Outcome:
    prompt_logprobs: list[float]
    reply: list[tuple[int, float]]
    drafts: list[list[int]]


def started(model, device, context=256, draft="none", **options):
    small = {"context": context, "parallel": 1, "batch_tokens": 64, "cache_tokens": 2 * context, "threads": 1}
    settings = EngineOptions(model=str(model), device=device, draft=draft, **small, **options)
    return closing(Engine.start(settings, ReferenceBackend() if device == "reference" else None))


def outcome(model, device, prompt, max_tokens=0, **options):
    sampling = Sampling(temperature=1.0, seed=1)
    job = Job(prompt=prompt, max_tokens=max_tokens, sampling=sampling, prompt_logprobs=True, record=True)
    with started(model, device, **options) as engine:
        (output,) = complete(engine, [job])
    assert output.finish == "length", output.error
    return Outcome(
        [token.logprob for token in output.prompt_logprobs],
        [(token.id, token.logprob) for token in output.tokens],
        [span.drafted for span in output.spans if span.drafted],
    )


def recorded(name):
    return json.loads((Path(__file__).parent / "recorded" / f"{name}.json").read_text())


def mean_error(ours, theirs):
    return np.abs(np.subtract(ours, theirs)).mean()
