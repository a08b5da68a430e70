"""What the engine does for single jobs, and for bad ones."""

import logging
from contextlib import closing

import numpy as np
import pytest

from samebit.engine.core import Engine
from samebit.engine.files.model_file import ModelFile
from samebit.engine.options import EngineOptions
from samebit.engine.protocol import Cancel, DropCache, Job, Sampling, Submit
from samebit.engine.verify.probes import all_logits, complete, profile_step
from samebit.kernels.devices import open_backend
from samebit.kernels.errors import SamebitError
from samebit.kernels.ops import Gather
from tests.engine.wrapping import Intercepted
from tests.files.rewriting import contents, floats, save

SMALL = {"context": 200, "parallel": 4, "batch_tokens": 32}


@pytest.fixture(scope="module")
def engine(generated, device):
    options = EngineOptions(
        model=str(generated("tiny", True)), device=device, draft="mtp", draft_max=3, **SMALL
    )
    with closing(Engine.start(options)) as engine:
        yield engine


def ids(output):
    return [token.id for token in output.tokens]


def test_a_reply_ends_at_its_limit_its_stop_token_or_the_context(engine):
    whole, empty, cramped = complete(
        engine,
        [
            Job(prompt=[300], max_tokens=11),
            Job(prompt=[300] * 200, max_tokens=0),
            Job(prompt=[9] * 197, max_tokens=9),
        ],
    )
    assert [(len(out.tokens), out.finish) for out in (whole, empty, cramped)] == [
        (n, "length") for n in (11, 0, 3)
    ]
    for stop in set(ids(whole)):
        (stopped,) = complete(engine, [Job(prompt=[300], max_tokens=11, stop_tokens=(stop,))])
        assert (ids(stopped), stopped.finish) == (ids(whole)[: ids(whole).index(stop) + 1], "stop")


def test_sampled_tokens_follow_the_models_distribution(engine):
    logits = all_logits(engine, [400])[0].astype(np.float64) / 0.8
    best = np.argsort(-logits)[:4]
    expected = np.exp(logits[best]) / np.exp(logits[best]).sum()
    jobs = [
        Job(prompt=[400], max_tokens=1, sampling=Sampling(temperature=0.8, top_k=4, seed=s))
        for s in range(600)
    ]
    chosen = np.array([output.tokens[0].id for output in complete(engine, jobs)])
    observed = (chosen[:, None] == best).sum(0)
    assert observed.sum() == len(jobs)
    assert ((observed - 600 * expected) ** 2 / (600 * expected)).sum() < 16.3  # chi-squared, p = 0.001


def test_a_verify_span_starts_at_the_last_token_and_lists_its_drafts(engine):
    sampling = Sampling(temperature=1.0, frequency_penalty=2.0)
    (output,) = complete(engine, [Job(prompt=[310] * 5, max_tokens=30, sampling=sampling, record=True)])
    tokens, verifies = [310] * 5 + ids(output), [span for span in output.spans if span.kind == "verify"]
    assert verifies[0].start == 5 and 0 < output.accepted < output.drafted
    for span in verifies:
        assert span.rows == 1 + len(span.drafted) <= span.bucket
        assert tokens[span.start + 1 : span.end] == span.drafted[: span.end - span.start - 1]


def test_a_cancelled_job_does_no_more_work(engine):
    engine.handle(Submit(1, Job(prompt=list(range(150)), max_tokens=9, use_cache=False)))
    assert engine.step().outputs[0].computed == 32
    engine.handle(Cancel(1))
    step = engine.step()
    assert [(output.finish, output.computed) for output in step.outputs] == [("cancelled", 0)]
    assert not engine.busy and step.load.pages_used == 0 < step.load.pages_cached
    engine.handle(DropCache())
    assert engine.step().load.pages_cached == 0


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (Job(prompt=[], max_tokens=1), "1 to 200 tokens"),
        (Job(prompt=[1] * 201, max_tokens=1), "this has 201"),
        (Job(prompt=[1024], max_tokens=1), "0 to 1023"),
        (Job(prompt=[-1], max_tokens=1), "0 to 1023"),
        (Job(prompt=[1], max_tokens=1, sampling=Sampling(logit_bias=((5000, 1.0),))), "0 to 1023"),
    ],
)
def test_a_bad_job_fails_alone(engine, job, words):
    bad, good = complete(engine, [job, Job(prompt=[1], max_tokens=2)])
    assert bad.finish == "error" and words in bad.error and good.finish == "length"


def test_a_profile_times_every_launch_and_leaves_the_engine_idle(engine):
    profile = profile_step(engine, clients=2, context=70, tokens_each=4)
    assert len(profile) > 20 and sum(seconds for _, seconds in profile) > 0 and not engine.busy
    engine.admission.check_integrity()


