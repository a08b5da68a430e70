"""Seeded encoders against transformers, and the same bits however their inputs are packed."""

import json
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from samebit.engine.encoders.engine import EncoderEngine
from samebit.engine.files.model_file import ModelFile
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Cancel, Job, Submit
from samebit.engine.text.tokenizer import Tokenizer
from samebit.engine.verify.encoder import alone_against_packed, complete
from samebit.server.chat.encoder_pooling import EncoderPooler
from samebit.server.chat.pooling import Asked
from tests.encoders import seeded


def started(path, device, **options):
    return closing(EncoderEngine.start(EngineOptions(model=str(path), device=device, threads=1, **options)))


def jobs_for(case, engine, truncation=None):
    file = engine.layout.model.file
    settings = SimpleNamespace(pooling=None)
    service = SimpleNamespace(file=file, tokenizer=Tokenizer(file), ready=engine.ready, settings=settings)
    pooler, asked = EncoderPooler(SimpleNamespace(service=service)), Asked(False, 0, truncation)
    if case.endswith("ranker"):
        return pooler.ranking_jobs(seeded.QUERY, seeded.TEXTS, asked)
    return pooler.embedding_jobs(seeded.TEXTS, asked)


def pooling(length, **more):
    return Job(prompt=[5] * length, max_tokens=0, pooling="mean", **more)


@pytest.mark.parametrize("case", seeded.CASES)
def test_it_agrees_with_transformers(case, encoder, device):
    recorded = json.loads((seeded.RECORDED / f"{case}.json").read_text())
    with started(encoder(case), device, batch_tokens=128) as engine:
        jobs = jobs_for(case, engine) + jobs_for(case, engine, seeded.CUT_TO)
        expected = recorded["whole"] + recorded["cut"]
        assert [job.prompt for job in jobs] == [each["tokens"] for each in expected]
        found = np.array([output.pooled for output in complete(engine, jobs)])
    assert np.abs(found - [each["result"] for each in expected]).max() < 0.01


@pytest.mark.parametrize(
    ("case", "kind"), [("bert-ranker", "Q8_0"), ("nomic-bert", "Q4_0"), ("nomic-bert", "F16")]
)
def test_packing_changes_no_bit(case, kind, encoder, device):
    results = []
    for limits in ({"batch_tokens": 128}, {"batch_tokens": 1, "context": 96}):
        with started(encoder(case, kind), device, **limits) as engine:
            results.append([output.pooled for output in complete(engine, jobs_for(case, engine))])
            assert alone_against_packed(engine, 70).verdict == "pass"
    assert results[0] == results[1]


def test_the_check_of_packing_can_fail(encoder, monkeypatch):
    with started(encoder("bert"), "cpu") as engine:
        run = engine.run

        def nudged(jobs, meanwhile):
            outputs = run(jobs, meanwhile)
            outputs[-1].pooled[0] += 1e-7 * (len(jobs) - 1)
            return outputs

        monkeypatch.setattr(engine, "run", nudged)
        assert alone_against_packed(engine, 70).verdict == "FAIL"


def test_a_step_takes_whole_inputs_the_most_urgent_first(encoder):
    with started(encoder("bert"), "cpu", batch_tokens=64) as engine:
        for number, job in enumerate([*map(pooling, (30, 30, 9, 100, 5, 5)), pooling(4, priority=-1)]):
            engine.handle(Submit(number, job))
        engine.handle(Cancel(5))
        steps = []
        while engine.busy:
            steps.append([(output.id, output.computed) for output in engine.step().outputs])
        assert steps == [[(5, 0), (6, 4), (0, 30), (1, 30)], [(2, 9)], [(3, 100)], [(4, 5)]]
        assert len(complete(engine, [pooling(1)] * 200)) == 200  # more than a step has blocks for


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (Job(prompt=[5], max_tokens=1), "only embeds or ranks"),
        (pooling(101), "1 to 100 tokens, and this has 101"),
        (pooling(2, classify=True), "no classifier"),
        (Job(prompt=[seeded.VOCABULARY], max_tokens=0, pooling="mean"), "token ids must be"),
    ],
)
def test_a_bad_job_fails_alone(job, words, encoder):
    with started(encoder("bert"), "cpu") as engine:
        bad, good = complete(engine, [job, pooling(3)])
    assert words in bad.error and bad.error_kind == "bad_job" and len(good.pooled) == seeded.WIDTH


@pytest.mark.parametrize("case", ["bert", "xlm-roberta"])
def test_text_that_spells_a_mark_stays_text(case, encoder):
    tokenizer = Tokenizer(ModelFile(encoder(case)))
    text = f"a {tokenizer.tokens[tokenizer.eos]}"
    assert tokenizer.eos not in tokenizer.encode_each([text])[0]
    assert tokenizer.encode(text, special=True)[-1] == tokenizer.eos
