"""A started engine has every kernel that it will need, so no request waits for the compiler."""

from contextlib import closing

import pytest

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import ConstraintSpec, Job, Sampling
from samebit.engine.verify.probes import complete

JOBS = [
    Job(prompt=[300] * 37, max_tokens=6),
    Job(prompt=[300] * 37 + [301], max_tokens=2, top_logprobs=3, record=True),
    Job(prompt=[302], max_tokens=6, sampling=Sampling(temperature=0.8, top_k=5, presence_penalty=1)),
    Job(prompt=[303] * 3, max_tokens=4, constraint=ConstraintSpec(grammar="start: /( w[0-9]{3}){9}/")),
    Job(prompt=[304] * 9, max_tokens=0, prompt_logprobs=True),
    Job(prompt=[305] * 5, max_tokens=0, pooling="mean"),
]


def test_no_kind_of_job_builds_a_kernel(generated, gpu_kind, monkeypatch):
    sizes = {"context": 128, "parallel": 2, "batch_tokens": 16, "checkpoints": 2}
    options = EngineOptions(model=str(generated("tiny", True)), device=gpu_kind, draft="mtp", **sizes)
    with closing(Engine.start(options)) as engine:
        monkeypatch.setattr("samebit.kernels.gpu.kernels.build", lambda late, _: pytest.fail(f"built {late}"))
        outputs = complete(engine, JOBS, steps_apart=1)
    assert [len(output.tokens) for output in outputs] == [job.max_tokens for job in JOBS]
    assert {output.finish for output in outputs} == {"length"}