def test_a_profile_gives_sliding_layers_their_own_rows_and_pages(generated, device):
    options = EngineOptions(model=str(generated("tiny-gemma4")), device=device, draft="none", **SMALL)
    with closing(Engine.start(options)) as engine:
        buffers = engine.launcher.buffers
        table = buffers.table_for(buffers.step_key(2, 2), buffers.window_table)
        profile_step(engine, clients=2, context=150, tokens_each=1)
        rows, pages = (engine.backend.fetch(part)() for part in (table.rows, table.pages))
        assert rows[:, 1].tolist() == [150, 150] and len({*pages[0, 1:3], *pages[0, 4:6]}) == 4
        engine.admission.check_integrity()
        assert not engine.cache.pages.idle


def test_the_fingerprint_follows_weights_and_cache_types(generated, device, engine):
    def fingerprint(draftable, **settings):
        options = EngineOptions(model=str(generated("tiny", draftable)), device=device, **SMALL, **settings)
        with closing(Engine.start(options)) as other:
            return other.ready.fingerprint

    assert fingerprint(True, draft="none") == engine.ready.fingerprint
    others = fingerprint(False), fingerprint(True, key_type="q8_0"), fingerprint(True, value_type="q8_0")
    assert len({engine.ready.fingerprint, *others}) == 4


def test_a_draft_depth_past_the_limit_is_lowered_with_a_warning(generated, device, caplog):
    options = EngineOptions(model=str(generated("tiny")), device=device, draft="mtp", draft_max=16, **SMALL)
    with closing(Engine.start(options)) as engine:
        (output,) = complete(engine, [Job(prompt=[300], max_tokens=20, record=True)])
    assert len(output.spans[1].drafted) == 15 and "at most 15 tokens are drafted" in caplog.text


def test_all_that_is_allocated_was_in_the_logged_plan(generated, device, caplog):
    backend, allocated = Intercepted(open_backend(device), lambda *_: None), []
    real_allocate = backend.allocate

    def allocate(regions):
        assert "memory plan" in caplog.text
        allocated.extend(regions)
        real_allocate(regions)

    backend.allocate = allocate
    with caplog.at_level(logging.INFO, "samebit"):
        engine = Engine.start(EngineOptions(model=str(generated("tiny-moe")), **SMALL), backend)
    with closing(engine):
        planned = sum(engine.ready.memory[part] for part in ("kv", "states", "checkpoints", "activations"))
        assert sum(region.nbytes for region in allocated) == planned


def test_a_model_that_cannot_fit_is_refused_before_anything_is_loaded(generated, device):
    backend = Intercepted(open_backend(device), lambda *_: None)
    backend.load = backend.allocate = lambda *_: pytest.fail("it touched the device's memory")
    with pytest.raises(SamebitError, match=r"does not fit.*1\.0 MiB is available"):
        Engine.start(EngineOptions(model=str(generated("tiny")), device_memory=2**20), backend)


def test_a_step_is_one_replay_however_many_sequences_it_verifies(generated, device):
    replays = []
    backend = Intercepted(open_backend(device), lambda _, program: replays.append(program))
    options = EngineOptions(model=str(generated("tiny", True)), draft="mtp", draft_max=3, **SMALL)
    with closing(Engine.start(options, backend)) as engine:
        for index in range(4):
            engine.handle(Submit(index, Job(prompt=[300 + index], max_tokens=20)))
        engine.step()
        replays.clear()
        assert [output.drafted for output in engine.step().outputs] == [3] * 4
    assert [any(isinstance(op, Gather) for op in program) for program in replays] == [False] * 3 + [True]


def test_logits_that_are_not_finite_fail_their_own_job_and_leave_nothing_behind(generated, device, tmp_path):
    metadata, tensors = contents(generated("tiny-moe"))
    embedding = ModelFile(generated("tiny-moe")).tensors["token_embd.weight"].values()
    embedding[7, 3] = np.nan
    path = save(tmp_path / "m.gguf", metadata, tensors | {"token_embd.weight": floats("", embedding)})
    good = Job(prompt=[300] * 20, max_tokens=9, sampling=Sampling(logit_bias=((7, -100.0),)))
    with closing(Engine.start(EngineOptions(model=str(path), device=device, **SMALL))) as engine:
        bad, beside = complete(engine, [Job(prompt=[300] * 9 + [7] * 11, max_tokens=9), good])
        engine.handle(DropCache())
        (after,) = complete(engine, [good])
    assert (bad.finish, bad.tokens) == ("error", []) and "not finite" in bad.error
    assert beside.finish == "length" and beside.tokens == after.tokens
