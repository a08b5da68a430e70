"""A claimed reply, read in one pass, gives the tokens and bits that generating it did."""

from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from samebit.engine.core import Engine
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import ConstraintSpec, Job, Output, Sampling, Submit, ThoughtSpec
from samebit.engine.text.vocabulary import Vocabulary
from samebit.engine.verify.probes import complete, merge
from tests.chat.test_closing import ending_early, ids
from tests.engine.test_same_bits import draw_sampling

WORDS = ConstraintSpec(grammar='start: /[a-z]{30,50}/ "."')
BUDGET = ConstraintSpec(grammar="start: /[0-9]{20}/", thinking_end="</think>", thinking_budget=9)


@pytest.fixture(scope="module")
def engine(generated, device):
    path = str(generated("tiny", draftable=True))
    options = EngineOptions(model=path, device=device, threads=1, context=192, parallel=4, batch_tokens=48)
    with closing(Engine.start(options)) as engine:
        yield engine


@pytest.fixture(scope="module")
def replies(engine):
    """Jobs of every kind, each with what it generated."""
    rng, vocabulary = np.random.default_rng(0), engine.ready.vocab_size
    ends = Vocabulary(engine.loaded.model.file).stop_tokens
    jobs = [
        Job(
            prompt=rng.integers(700, size=rng.choice([1, 20, 70])).tolist(),
            max_tokens=int(rng.choice([1, 40, 90])),
            sampling=draw_sampling(rng, vocabulary),
            constraint=constraint,
            stop_tokens=tuple(ends),
        )
        for constraint in [None, None, WORDS, BUDGET] * 4
    ]
    jobs += [
        replace(ending_early(engine, seed, ThoughtSpec(end=end))[0], top_logprobs=0)
        for seed, end in enumerate(["</think>", "</thought>"])
    ]
    jobs.append(replace(jobs[-1], max_tokens=10))  # it ends within the forced tag
    return list(zip(jobs, complete(engine, jobs), strict=True))


def claiming(job, tokens):
    return replace(job, claimed=tokens)


def test_true_claims_give_the_generated_bits_beside_other_jobs(engine, replies):
    jobs = [each for job, made in replies for each in (claiming(job, ids(made)), job)]
    found = complete(engine, jobs, steps_apart=1)
    for (_, made), audit, neighbour in zip(replies, found[::2], found[1::2], strict=True):
        assert (audit.tokens, audit.finish) == (made.tokens, made.finish)
        assert neighbour.tokens == made.tokens
    engine.admission.check_integrity()


def test_a_false_claim_ends_at_the_token_that_should_be_there(engine, replies):
    rng = np.random.default_rng(1)
    for job, made in replies:
        claim, at = ids(made), rng.integers(len(made.tokens))
        claim[at] = (claim[at] + 1) % 700
        (audit,) = complete(engine, [claiming(job, claim)])
        assert audit.tokens == made.tokens[: at + 1]


def test_it_takes_the_steps_of_a_prefill_and_nothing_from_the_cache(engine):
    job = Job(prompt=[5] * 70, max_tokens=120, sampling=Sampling(temperature=1.5, frequency_penalty=0.5))
    (made,) = complete(engine, [job])
    engine.handle(Submit(0, claiming(job, ids(made))))
    outputs = []
    while engine.busy:
        outputs += engine.step().outputs
    assert len(outputs) <= 2 + 120 // engine.loaded.limits.logit_rows + 1
    total = merge(Output(0), outputs)
    assert (total.tokens, total.cached) == (made.tokens, 0)


def test_it_resumes_after_a_restart(engine, replies):
    job, made = max(replies, key=lambda pair: (bool(pair[0].constraint), len(pair[1].tokens)))
    engine.handle(Submit(0, claiming(job, ids(made)), resumed=ids(made)[:12]))
    rest = Output(0)
    while engine.busy:
        merge(rest, engine.step().outputs)
    assert rest.tokens == made.tokens[12:]
