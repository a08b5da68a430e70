"""Whole models' logits and sampled tokens, as digests."""

from contextlib import closing

import msgspec

from samebit.engine.core import Engine
from samebit.engine.files.locate import locate_model
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Job, Sampling
from samebit.engine.verify.probes import all_logits, complete
from samebit.kernels.storage import digest
from tests.arithmetic.golden import arithmetic_of
from tests.files.safetensors_models import write_safetensors_model

CACHE_TYPES = {
    "tiny-deep": "f16",
    "tiny-deep-moe": "q8_0",
    "llama3": "f16",
    "qwen2": "q8_0",
    "qwen3moe": "f16",
}
PROMPT = [(7 * position**2 + 3) % 250 for position in range(70)]  # it fills more than a page
SAMPLINGS = [
    Sampling(),
    Sampling(temperature=1.0, seed=1),
    Sampling(temperature=1.7, top_k=20, top_p=0.9, min_p=0.02, seed=2**63 + 5),
    Sampling(
        temperature=0.8,
        presence_penalty=1.5,
        frequency_penalty=0.3,
        repeat_penalty=1.2,
        logit_bias=((5, 7.3), (9, 7.1)),
        seed=3,
    ),
]


def check_replies(golden, generated, folder, model, backend):
    path = (
        generated(model)
        if model.startswith("tiny")
        else locate_model(str(write_safetensors_model(folder, model)))
    )
    types = dict.fromkeys(("key_type", "value_type"), CACHE_TYPES[model])
    options = EngineOptions(model=str(path), context=128, parallel=4, batch_tokens=16, draft="none", **types)
    jobs = [Job(prompt=PROMPT[:5], max_tokens=8, sampling=each, top_logprobs=3) for each in SAMPLINGS]
    arithmetic = arithmetic_of(backend)
    with closing(Engine.start(options, backend)) as engine:
        logits = all_logits(engine, PROMPT)
        replies = [output.tokens for output in complete(engine, jobs)]
        (pooled,) = complete(engine, [Job(prompt=PROMPT[:9], max_tokens=0, pooling="mean")])
    assert len({tuple(token.id for token in reply) for reply in replies}) == len(jobs)
    golden.check(arithmetic, f"{model} logits", digest(logits.tobytes()))
    golden.check(arithmetic, f"{model} replies", digest(msgspec.msgpack.encode([replies, pooled.pooled])))
