"""Gemma 4's E sizes: layers that store nothing are run only for rows whose hidden states are read."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace

from samebit.engine.core import Engine
from samebit.engine.models.model import Model
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.startup import limits
from samebit.engine.startup.opening import open_model
from samebit.engine.verify.hardware import check_layers
from samebit.engine.verify.probes import complete
from samebit.kernels import ops
from samebit.kernels.devices import open_backend
from samebit.kernels.reference.backend import ReferenceBackend
from tests.engine.wrapping import Intercepted

PROMPT = np.random.default_rng(0).integers(700, size=150).tolist()
JOB = Job(prompt=PROMPT, max_tokens=3, sampling=Sampling(temperature=1), top_logprobs=3, use_cache=False)


@pytest.fixture
def options(generated):
    small = {"context": 192, "parallel": 3, "batch_tokens": 96, "cache_tokens": 768, "threads": 1}
    return EngineOptions(model=str(generated("tiny-gemma4-e")), draft="none", **small)


def served(options, device, *rounds):
    """For each round of jobs, their results, and for each step the rows that each layer's attention took."""
    steps, results = [], []

    def note(backend, program):
        attention = [op for op in program if isinstance(op, ops.Attend)]
        steps.append([int(backend.fetch(op.table.live_rows)()[0, 0]) for op in attention])

    with closing(Engine.start(options, Intercepted(open_backend(device), note))) as engine:
        for jobs in rounds:
            steps.clear()
            outputs = [(each.tokens, each.prompt_logprobs, each.pooled) for each in complete(engine, jobs)]
            results.append((outputs, list(steps)))
    return results


def test_a_prompt_skips_the_sharing_layers_and_no_bit_changes(options, device, monkeypatch):
    monkeypatch.setattr(limits, "_least_spared_rows", lambda model, _: 16 * model.skippable_layers)
    scored, pooled = replace(JOB, prompt_logprobs=True), replace(JOB, pooling="mean", max_tokens=0)
    rounds = [JOB], [JOB, scored, pooled], [JOB, replace(JOB, prompt=PROMPT[:120])]
    skipping = served(options, device, *rounds)
    monkeypatch.setattr(Model, "skippable_layers", 0)
    plain = served(options, device, *rounds)

    assert [outputs for outputs, _ in skipping] == [outputs for outputs, _ in plain]
    assert np.sum(plain[0][1], axis=0).tolist() == [152] * 6
    assert np.sum(skipping[0][1], axis=0).tolist() == [152] * 4 + [3] * 2
    assert any(0 < rows[-1] < rows[0] for rows in skipping[2][1])  # one decodes while the other is read


@pytest.mark.parametrize("shape", ["tiny-gemma4-e", "tiny-gemma4-moe", "tiny-gpt-oss"])
def test_verify_can_run_each_layer_alone(generated, device, shape):
    options = EngineOptions(model=str(generated(shape)))
    finding = check_layers(open_model(options), options, partial(open_backend, device), ReferenceBackend)
    assert finding.verdict == "pass", finding
